"""What a model logs by itself, and the access log."""

import http.client
import json
import re

import pytest

from harness import serve, wait_for
from operated import ask, call, message

MODEL = """
import logging, os, time
from kserve_v2 import InvalidRequest

logging.info("loading")
LIBRARY = __file__.replace("model.py", ".venv/site-packages/library.py")
logging.getLogger("chosen").setLevel(logging.INFO)

def predict(x: list[str]) -> int:
    logging.getLogger(__name__).info("own %s", *x)
    logging.debug("too fine")
    for name in ("quiet", "chosen"):
        exec(compile(f"logging.getLogger('{name}').info('{name} library')", LIBRARY, "exec"))
    if x == ["bad"]:
        raise InvalidRequest("no")
    while x == ["slow"] and not os.path.exists(__file__ + ".go"):
        time.sleep(0.01)
    return 1
"""


@pytest.fixture(scope="module", params=[("text", "process"), ("json", "thread")], ids="-".join)
def server(request, tmp_path_factory):
    (form, isolation), folder = request.param, tmp_path_factory.mktemp("model")
    (folder / "model.py").write_text(MODEL)
    (folder / "model.toml").write_text(f'isolation = "{isolation}"')
    with serve(folder, "--name=witness", f"--log-format={form}", "--access-log") as running:
        running.is_json, running.folder = form == "json", folder
        yield running


def lines_of(server, id):
    """The messages of the model's lines that have this request id, without their times."""
    if server.is_json:
        records = [json.loads(line) for line in server.log.splitlines()]
        own = [r for r in records if r.get("model", "").startswith("witness")]
        texts = [each["message"] for each in own if each.get("request_id") == id]
    else:
        label = rf"\[request {id}\] " if id else r"(?!\[)"
        texts = re.findall(rf"(?m) INFO \[witness(?:/1)?\] {label}(.*)", server.log)
    return sorted(re.sub(r" in [\d.]+ ms", "", each) for each in texts)


def test_each_line_names_the_model_and_the_request(server):
    ask(server, "a", headers={"X-Request-Id": "r1"})
    ask(server, "bad", id="r2")
    call(server, "ModelInfer", message("c", id="r3"))
    expected = {
        None: ["loading"],
        "r1": ["chosen library", "http call answered with 200", "own a"],
        "r2": ["chosen library", "http call answered with 400", "own bad"],
        "r3": ["chosen library", "grpc call answered with 200", "own c"],
    }
    wait_for(lambda: all(len(lines_of(server, id)) >= len(e) for id, e in expected.items()))
    assert {id: lines_of(server, id) for id in expected} == expected


def test_a_caller_who_left_is_in_the_access_log(server):
    connection = http.client.HTTPConnection(server.http, timeout=60)
    connection.request("POST", "/predictions/witness", '["slow"]', {"X-Request-Id": "r4"})
    wait_for(lambda: lines_of(server, "r4"), "the call to begin")
    connection.close()
    answer = wait_for(lambda: [each for each in lines_of(server, "r4") if "answered" in each])
    (server.folder / "model.py.go").touch()
    assert answer == ["http call answered with 499"]
