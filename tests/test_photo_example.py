import json
import shutil
import subprocess
import sys
from importlib.resources import files

import pytest

from harness import ROOT, serve, tool

PHOTOS = files("sklearn.datasets.images")


def test_an_uploaded_photo_gets_its_labels_alone_or_in_a_batch(tmp_path):
    folder = shutil.copytree(ROOT / "examples/_photo", tmp_path / "photo")
    subprocess.run([sys.executable, folder / "export.py"], check=True)
    with serve(folder) as server:

        def upload(*names):
            fields = [part for name in names for part in ("-F", f"image=@{PHOTOS / name}")]
            command = [tool("curl"), "-s", *fields, f"http://{server.http}/predictions/photo"]
            return json.loads(subprocess.check_output(command, timeout=60))

        flower, both = upload("flower.jpg"), upload("china.jpg", "flower.jpg")
        assert "daisy" in flower[0]
        assert {"palace", "monastery", "stupa"} & set(both[0])
        assert both[1] == pytest.approx(flower[0], abs=1e-4)
        assert server.metric("kserve_v2_executions_total", model="photo") == 2
        assert "/predictions/photo -F image=@FILE" in server.log
        assert "daisy" in upload(ROOT / "examples/_photo/flower.jpg")[0]
        assert "not a readable image" in upload("README.txt")["error"]
