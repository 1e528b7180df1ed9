"""One limit covers both transports, and is counted while reading and inflating."""

import gzip
import re
import zlib
from pathlib import Path

import grpc
import numpy as np
import pytest
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from front.grpc.calls import failure, open_channel, raw_request
from front.http.raw_http import Wire, ask, chunk, head, infer_body, post
from harness import serve, write_model
from protocol import wire_models
from protocol.wire_models import SMALL_LIMIT

BOMB_BYTES = 128 << 20
on_each_route = pytest.mark.parametrize(
    ("path", "pipelined"),
    [
        ("/v2/models/echo/infer", False),
        ("/v2/models/echo/infer", True),
        ("/v2/repository/index", False),
    ],
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limit") / "echo"
    write_model(folder, wire_models.ECHO, wire_models.IN_A_THREAD)
    with serve(folder, f"--max-request-bytes={SMALL_LIMIT}") as running:
        yield running


def peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) << 10


def assert_too_large(reply):
    assert reply.status == 413
    assert str(SMALL_LIMIT) in reply.error and "--max-request-bytes" in reply.error


@on_each_route
def test_the_limit_is_exact(server, path, pipelined):
    def send(size):
        body = infer_body().ljust(size)
        for request in (
            post(body, path=path),
            post(gzip.compress(body), "Content-Encoding: gzip", path=path),
            head("Transfer-Encoding: chunked", path=path) + chunk(body) + chunk(b""),
        ):
            yield ask(server, request, pipelined)

    assert [reply.status for reply in send(SMALL_LIMIT)] == [200] * 3
    for reply in send(SMALL_LIMIT + 1):
        assert_too_large(reply)


@on_each_route
@pytest.mark.parametrize("lines", [[], ["Expect: 100-continue"]])
def test_a_declared_length_is_refused_before_the_body(server, path, pipelined, lines):
    assert_too_large(ask(server, head(f"Content-Length: {1 << 40}", *lines, path=path), pipelined))


@on_each_route
def test_a_chunked_body_is_refused_before_its_end(server, path, pipelined):
    start = head("Transfer-Encoding: chunked", path=path)
    assert_too_large(ask(server, start + chunk(b" " * 64) * (SMALL_LIMIT // 64 + 1), pipelined))


@on_each_route
@pytest.mark.parametrize("lines", [[], ["Connection: close"]])
def test_a_caller_who_sends_it_all_first_still_reads_the_refusal(server, path, pipelined, lines):
    assert_too_large(ask(server, post(bytes(16 << 20), *lines, path=path), pipelined))


def test_the_connection_outlives_a_refusal(server):
    with Wire(server) as wire:
        wire.send(post(bytes(2 * SMALL_LIMIT)) + post(infer_body()))
        assert_too_large(wire.reply())
        assert wire.reply().data == {"x": [1]}


def test_a_rest_bomb_is_not_inflated(server):
    before, bomb = peak_memory(server), zlib.compress(bytes(BOMB_BYTES), 1)
    assert len(bomb) < SMALL_LIMIT
    assert_too_large(ask(server, post(bomb, "Content-Encoding: deflate")))
    assert peak_memory(server) - before < BOMB_BYTES / 4


@pytest.mark.parametrize("compression", list(grpc.Compression))
@pytest.mark.parametrize("streamed", [False, True])
def test_grpc_has_the_same_limit(server, compression, streamed):
    def send(size):
        request = raw_request("echo", {"x": np.zeros(size, np.uint8)})
        if not streamed:
            return stub.ModelInfer(request, compression=compression)
        (reply,) = stub.ModelStreamInfer(iter([request]), compression=compression)
        return reply.infer_response

    with open_channel(server) as channel:
        stub = GRPCInferenceServiceStub(channel)
        code, details = failure(send, SMALL_LIMIT)
        assert code == "RESOURCE_EXHAUSTED"
        assert str(SMALL_LIMIT) in details
        assert len(send(SMALL_LIMIT - 100).raw_output_contents[0]) == SMALL_LIMIT - 100


def test_a_grpc_bomb_is_not_inflated(server):
    before = peak_memory(server)
    with open_channel(server) as channel:
        call = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        code, _ = failure(call, bytes(BOMB_BYTES), compression=grpc.Compression.Gzip)
    assert code == "RESOURCE_EXHAUSTED"
    assert peak_memory(server) - before < BOMB_BYTES / 4
