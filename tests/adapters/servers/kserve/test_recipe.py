"""Follows docs/guides/shipping.md, as far as a machine with no Docker and no cluster can."""

import re
import shutil
import subprocess
import textwrap

import yaml

import kserve_v2
from adapters.servers.kserve.controller import Container
from adapters.servers.kserve.image import instruction
from adapters.servers.kserve.test_manifests import validate
from harness import ROOT, run


def block(page, language):
    found = re.search(rf"^( *)```{language}\n(.*?)^\1```", (ROOT / page).read_text(), re.M | re.S)
    return textwrap.dedent(found[2])


def test_a_folder_becomes_a_service_that_gives_the_answer_shown(image, tmp_path):
    page = "docs/guides/shipping.md"
    steps = dict(line.split(" ", 1) for line in block(page, "dockerfile").splitlines())
    assert steps["FROM"] == f"kserve-v2:{kserve_v2.__version__}"
    assert [steps["USER"]] == instruction("USER")
    _, folder, destination = steps["COPY"].split()
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "model.py").write_text(block("README.md", "python"))
    checked = run("check", tmp_path / folder)
    assert (checked.returncode, "untested" in checked.stdout) == (0, False)

    validate(service := yaml.safe_load(block(page, "yaml")))
    (container,) = service["spec"]["predictor"]["containers"]
    assert f"docker push {container['image']}\n" in (ROOT / page).read_text()
    models = shutil.copytree(tmp_path / folder, image.folder(), dirs_exist_ok=True)
    arguments = [*container["args"], f"--model_dir={destination}", "--http_port=8080"]
    with image.start(Container(arguments), models) as server:
        command, answer = block(page, "console").splitlines()
        command = command.removeprefix("$ ").replace("$URL", f"-s http://{server.http}")
        assert subprocess.check_output(command, shell=True, text=True) == answer
