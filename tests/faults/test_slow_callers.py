"""Callers who stall, and connections that grow old."""

import json
import select
import socket

import grpc
import numpy as np
import psutil
import pytest

from faults.callers import caller_of, infer_path
from faults.memory import MIB
from faults.relay import stalling_relay
from front.grpc import raw_http2
from front.grpc.calls import raw_request
from front.http.raw_http import Wire, ask, head, post
from gates import GATED, rows
from harness import serve, wait_for, write_model

INFER, BODY = infer_path("m"), json.dumps({"inputs": [rows(1)]}).encode()
LARGE = """
class Large(Model):
    def predict(self, inputs, context):
        return {"y": np.zeros(4 << 20, np.int64)}
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("impatient")
    write_model(root / "m", GATED)
    write_model(root / "large", LARGE)
    with serve(root, "--read-timeout-secs=0.5", "--keep-alive-secs=2") as running:
        yield running
        assert "internal error" not in running.log


@pytest.mark.parametrize(
    "sent",
    [b"POST /v2/mod", post(BODY, path=INFER)[:-5], post(BODY, path="/v1/models/m:predict")[:-5]],
    ids=["head", "infer", "another route"],
)
def test_a_stalled_request_gets_408(server, sent):
    with Wire(server) as wire:
        wire.send(sent)
        assert wire.reply().status == 408
        assert wire.is_closed()


def test_a_trickle_gets_408(server):
    with socket.create_connection(("127.0.0.1", server.http_port), 60) as upload:
        upload.sendall(head("Content-Length: 10000", path=INFER))
        for _ in range(1000):
            if select.select([upload], [], [], 0.05)[0]:
                break
            upload.sendall(b" ")
        assert upload.recv(4096).startswith(b"HTTP/1.1 408")


def test_a_slow_model_is_not_taken_for_a_slow_caller(server, tmp_path):
    body = json.dumps({"inputs": [rows(1)], "parameters": {"gate": str(tmp_path / "gate")}})
    with Wire(server) as wire:
        wire.send(post(body.encode(), path=INFER))
        wait_for((tmp_path / "gate.reached").exists)
        assert ask(server, b"POST /v2/mod").status == 408  # So the timeout has passed.
        (tmp_path / "gate").touch()
        assert wire.reply().data["y"] == [2]


def test_a_stalled_grpc_request_times_out(server):
    with stalling_relay(server, MIB // 4) as (address, _, _), caller_of(address) as caller:
        answer = caller.ask("m", np.zeros((1, MIB), np.int64))
    assert answer.status == 504
    assert "did not arrive" in answer.error


def test_a_grpc_reply_that_is_never_read_is_dropped_and_then_its_idle_connection(server):
    with raw_http2.Peer(server) as peer:
        peer.send(raw_http2.call(1, "ModelInfer", raw_http2.prefixed(raw_request("large"))))
        kinds = [each.kind for each in peer.frames()]
    assert kinds.index(raw_http2.RST) < kinds.index(raw_http2.GOAWAY)


@pytest.mark.parametrize("lines", [(), ("Connection: close",)])
def test_a_reply_that_is_never_read_is_dropped(server, lines):
    body = json.dumps({"inputs": [rows(1)], "parameters": {"binary_data_output": True}})
    front = psutil.Process(server.process.pid)
    with socket.create_connection(("127.0.0.1", server.http_port), 60) as caller:
        caller.sendall(post(body.encode(), *lines, path=infer_path("large")))
        assert caller.recv(12) == b"HTTP/1.1 200"
        ours = caller.getsockname()
        wait_for(lambda: ours not in [c.raddr for c in front.net_connections()], "the close", 20)


@pytest.mark.parametrize("engine", ["fast", "aio"])
def test_old_connections_are_retired_and_no_request_fails(tmp_path, engine):
    flags = "--max-connection-age-secs=0.5", f"--grpc-engine={engine}"
    with serve(write_model(tmp_path / "m", GATED), *flags) as server:
        with Wire(server) as wire:

            def is_the_last():
                wire.send(post(BODY, path=INFER))
                reply = wire.reply()
                assert reply.data["y"] == [2]
                return reply.headers.get("connection") == "close"

            wait_for(is_the_last)
            assert wire.is_closed()
        with caller_of(server) as caller:
            states = []
            assert caller.ask("m", [[1]])["y"] == [2]
            caller.channel.subscribe(states.append)
            wait_for(lambda: grpc.ChannelConnectivity.IDLE in states, "the connection's end")
            caller.channel.unsubscribe(states.append)
            assert caller.ask("m", [[1]])["y"] == [2]
