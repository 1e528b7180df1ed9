import json
import subprocess
from importlib.resources import files

import numpy as np

from harness import ROOT, serve, tool

PHOTOS = files("sklearn.datasets.images")


def test_an_uploaded_photo_gets_its_labels_alone_or_in_a_batch():
    with serve(ROOT / "examples/_photo", "--name=photo") as server:

        def upload(*names):
            fields = [part for name in names for part in ("-F", f"image=@{PHOTOS / name}")]
            command = [tool("curl"), "-s", *fields, f"http://{server.http}/predictions/photo"]
            return json.loads(subprocess.check_output(command, timeout=60))

        flower, both = upload("flower.jpg"), upload("china.jpg", "flower.jpg")
        assert "daisy" in flower["labels"][0]
        assert {"palace", "monastery", "stupa"} & set(both["labels"][0])
        assert both["labels"][1] == flower["labels"][0]
        np.testing.assert_allclose(both["scores"][1], flower["scores"][0], atol=1e-4)
        assert server.metric("kserve_v2_executions_total", model="photo") == 2
        assert "/predictions/photo -F image=@FILE" in server.log
        assert "daisy" in upload(ROOT / "examples/_photo/flower.jpg")["labels"][0]
        assert "send a whole JPEG" in upload("README.txt")["error"]
