"""The console, used as a person would use it."""

import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
from playwright.sync_api import expect

from front.console.models import HOSTILE, MARKUP, SOURCES
from harness import serve, tensor, tool, write_model
from kserve_v2 import Model, Server, TensorSpec


def visit(page, server, model):
    page.goto(f"http://{server.http}/ui#{urlencode({'model': model})}")


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def send(page, status="200 OK"):
    button(page, "Send").click()
    expect(page.get_by_role("status")).to_have_text(status)
    return region(page, "Answer")


def run_code(page, language, folder=None, **env):
    """What the shown code prints."""
    button(page, language).click()
    code = region(page, "Code").locator("pre").text_content()
    tool("curl")
    command = ["bash", "-c"] if language == "curl" else [sys.executable, "-c"]
    env = os.environ | env | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    result = subprocess.run(
        [*command, code], cwd=folder, env=env, capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 0, f"{code}\n{result.stderr}"
    return result.stdout


def test_the_overview_has_each_model_and_why_one_failed(page, server):
    page.goto(re.search(r"^  Console +(\S+)", server.log, re.M)[1])
    rows = region(page, "Models").locator("tbody tr")
    expect(rows).to_have_count(len(SOURCES))
    expect(rows.filter(has_text="Unavailable")).to_contain_text(f"no weights {MARKUP}")
    rows.get_by_role("link", name="broken").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text(f"no weights {MARKUP}")
    expect(page.locator("main img")).to_have_count(0)


def test_specs_and_settings(page, server):
    visit(page, server, "image")
    button(page, "Specs and settings").click()
    expect(region(page, "Inputs")).to_contain_text("FP32[-1, 3, 224, 224]")
    expect(region(page, "Settings")).to_contain_text("max_batch_size8 set")
    visit(page, server, "ids")
    expect(page.get_by_role("heading", name="ids", exact=True)).to_be_visible()
    button(page, "Specs and settings").click()
    listed = f"lessinteger0mostinteger{2**64 - 1}<b>note</b>string"
    expect(region(page, "Request parameters")).to_contain_text(listed)


def test_long_integers_stay_exact(page, server):
    visit(page, server, "ids")
    page.get_by_text("Parameters and options").click()
    page.get_by_label("Parameters").fill('{"less": 2}')
    answer = send(page)
    expect(answer).to_contain_text(f"[{2**64 - 3}, {2**53 - 1}]")
    expect(answer).to_contain_text(re.compile(r"Queue[\d.]+ m?sCompute[\d.]+ m?s"))
    assert str(2**64 - 3) in run_code(page, "curl")
    assert str(2**64 - 3) in run_code(page, "Python")


def test_a_large_tensor_stays_short_on_the_page(page, server):
    visit(page, server, "image")
    expect(send(page)).to_contain_text("[75264]")
    assert len(page.locator("main").text_content()) < 10_000
    assert "[75264.0]" in run_code(page, "curl")
    assert "sum [75264.]" in run_code(page, "Python")


def test_hostile_names_and_outputs_stay_text(page, server):
    visit(page, server, HOSTILE)
    expect(page.get_by_role("heading", level=1)).to_have_text(HOSTILE)
    expect(send(page).locator("pre")).to_contain_text(MARKUP)
    expect(page.locator("main img, nav img")).to_have_count(0)
    assert run_code(page, "curl").count("$(id)&#%") == 3
    assert run_code(page, "Python").count("$(id)&#%") == 2


def test_bad_input_is_named(page, server):
    visit(page, server, "ids")
    page.get_by_label("Values of x").fill("1, two")
    expect(send(page, "Error")).to_contain_text('input "x": write numbers')
    page.get_by_label("Values of x").fill("1, 2, -3")
    expect(page.get_by_label("Shape of x")).to_have_value("[3]")
    expect(send(page, "Error 400")).to_contain_text('input "x"')


def test_files_fill_a_bytes_input(page, server, tmp_path):
    files = [tmp_path / "a; 'b'.bin", tmp_path / "c.bin"]
    for file, size in zip(files, (300, 7), strict=True):
        file.write_bytes(b"\xff" * size)
    visit(page, server, "size")
    page.get_by_label("Files for file").set_input_files(files)
    page.get_by_label("Values of times").fill("2")
    expect(send(page)).to_contain_text("[600, 14]")
    assert "[600,14]" in run_code(page, "curl", tmp_path)
    assert "size [600  14]" in run_code(page, "Python", tmp_path)


def test_bytes_that_are_not_text_can_come_as_base64(page, server):
    visit(page, server, "noise")
    expect(send(page, "Error 400")).to_contain_text("Parameters and options")
    page.get_by_text("Parameters and options", exact=True).click()
    page.get_by_label("as base64").check()
    expect(send(page)).to_contain_text('[{"b64": "/w=="}]')
    assert "/w==" in run_code(page, "curl")


def test_a_stream_can_be_stopped_and_read_with_no_grpc_port(page):
    class Count(Model):
        inputs = outputs = [TensorSpec("n", "INT32", [1])]

        def predict(self, inputs, context):
            for n in range(inputs["n"].item()):
                yield {"n": np.array([n + 41])}

    with Server({"count": Count()}, http_port=0, grpc_port=None) as server:
        page.goto(f"http://127.0.0.1:{server.http_port}/ui#model=count")
        assert '"data":[41]' in run_code(page, "Python")
        page.get_by_label("Values of n").fill("1000000")
        send(page, "Streaming")
        expect(page.get_by_role("listitem")).to_have_count(200)
        button(page, "Stop").click()
        expect(page.get_by_role("status")).to_have_text("Stopped")
        expect(page.get_by_role("listitem")).to_have_count(200)


def test_a_csv_file_fills_a_table(page, server, tmp_path):
    (tmp_path / "rooms.csv").write_text("Height;Width\n2,5;3\n4;5\n")
    visit(page, server, "area")
    page.get_by_label("CSV file").set_input_files(tmp_path / "rooms.csv")
    expect(send(page)).to_contain_text("[7.5, 20]")
    for language in ("curl", "Python"):
        assert "[7.5,20.0]" in run_code(page, language, tmp_path)


def test_a_stream_shows_each_reply_and_a_late_error(page, server):
    visit(page, server, "words")
    page.get_by_label("Values of text").fill("one two")
    expect(send(page).get_by_role("listitem")).to_have_text(['word ["ONE"]', 'word ["TWO"]'])
    for language in ("curl", "Python"):
        assert re.findall("ONE|TWO", run_code(page, language)) == ["ONE", "TWO"]
    page.get_by_label("Values of text").fill("one fail")
    expect(send(page, "Error")).to_contain_text(re.compile("ONE.*a forbidden word"))


def test_a_sequence_keeps_its_state_until_it_ends(page, server):
    visit(page, server, "total")
    page.get_by_label("Values of x").fill("5")
    expect(send(page).locator("pre")).to_have_text("[5]")
    assert "[10]" in run_code(page, "curl")
    assert "total [15]" in run_code(page, "Python")
    page.get_by_label("End", exact=True).check()
    expect(send(page).locator("pre")).to_have_text("[20]")
    page.get_by_label("Values of x").press("Control+Enter")
    expect(region(page, "Answer").locator("pre")).to_have_text("[5]")


def test_inputs_can_be_added_where_none_are_declared(page, server):
    visit(page, server, "anything")
    button(page, "Add input").click()
    page.get_by_label("Values of input-0").fill("2.5")
    expect(send(page).locator("pre")).to_have_text("[2.5]")


def test_charts_follow_the_traffic_and_fit_a_narrow_window(page, server):
    page.set_viewport_size({"width": 360, "height": 700})
    visit(page, server, "area")
    expect(page.get_by_label("Queue depth").locator("strong")).to_have_text("0")
    assert server.post(
        "area", *(tensor(name, "FP64", [1] * 7) for name in ("width", "height"))
    ).data
    expect(page.get_by_label("Mean batch size").locator("strong")).to_have_text("7")
    expect(page.get_by_label("Mean latency").locator("strong")).to_have_text(re.compile(r"\d m?s"))
    expect(page.get_by_label("Request rate")).to_contain_text(re.compile(r"peak (?!0/)"))
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_key_is_asked_for_and_never_shown(page, tmp_path):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    with serve(write_model(tmp_path / "words", SOURCES["words"]), "--api-key=s3cret") as server:
        visit(page, server, "words")
        page.get_by_label("API key", exact=True).fill("wrong")
        button(page, "Unlock").click()
        expect(page.get_by_role("alert")).to_have_text("That key is wrong.")
        page.get_by_label("API key", exact=True).fill("s3cret")
        button(page, "Unlock").click()
        expect(send(page)).to_contain_text("HELLO")
        for language in ("curl", "Python"):
            assert "HELLO" in run_code(page, language, KEY="s3cret")
            assert "s3cret" not in page.content() + page.url + "".join(urls)
    expect(page.get_by_role("alert")).to_contain_text("The server is not answering")


def test_it_works_under_a_root_path(page):
    class Negate(Model):
        inputs = outputs = [TensorSpec("x", "BOOL", [2])]

        def predict(self, inputs, context):
            return {"x": ~inputs["x"]}

    paths = []
    page.on("request", lambda request: paths.append(request.url.split("/")[3]))
    with Server({"not": Negate()}, http_port=0, grpc_port=None, root_path="/team") as server:
        page.goto(f"http://127.0.0.1:{server.http_port}/team/ui/#model=not")
        expect(send(page)).to_contain_text("[false, false]")
        assert "x [False False]" in run_code(page, "Python")
    assert set(paths) == {"team"}
