"""Replies that are too long to encode at once, or that nobody reads."""

import json
import socket
from contextlib import ExitStack

import psutil
import pytest

from faults.callers import infer_path
from faults.memory import MIB, Growth
from front.http.raw_http import Wire, post
from harness import serve, tensor, wait_for, write_model

FILLS = """
class Fills(Model):
    inputs = [TensorSpec("size", "INT64", [-1])]
    outputs = [TensorSpec("y", "FP32", [-1, -1])]

    def predict(self, inputs, context):
        return {"y": np.full(inputs["size"], -1.2345679e-10, np.float32)}
"""
BODIES = {
    infer_path("fills"): lambda size: {"inputs": [tensor("size", "INT64", size)]},
    "/v1/models/fills:predict": lambda size: {"instances": size},
    "/predictions/fills": lambda size: {"size": size},
    "/v2/models/fills/generate": lambda size: {"size": size},
    "/v2/models/fills/generate_stream": lambda size: {"size": size},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(write_model(tmp_path_factory.mktemp("large") / "fills", FILLS)) as running:
        yield running
        assert "internal error" not in running.log


def request(path, size, *lines, **options):
    return post(json.dumps(BODIES[path](size)).encode(), *lines, path=path, **options)


def connect(server):
    return socket.create_connection(("127.0.0.1", server.http_port), 60)


@pytest.mark.parametrize("path", BODIES)
def test_a_long_reply_is_encoded_no_faster_than_it_is_read(server, path):
    """The tensor has 64 MiB, and its JSON would have 240."""
    growth = Growth(server)
    with connect(server) as caller:
        caller.sendall(request(path, [2, 8 * MIB]))
        assert caller.recv(12) == b"HTTP/1.1 200"
        assert server.get("/v2/health/live").status == 200
    assert growth.peak < 170 * MIB


@pytest.mark.parametrize("path", BODIES)
def test_a_long_reply_arrives_whole_and_the_connection_goes_on(server, path):
    with Wire(server) as wire:
        wire.send(request(path, [3, 100_000]) + request(path, [1, 2]))
        long, short = wire.reply(), wire.reply()
    assert json.loads(long.body.removeprefix(b"data: "))
    assert [each.body.count(b"-1.2345679e-10") for each in (long, short)] == [300_000, 2]


def test_http_1_0_gets_a_long_reply_without_chunks(server):
    with connect(server) as caller, caller.makefile("rb") as reply:
        caller.sendall(request("/predictions/fills", [3, 100_000], version="1.0"))
        body = reply.read().partition(b"\r\n\r\n")[2]
    assert list(map(len, json.loads(body)["y"])) == [100_000] * 3


def test_readers_who_stall_are_dropped_and_one_who_reads_is_not(server):
    """Together they would hold 1.25 GiB."""
    body = BODIES[infer_path("fills")]([1, 8 * MIB]) | {"parameters": {"binary_data_output": True}}
    growth, front = Growth(server), psutil.Process(server.process.pid)
    with ExitStack() as stack:
        for _ in range(5):
            for _ in range(8):
                caller = stack.enter_context(connect(server))
                caller.sendall(post(json.dumps(body).encode(), path=infer_path("fills")))
                assert caller.recv(12) == b"HTTP/1.1 200"
            wait_for(lambda: sum(bool(c.raddr) for c in front.net_connections()) <= 8, "the drops")
        assert len(server.request("POST", infer_path("fills"), body).body) > 32 * MIB
    assert growth.peak < 700 * MIB
