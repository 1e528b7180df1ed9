"""Requests that are too large, too deep, or lie about their size."""

import gzip
import pickle
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from faults.callers import caller_of, grpc_answer, infer_path
from faults.memory import MIB, Growth
from front.grpc.calls import raw_request
from front.http.raw_http import Wire, chunk, head

SUMS = infer_path("sums")
MODEL_INFER = "/inference.GRPCInferenceService/ModelInfer"
both_engines = pytest.mark.parametrize("over", ["fast", "aio"])
only_rest = pytest.mark.parametrize("over", ["rest"])
only_grpc = pytest.mark.parametrize("over", ["fast"])
any_route = pytest.mark.parametrize("path", [SUMS, "/v1/models/sums:predict"])


@pytest.fixture(autouse=True)
def still_serves(server):
    yield
    with caller_of(server) as caller:
        assert caller.ask("sums", [1, 2])["y"] == [3]


def zeros(megabytes):
    return raw_request("sums", {"x": np.zeros(megabytes * MIB // 8, np.int64)})


@only_rest
@any_route
@pytest.mark.parametrize("chunked", [False, True])
def test_a_200_mb_body_is_refused(server, path, chunked):
    growth, piece = Growth(server), b" " * MIB
    framing = "Transfer-Encoding: chunked" if chunked else f"Content-Length: {200 * MIB}"
    with Wire(server) as wire:
        wire.send(head(framing, path=path))
        for _ in range(200):
            wire.send(chunk(piece) if chunked else piece)
        assert wire.reply().status == 413
    assert growth.peak < 150 * MIB


@both_engines
def test_a_200_mb_message_is_refused(server, caller):
    growth = Growth(server)
    assert grpc_answer(caller.stub.ModelInfer, zeros(200)).status == 413
    assert growth.peak < 150 * MIB


@only_rest
@any_route
def test_gzip_bombs_leave_nothing_behind(server, path):
    growth, bomb = Growth(server), gzip.compress(bytes(64 * MIB)) * 16
    for _ in range(5):
        assert server.request("POST", path, bomb, {"Content-Encoding": "gzip"}).status == 413
    assert growth.peak < 200 * MIB


@both_engines
def test_a_compressed_message_is_not_inflated_past_the_limit(server, caller):
    growth, squeezed = Growth(server), grpc.Compression.Gzip
    assert grpc_answer(caller.stub.ModelInfer, zeros(256), compression=squeezed).status == 413
    assert growth.peak < 200 * MIB


@pytest.mark.parametrize("shape", [[2**40], [2**32, 2**32], [-1]])
def test_a_shape_that_lies_is_refused(caller, shape):
    answer = caller.ask("sums", [1], shape)
    assert answer.status == 400
    assert '"x"' in answer.error


@only_rest
@any_route
@pytest.mark.parametrize("levels", [1000, 500_000])
def test_deep_nesting_is_refused(server, path, levels):
    data = b"[" * levels + b"1" + b"]" * levels
    entry = b'{"name": "x", "datatype": "INT64", "shape": [1], "data": %b}' % data
    body = b'{"inputs": [%b]}' % entry if path == SUMS else b'{"instances": %b}' % data
    assert server.request("POST", path, body).status == 400


@only_rest
def test_a_million_json_tensors_are_refused(server):
    entry = b'{"name":"x","datatype":"INT8","shape":[1],"data":[1]}'
    body, growth = b'{"inputs":[%b]}' % b",".join([entry] * 10**6), Growth(server)
    reply = server.request("POST", SUMS, body)
    assert reply.status in (400, 413)
    assert "more than" in reply.error
    assert growth.peak < 400 * MIB


@only_grpc
def test_millions_of_grpc_tensors_are_refused_unparsed(server, caller):
    growth = Growth(server)
    message = raw_request("sums").SerializeToString() + b"\x2a\x00" * 10**7
    answer = grpc_answer(caller.channel.unary_unary(MODEL_INFER), message)
    assert "16384 inputs" in answer.error
    assert growth.peak < 150 * MIB


@only_rest
def test_probes_answer_while_a_huge_json_body_is_decoded(server):
    count = 20_000_000
    entry = b'{"name":"x","datatype":"INT64","shape":[%d],"data":[%b1]}'
    body = b'{"inputs":[%b]}' % (entry % (count, b"1," * (count - 1)))
    with Wire(server) as wire, ThreadPoolExecutor() as threads:
        wire.send(head(f"Content-Length: {len(body)}", path=SUMS) + body)
        reply, probes = threads.submit(wire.reply), 0
        while not reply.done():
            probes += server.get("/v2/health/live").status == 200
    assert reply.result().data["y"] == [count]
    assert probes > 5


@only_rest
def test_a_pickle_is_not_loaded(server, tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    for path in (SUMS, "/predictions/sums"):
        headers = {"Content-Type": "application/python-pickle"}
        assert server.request("POST", path, pickle.dumps(Touches()), headers).status >= 400
    assert not (tmp_path / "touched").exists()
