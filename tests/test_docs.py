"""The examples in the README and docs/ run, and their tables match the code."""

import re
import subprocess
import sys
import tomllib

import pytest

from harness import ROOT, run, serve, tensor
from kserve_v2.api.settings import KEYS
from kserve_v2.engine.repository.model_toml import read_model_toml

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def first_column(page, heading):
    section = (ROOT / page).read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    return set(re.findall(r"^\| `([^`]+)`", section, re.M))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("docs")
    for source in blocks("README.md", "python") + blocks("docs/guides/writing-models.md", "python"):
        folder = root / re.search(r"class (\w+)", source)[1].lower()
        folder.mkdir()
        (folder / "model.py").write_text(source)
    with serve(root) as running:
        yield running


def test_the_readmes_call_gives_the_answer_shown(server):
    command, answer = blocks("README.md", "console")[0].splitlines()
    command = command.removeprefix("$ ").replace("127.0.0.1:8000", server.http)
    assert subprocess.run(command, shell=True, capture_output=True, text=True).stdout == answer


def test_the_guides_models_answer(server):
    text, both = tensor("text", "BYTES", ["né"]), [{"name": "length"}, {"name": "upper"}]
    assert server.post("lengths", text, outputs=both).data == {"length": [2], "upper": ["NÉ"]}
    assert server.post("inverse", tensor("x", "FP64", [4])).data == {"y": [0.25]}
    assert server.post("inverse", tensor("x", "FP64", [0])).status == 400
    x = tensor("x", "FP32", [[1, 2, 3, 4]])
    assert server.post("quadruple", x).data == {"y": [4, 8, 12, 16]}
    assert server.metric("quadruple_calls_total") == 1
    for total, start in ((5, True), (10, False)):
        parameters = {"sequence_id": "s", "sequence_start": start}
        reply = server.post("total", tensor("x", "INT64", [5]), parameters=parameters)
        assert reply.data == {"total": [total]}
    assert "ModelStreamInfer" in server.post("words", text).error


def test_the_library_example_runs():
    (source,) = blocks("docs/guides/serving.md", "python")
    assert subprocess.run([sys.executable, "-c", source], timeout=120).returncode == 0


def test_the_toml_examples_parse(tmp_path):
    assert all(tomllib.loads(text) for page in PAGES for text in blocks(page, "toml"))
    (tmp_path / "model.toml").write_text(blocks("docs/reference/settings.md", "toml")[0])
    assert read_model_toml(tmp_path).settings["instances"] == 2


def test_every_key_and_flag_is_documented():
    assert first_column("docs/reference/settings.md", "model.toml") == {*KEYS, "adapter", "options"}
    flags = set(re.findall(r"^  (--[a-z-]+)", run("serve", "--help").stdout, re.M))
    assert (
        first_column("docs/guides/serving.md", "The command")
        | first_column("docs/guides/operations.md", "Flags")
        == flags
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
