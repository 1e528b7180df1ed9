"""One script, on KServe's own server and on ours."""

import json
import socket
import subprocess
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf.json_format import MessageToDict, ParseDict
from tritonclient.grpc import service_pb2, service_pb2_grpc

from adapters.servers.kserve.scripts import KSERVE_SIDE, place
from harness import ROOT, Client, launch, tensor, wait_for
from recordings import PEERS, both, open_peer

FLAGS = ["--model_name", "scale", "--factor=3"]
JSON = {"content-type": "application/json"}
ROWS = {"instances": [[1, 2], [3, 4.5]]}
EVENT = {"specversion": "1.0", "id": "1", "source": "shop", "type": "order", "time": "2025-01-01"}
X = tensor("x", "FP32", [[0.1, 2]])
BINARY = json.dumps(
    {
        "id": "7",
        "inputs": [{**X, "data": None, "parameters": {"binary_data_size": 8}}],
        "parameters": {"binary_data_output": True},
    }
).encode()
KEPT = ("x-rows", "x-caller", "ce-type", "ce-source", "inference-header-content-length")
ON_LOOPBACK = """
import runpy, sys
sys.path.append(sys.argv.pop(1))
del sys.argv[0]
from kserve_echo import listen_on_loopback_only
listen_on_loopback_only()
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@contextmanager
def real_kserve(state):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in "12"]
        client = Client(*(each.getsockname()[1] for each in sockets))
    command = [f"{PEERS}/kserve/bin/python", "-I", "-c", ON_LOOPBACK, ROOT / "benchmarks"]
    command += [KSERVE_SIDE / "shop.py", *FLAGS, f"--state={state}"]
    command += [f"--http_port={client.http_port}", f"--grpc_port={client.grpc_port}"]

    def answers():
        assert process.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", client.grpc_port)):
            return client.get("/").status == 200

    with subprocess.Popen(command) as process:
        try:
            wait_for(answers, "KServe")
            yield client
        finally:
            process.kill()


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    return tmp_path_factory.mktemp("shop")


@pytest.fixture(scope="module")
def pair(state):
    ours = ["container", place("shop.py", state), *FLAGS, f"--state={state}", "--host=127.0.0.1"]
    recording = Path(__file__).parent / "recorded/scripts.json"
    with (
        launch(*ours, "--http_port=0", "--grpc_port=0") as server,
        open_peer(recording, real_kserve, state) as peer,
    ):
        yield server, peer


def rest(server, method, path, body=None, headers=JSON):
    reply = server.request(method, path, body, headers)
    content = reply.body
    if "json" in reply.headers.get("content-type", ""):
        content = reply.json
        if "specversion" in content:
            del content["id"], content["time"]
        content.pop("versions", None)  # KServe has null, where the protocol has a list.
    return [reply.status, content, {k: reply.headers[k] for k in KEPT if k in reply.headers}]


@pytest.mark.parametrize(
    "path, body, headers",
    [
        ("scale:predict", ROWS, JSON | {"authorization": "Bearer mine"}),
        ("scale:predict", {"instances": 1}, JSON),
        ("scale:predict", "{", JSON),
        ("scale:explain", ROWS, JSON),
        ("echo:explain", ROWS, JSON),
        ("warming:predict", ROWS, JSON),
        *(
            ("scale:predict", ROWS, {"x-fault": f})
            for f in ("invalid", "inference", "other", "http")
        ),
        ("echo:predict", {"any": [None, {"é": 1e-7}]}, {}),
        ("echo:predict", b"\x89PNG", {"content-type": "image/png"}),
        ("echo:predict", ROWS, {"content-type": "application/json; charset=utf-8"}),
        ("echo:predict", {"words": ["one", "two"]}, JSON),
        ("scale:predict", ROWS, JSON | {f"ce-{key}": value for key, value in EVENT.items()}),
        ("scale:predict", EVENT | {"data": ROWS}, {"content-type": "application/cloudevents+json"}),
    ],
)
def test_v1(pair, path, body, headers):
    ours, theirs = both(*pair, rest, "POST", f"/v1/models/{path}", body, headers)
    assert ours == theirs


@pytest.mark.parametrize(
    "model, body, headers",
    [
        ("scale", {"id": "7", "inputs": [X]}, JSON),
        ("scale", {"id": "7", "inputs": [X], "outputs": [{"name": "other"}]}, JSON),
        ("scale", BINARY + np.float32([1, 2]).tobytes(), {KEPT[-1]: str(len(BINARY))}),
        ("echo", {"inputs": [X, tensor("t", "BYTES", ["né", None])]}, JSON),
        ("warming", {"inputs": [X]}, JSON),
    ],
)
def test_v2(pair, model, body, headers):
    ours, theirs = both(*pair, rest, "POST", f"/v2/models/{model}/infer", body, headers)
    assert ours == theirs


@pytest.mark.parametrize(
    "path", ["/v2/models/scale", "/v2/models/echo", "/v1/models/echo", "/prices/tea?count=2"]
)
def test_metadata_and_its_own_route(pair, path):
    ours, theirs = both(*pair, rest, "GET", path)
    assert ours == theirs


def test_a_streams_first_piece_comes_before_its_last_is_made(pair, state):
    url, body = f"http://{pair[0].http}/v1/models/echo:predict", b'{"words": ["wait", "end"]}'
    with urllib.request.urlopen(urllib.request.Request(url, body, JSON), timeout=60) as reply:
        assert reply.read(5) == b"wait "
        (state / "go on").touch()
        assert reply.read() == b"end "


def listing(server):
    paths = (
        "/v2/health/ready",
        "/v2/models/warming/ready",
        "/v2/models/scale/ready",
        "/v1/models/x",
    )
    return [sorted(server.get("/v1/models").json["models"]), [server.get(p).status for p in paths]]


def test_one_unhealthy_model_leaves_the_others_ready(pair):
    ours, theirs = both(*pair, listing)
    assert ours == theirs == [["echo", "scale", "warming"], [200, 503, 200, 404]]


def over_grpc(server, request, fault):
    message = ParseDict(request, service_pb2.ModelInferRequest())
    with grpc.insecure_channel(server.grpc) as channel:
        call = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer
        try:
            return MessageToDict(call(message, 60, [("x-fault", fault)]))
        except grpc.RpcError as error:
            return [error.code().name, error.details()]


@pytest.mark.parametrize("model, fault", [("scale", ""), ("echo", ""), ("scale", "inference")])
@pytest.mark.parametrize("raw", [False, True])
def test_grpc(pair, model, fault, raw):
    x = {"name": "x", "datatype": "FP32", "shape": [1, 2]}
    request = {"model_name": model, "id": "7", "inputs": [x]}
    if raw:
        request["raw_input_contents"] = ["AACAPwAAAEA="]
    else:
        x["contents"] = {"fp32_contents": [1, 2]}
    ours, theirs = both(*pair, over_grpc, request, fault)
    assert ours == theirs
