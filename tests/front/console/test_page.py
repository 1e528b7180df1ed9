"""The console, used as a person would use it."""

import json
import re

import numpy as np
from playwright.sync_api import expect

from front.console.actions import (
    button,
    code,
    download,
    fits_the_window,
    region,
    run_code,
    send,
    visit,
)
from front.console.models import ALL, HOSTILE, MARKUP, SOURCES
from harness import serve, tensor, write_model
from kserve_v2 import Model, Server, TensorSpec


def test_the_overview_has_each_model_and_why_one_failed(page, server):
    page.goto(re.search(r"^  Console +(\S+)", server.log, re.M)[1])
    rows = region(page, "Models").locator("tbody tr")
    expect(rows).to_have_count(len(ALL))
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
    page.get_by_label("less").fill("2")
    answer = send(page)
    expect(answer).to_contain_text(f"[{2**64 - 3}, {2**53 - 1}]")
    expect(answer).to_contain_text(re.compile(r"Queue[\d.]+ m?sCompute[\d.]+ m?s"))
    assert str(2**64 - 3) in run_code(page, "curl")
    assert str(2**64 - 3) in run_code(page, "Python")


def test_a_large_tensor_is_short_on_the_page_and_whole_in_a_copy(page, server, tmp_path):
    visit(page, server, "image")
    expect(send(page)).to_contain_text("[75264]")
    assert len(page.locator("main").text_content()) < 10_000
    whole = download(page, "Download").path().read_text()
    assert np.array_equal(json.loads(whole)["y"], np.full((1, 3, 224, 224), 0.5))
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    region(page, "Answer").get_by_role("button", name="Copy").click()
    expect(button(page, "Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == whole
    assert "[75264.0]" in run_code(page, "curl", tmp_path)
    assert len(code(page).text_content()) < 80
    assert "sum [75264.]" in run_code(page, "Python")


def test_hostile_names_and_outputs_stay_text(page, server):
    visit(page, server, HOSTILE)
    expect(page.get_by_role("heading", level=1)).to_have_text(HOSTILE)
    expect(send(page).locator("pre")).to_contain_text(MARKUP)
    expect(page.locator("main img, nav img")).to_have_count(0)
    assert run_code(page, "curl").count("$(id)&#%") == 2
    assert run_code(page, "Python").count("$(id)&#%") == 2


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


def test_bytes_that_are_not_text_come_as_base64(page, server):
    visit(page, server, "noise")
    expect(send(page)).to_contain_text('[{"b64": "/w=="}]')
    assert "/w==" in run_code(page, "curl")


def test_a_stopped_stream_is_counted_and_kept_whole(page, server):
    visit(page, server, "count")
    page.get_by_label("Values of n").fill("100000000")
    answer = send(page, "Streaming")
    expect(answer.get_by_text("These are the last 200 replies")).to_be_visible()
    button(page, "Stop").click()
    expect(page.get_by_role("status")).to_have_text("Stopped")
    expect(page.get_by_role("listitem")).to_have_count(200)
    lines = download(page, "Download").path().read_text().splitlines()
    assert [json.loads(line)["n"] for line in lines] == list(range(len(lines)))
    expect(answer.get_by_role("definition").last).to_have_text(f"{len(lines):,}")
    expect(page.get_by_text("0 answered · 1 stopped")).to_be_visible()


def test_a_restart_shows_as_a_gap_and_keeps_the_typing(page):
    class Count(Model):
        inputs = outputs = [TensorSpec("n", "INT32", [1])]

        def predict(self, inputs, context):
            for n in range(inputs["n"].item()):
                yield {"n": np.array([n + 41])}

    state, depth = page.locator("main > header .pill"), page.get_by_label("Queue depth")
    with Server({"count": Count()}, http_port=0, grpc_port=None) as server:
        port = server.http_port
        visit(page, server, "count")
        page.get_by_label("Values of n").fill("2")
        assert '"n":42' in run_code(page, "Python")  # with no gRPC port
        expect(depth.locator("strong")).to_have_text("0")
    expect(state).to_have_text("Server unreachable")
    expect(page.get_by_role("alert")).to_contain_text("The server is not answering")
    expect(page.locator("nav").get_by_role("img", name="Ready")).to_have_count(0)
    expect(depth.locator("strong")).to_have_text("\N{EN DASH}")
    with Server({"count": Count()}, http_port=port, grpc_port=None):
        expect(state).to_have_text("Ready")
        expect(send(page).get_by_role("listitem")).to_have_text(["n 41", "n 42"])
        expect(depth.locator(".line")).to_have_count(2)


def test_a_stream_shows_each_reply_and_a_late_error(page, server):
    visit(page, server, "words")
    page.get_by_label("Values of text").fill("one two")
    expect(send(page).get_by_role("listitem")).to_have_text(['word "ONE"', 'word "TWO"'])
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
    page.reload()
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
    assert fits_the_window(page)
    page.get_by_role("link", name="Overview").click()
    expect(region(page, "Models")).to_be_visible()
    assert fits_the_window(page)


def test_the_key_is_asked_for_and_never_shown(page, tmp_path):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    with serve(write_model(tmp_path / "words", SOURCES["words"]), "--api-key=s3cret") as server:
        page.goto(f"http://{server.http}/ui#model=words")
        page.get_by_label("API key", exact=True).fill("wrong")
        button(page, "Unlock").click()
        expect(page.get_by_role("alert")).to_have_text("That key is wrong.")
        page.get_by_label("API key", exact=True).fill("s3cret")
        button(page, "Unlock").click()
        expect(send(page)).to_contain_text("HELLO")
        for language in ("curl", "Python"):
            assert "HELLO" in run_code(page, language, KEY="s3cret")
            expect(code(page)).to_contain_text("KEY is the API key")
            assert "s3cret" not in page.content() + page.url + "".join(urls)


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


def test_thousands_of_models_can_be_searched_and_none_loads_unasked(page, tmp_path):
    first = write_model(tmp_path / "store-0000", SOURCES["area"])
    for number in range(1, 2000):
        (tmp_path / f"store-{number:04}").mkdir()
        (tmp_path / f"store-{number:04}/model.py").hardlink_to(first / "model.py")
    rows = region(page, "Models").locator("tbody tr")
    with serve(tmp_path, "--model-control-mode=on-demand") as server:
        page.goto(f"http://{server.http}/ui")
        expect(rows).to_have_count(50)
        button(page, "Next").click()
        expect(region(page, "Models")).to_contain_text("51 to 100 of 2,000")
        assert len(server.get("/ui/api/server?start=0").body) < 10_000
        assert len(server.get("/ui/api/server").json["models"]) == 2000
        page.get_by_label("Find a model").fill("E-123")
        expect(rows).to_have_count(10)
        rows.get_by_role("link", name="store-1234").click()
        expect(button(page, "Load it now")).to_be_visible()
        assert server.get("/ui/api/model?name=store-1234").status == 404
        assert server.get("/ui/api/server").json["totals"]["loads"] == 0

        button(page, "Load it now").click()
        expect(send(page)).to_contain_text("[0.25]")
        expect(page.get_by_text(re.compile(r"1 answered · [\d.]+ [kM]B · 1 load"))).to_be_visible()
        assert server.request("POST", "/v2/repository/models/store-1234/unload").status == 200
        expect(page.locator("main > header .pill")).to_have_text("Unloaded")
        assert server.get("/ui/api/server").json["totals"]["answered"] == 1
        expect(send(page)).to_contain_text("[0.25]")

        page.get_by_role("link", name="Overview").click()
        button(page, "Ready 1").click()
        expect(rows).to_have_text([re.compile(r"store-1234.*Ready.*[\d.]+ [kM]B20")])
        expect(page.get_by_label("Memory of the models")).to_contain_text(re.compile(r"MBof \d"))
