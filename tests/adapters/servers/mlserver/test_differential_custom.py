"""Our server and real MLServer run the same custom runtimes, and must answer alike.

MLServer's answers come from a recording, unless KSERVE_V2_PEERS is set.
"""

import json
from itertools import product

import pytest

from adapters.servers.mlserver.custom import body, lay_out, tagged, text
from adapters.servers.mlserver.peer import (
    WIRES,
    assert_same,
    comparable,
    mlserver,
    run_with_mlserver,
    stable_answer,
    start_ours,
    stream,
    without_empty,
)
from harness import tensor
from recordings import both, get_json

MODELS = ("typed", "content", "by-hand", "words", "batched")
X = tensor("x", "INT32", [1, 2])
WORDS = tensor("words", "BYTES", ["a", "é"])
CASES = {
    "args": ("typed", body(X, WORDS, tensor("age", "FP64", [1.5, 2]))),
    "args-defaults": ("typed", body(tensor("x", "FP32", [[0.1, 0.2], [0.3, 0.4]]))),
    "np": ("content", body(tensor("x", "UINT8", [[1, 2]]), content_type="np")),
    "np-text": ("content", body(tagged("str", "x", "BYTES", ["ab"]), content_type="np")),
    "np-empty": ("content", body(tensor("x", "FP32", [], [0, 3]), content_type="np")),
    "str": ("content", body(WORDS, content_type="str")),
    "pd": ("content", body(X, WORDS, tensor("b", "BOOL", [True, False]), content_type="pd")),
    "settings-type": ("content", body(tensor("when", "BYTES", ["2024-05-01T12:00:00+02:00"]))),
    "own-codec": ("content", body(tagged("shout", "x", "BYTES", ["hi"]))),
    "not-base64": ("content", body(tagged("base64", "x", "BYTES", ["not base64!"]))),
    "chosen-output": (
        "content",
        body(tagged("str", "s", "BYTES", ["hi"]), tagged("np", "n", "INT8", [1]))
        | {"outputs": [{"name": "s", "parameters": {"content_type": "base64"}}]},
    ),
    "raw-data": ("by-hand", body(X, WORDS, tensor("f", "FP32", [0.1, 2.5]), flag=True, n=3)),
    "length-as-shape": ("by-hand", body(tensor("t", "BYTES", ["hello"], [5]))),
    "own-output": (
        "by-hand",
        body(X, reply=json.dumps({"datatype": "FP32", "shape": [1, 2], "data": [0.1, 2]})),
    ),
    "whole": ("words", text("a b c")),
    "batching-on": ("batched", body(tensor("x", "INT64", [[1, 2], [3, 4]]), scale=3)),
}
DIFFERENT = {("raw-data", "grpc-raw"), ("length-as-shape", "grpc-raw")}  # each has its own test
FAILURES = {
    "inference": ("by-hand", body(X, fail="inference"), 400, "INVALID_ARGUMENT"),
    "status": ("by-hand", body(X, fail=422), 422, "FAILED_PRECONDITION"),
    "crash": ("by-hand", body(X, fail="crash"), 500, "INTERNAL"),
    "two-for-np": ("content", body(X, WORDS, content_type="np"), 400, "INVALID_ARGUMENT"),
    "no-codec": ("content", body(X), 400, "INVALID_ARGUMENT"),
}
ITS_OWN_REQUESTS = """
import datetime, json
import numpy as np, pandas as pd
from mlserver import codecs, types

random = np.random.default_rng(0)
def alone(codec, values):
    return types.InferenceRequest(inputs=[codec.encode_input("x", values, use_bytes=False)])
frame = pd.DataFrame({
    "f": random.random(3), "i": np.arange(3, dtype="int16"), "s": ["a", "é", ""],
    "nested": [[1], {"a": 2}, []],
})
requests = [
    codecs.NumpyRequestCodec.encode_request((random.random(shape) * 100).astype(dtype))
    for dtype in "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float32 float64".split()
    for shape in [(3,), (2, 3, 2)]
] + [
    codecs.StringRequestCodec.encode_request(["a", "é"], use_bytes=False),
    codecs.PandasCodec.encode_request(frame, use_bytes=False),
    alone(codecs.Base64Codec, [b"\\x00\\xff", b""]),
    alone(codecs.DatetimeCodec, [datetime.datetime(2024, 5, 1, 12, 0, 0, 5)]),
]
gaps = [
    codecs.NumpyRequestCodec.encode_request(np.array([1.5, np.nan])),
    codecs.NumpyRequestCodec.encode_request(np.array([0.1, 2], "float16")),
    codecs.PandasCodec.encode_request(pd.DataFrame({"f": [np.nan, 1.0]})),
]
print(json.dumps([[each.model_dump() for each in group] for group in (requests, gaps)]))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return lay_out(tmp_path_factory.mktemp("custom"), *MODELS)


@pytest.fixture(scope="module")
def ours(folder):
    with start_ours(folder) as server:
        yield server


@pytest.fixture(scope="module")
def real(folder):
    with mlserver("custom", folder, MODELS) as server:
        yield server


@pytest.fixture(scope="module")
def real_in_one_process(folder):
    """MLServer streams, and gives handlers a raw request, only with these settings."""
    variables = {"MLSERVER_PARALLEL_WORKERS": "0", "MLSERVER_GZIP_ENABLED": "false"}
    with mlserver("custom_in_one_process", folder, ["words", "by-hand"], variables) as server:
        yield server


@pytest.fixture(scope="module")
def its_own_requests(real):
    return real.ask(run_with_mlserver, ITS_OWN_REQUESTS)


@pytest.mark.parametrize(
    ("case", "wire"), [pair for pair in product(CASES, WIRES) if pair not in DIFFERENT]
)
def test_answers(ours, real, case, wire):
    assert_same(ours, real, *CASES[case], wire, headers={"x-tenant": "acme"})


def test_a_raw_reply_differs_only_in_having_its_true_shape(ours, real):
    model, request = CASES["raw-data"]
    replies = both(ours, real, stable_answer, model, request | {"id": "1"}, "grpc-raw")
    mine, theirs = (reply["body"] for reply in replies)
    (output,) = theirs["outputs"]
    assert output["shape"] == [len(output["data"][0])]
    assert mine == theirs | {"outputs": [output | {"shape": [1]}]}


def test_only_we_refuse_raw_bytes_that_do_not_fill_their_shape(ours, real):
    model, request = CASES["length-as-shape"]
    replies = both(ours, real, stable_answer, model, request | {"id": "1"}, "grpc-raw")
    assert [reply["status"] for reply in replies] == ["INVALID_ARGUMENT", 200]


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize("case", FAILURES)
def test_failures(ours, real, case, wire):
    model, request, status, code = FAILURES[case]
    assert_same(ours, real, model, request, wire, status if wire == "rest" else code)


@pytest.mark.parametrize("wire", WIRES)
def test_requests_built_by_its_own_codecs(ours, real, its_own_requests, wire):
    requests, only_for_rest = its_own_requests  # Its gRPC cannot send NaN or FP16 back.
    assert len(requests) == 26
    for request in requests + (only_for_rest if wire == "rest" else []):
        assert_same(ours, real, "content", request, wire)


@pytest.mark.parametrize("model", MODELS)
def test_metadata(ours, real, model):
    mine, theirs = both(ours, real, get_json, f"/v2/models/{model}")
    assert without_empty(mine) == without_empty(theirs)


@pytest.mark.parametrize("wire", WIRES)
def test_streams(ours, real_in_one_process, wire):
    requests = [text("a b c") | {"id": "s"}, text("d e")][: 1 if wire == "rest" else 2]
    mine, theirs = (
        [comparable(reply) for reply in replies]
        for replies in both(ours, real_in_one_process, stream, "words", requests, wire)
    )
    assert len(mine) >= 3
    assert mine == theirs


@pytest.mark.parametrize(
    ("method", "path", "content", "status"),
    [
        ("POST", "/orders/north?times=3", {"count": 2}, 200),
        ("POST", "/orders/north", {"count": "x"}, 422),
        ("POST", "/orders/closed", {"count": 2}, 409),
        ("POST", "/orders/gone", {"count": 2}, 410),
        ("POST", "/sums", body(X), 200),
        ("PUT", "/reversed", b"\x00\xff", 201),
    ],
)
def test_handlers(ours, real_in_one_process, method, path, content, status):
    def call_handler(server, *request):
        reply = server.request(*request)
        headers = [reply.headers["content-type"], reply.headers.get("x-echo")]
        return {"status": reply.status, "body": reply.body, "headers": headers}

    request = method, path, content, {"x-echo": "hi"}
    mine, theirs = both(ours, real_in_one_process, call_handler, *request)
    assert mine == theirs
    assert mine["status"] == status
