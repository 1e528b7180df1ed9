"""Text and JSON logs, and the id that joins an error's reply to its line."""

import asyncio
import json
import re

import pytest

from harness import run, serve, tensor, wait_for
from kserve_v2.observability import failures
from kserve_v2.protocol.errors import InvalidRequest
from operated import ask, call, message, write_witness

FORGERY = 'a\n2026-01-01 00:00:00,000 ERROR forged\r{"level": "forged"}\u2028\x1b[2J"}'


@pytest.fixture(scope="module", params=[("text", "fast"), ("json", "aio")], ids="-".join)
def server(request, tmp_path_factory):
    form, engine = request.param
    model = write_witness(tmp_path_factory.mktemp("models"))
    flags = f"--log-format={form}", f"--grpc-engine={engine}", "--log-level=debug"
    with serve(model, *flags) as running:
        running.is_json = form == "json"
        yield running


def assert_logged(server, id, status):
    if server.is_json:
        records = map(json.loads, server.log.splitlines())
        assert (id, status) in [(each.get("request_id"), each.get("status")) for each in records]
    else:
        assert re.search(rf"request {re.escape(id)}\b.* failed with {status}", server.log)


def test_each_rest_error_has_an_id_that_the_log_has_too(server):
    replies = [
        ask(server, "fail:broken"),
        ask(server, "refuse:no"),
        ask(server, model="absent"),
        server.get("/nowhere"),
        server.request("POST", "/v2/models/witness/infer", "{"),
        server.request("POST", "/v1/models/witness:predict", {"instances": ["fail:broken"]}),
        server.request("POST", "/v2/models/witness/generate", {"x": "refuse:no"}),
    ]
    assert [reply.status for reply in replies] == [500, 400, 404, 404, 400, 500, 400]
    assert len({reply.headers["x-request-id"] for reply in replies}) == len(replies)
    for reply in replies:
        assert list(reply.json) == ["error"]
        assert_logged(server, reply.headers["x-request-id"], reply.status)


def test_the_callers_header_comes_before_the_requests_own_id(server):
    assert ask(server, "fail:", id="own-1").headers["x-request-id"] == "own-1"
    reply = ask(server, "fail:", id="own-2", headers={"X-Request-Id": "header-2"})
    assert reply.headers["x-request-id"] == "header-2"
    assert reply.error.endswith("(request header-2)")
    assert_logged(server, "header-2", 500)


def test_each_grpc_error_has_an_id_that_the_log_has_too(server):
    def id_of(*arguments):
        return call(server, *arguments)[2]["x-request-id"]

    assert_logged(server, id_of("ModelInfer", message("fail:")), 500)
    assert_logged(server, id_of("ModelMetadata"), 404)
    assert id_of("ModelInfer", message(model="absent", id="own-3")) == "own-3"
    assert id_of("ModelInfer", b"\xff", [("x-request-id", "header-4")]) == "header-4"
    call(server, "ModelStreamInfer", message("refuse:", id="own-5"))
    assert_logged(server, "own-5", 400)
    call(server, "ModelStreamInfer", message("refuse:"), [("x-request-id", "header-6")])
    assert_logged(server, "header-6", 400)


def test_a_callers_text_cannot_forge_a_line(server):
    before = len(server.log)
    for order in ("fail", "refuse"):
        reply = ask(server, f"{order}:{FORGERY}", id=FORGERY)
        assert re.fullmatch("[0-9a-f]{16}", reply.headers["x-request-id"])
        call(server, "ModelInfer", message(f"{order}:{FORGERY}", id=FORGERY))
    call(server, "ModelInfer", message(model=FORGERY))
    server.post("witness", tensor(FORGERY, "FP32", [1]))
    server.get("/%0a2026-01-01%20ERROR%20forged")
    text = server.log_path.read_bytes().decode()[before:]
    assert "Traceback" in text and text.count("forged") > 10
    assert "\x1b" not in text
    if server.is_json:
        records = [json.loads(line) for line in server.log.splitlines()]
        assert {each["level"] for each in records} <= {"DEBUG", "INFO", "WARNING", "ERROR"}
        assert any(each.get("model") == "witness/1" and "traceback" in each for each in records)
    else:
        heads = [line for line in text.splitlines() if not line.startswith("    ")]
        assert all(re.match(r"\S+ \S+ [A-Z]+ (request |\[witness/1\] )", each) for each in heads)


def test_a_malformed_form_is_one_line(server):
    before = len(server.log)
    kind = {"content-type": "multipart/form-data; boundary=b"}
    assert server.request("POST", "/predictions/witness", "--b\r\n\n\n", kind).status == 400
    assert len(server.log[before:].splitlines()) == 1


def test_a_failed_start_is_json_too(tmp_path):
    env = {"KSERVE_V2_LOG_FORMAT": "json"}
    result = run("tritonserver", f"--model-repository={tmp_path}/no", env=env)
    assert result.returncode == 1
    assert [json.loads(line) for line in result.stdout.splitlines()][-1]["level"] == "ERROR"


def test_a_flood_is_counted_even_if_nothing_follows_it(monkeypatch, caplog):
    monkeypatch.setattr(failures, "monotonic", lambda: 0.5)
    caplog.set_level("INFO", "kserve_v2")

    async def flood():
        for _ in range(failures.MAX_LINES_A_SECOND + 7):
            failures.report_failure(InvalidRequest("no"), [])
        await asyncio.to_thread(wait_for, lambda: "7 more failures" in caplog.text)

    asyncio.run(flood())
    assert caplog.text.count("failed with 400") == failures.MAX_LINES_A_SECOND
