"""The examples in the README and docs/ run, and their tables match the code."""

import re
import subprocess
import sys
import tomllib

import pytest

from harness import ROOT, run, serve, tensor
from kserve_v2.api.settings import KEYS
from kserve_v2.engine.repository.model_toml import RULE_KEYS, read_model_toml

MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *MANUAL]
FUNCTIONS = "docs/guides/functions.md"
SETTINGS = "docs/reference/settings.md"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def first_column(page, heading):
    section = (ROOT / page).read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    return set(re.findall(r"^\| `([^`]+)`", section, re.M))


def links(page):
    """The file and the anchor of each relative link."""
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        yield (page.parent / file).resolve() if file else page, anchor


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("docs")
    pages = ["README.md", "docs/get-started.md", "docs/guides/writing-models.md", FUNCTIONS]
    for source in (source for page in pages for source in blocks(page, "python")):
        folder = root / re.search(r"(?:^# |class )(\w+)", source)[1].lower()
        folder.mkdir()
        (folder / "model.py").write_text(source)
    with serve(root) as running:
        yield running


@pytest.mark.parametrize(
    "page", ["README.md", "docs/get-started.md", "docs/guides/predictions.md", FUNCTIONS]
)
def test_the_calls_give_the_answers_shown(server, page):
    calls = blocks(page, "console")
    assert calls
    for command, *lines in map(str.splitlines, calls):
        answer = lines[0] if len(lines) == 1 else "".join(line + "\n" for line in lines)
        command = command.removeprefix("$ ").replace("127.0.0.1:8000", server.http)
        assert subprocess.run(command, shell=True, capture_output=True, text=True).stdout == answer


def test_the_extensions_example_ranks_an_output(server):
    (request,) = blocks("docs/reference/extensions.md", "json")
    (output,) = server.request("POST", "/v2/models/double/infer", request).json["outputs"]
    assert [each.split(":")[1] for each in output["data"]] == ["3", "2", "1"]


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
    (tmp_path / "model.toml").write_text(blocks(SETTINGS, "toml")[0])
    assert read_model_toml(tmp_path).settings["instances"] == 2


def test_every_key_and_flag_is_documented():
    assert first_column(SETTINGS, "model.toml") == {
        *KEYS,
        *RULE_KEYS,
        "adapter",
        "options",
        "example",
        "output_labels",
    }
    flags = set(re.findall(r"^  (--[a-z-]+)", run("serve", "--help").stdout, re.M))
    own = first_column(SETTINGS, "Flags of `serve`")
    assert own | first_column(SETTINGS, "Flags of every serving command") == flags


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert {target for target, _ in links(index)} == set(MANUAL) - {index}
