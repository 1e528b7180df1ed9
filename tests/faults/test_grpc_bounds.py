"""gRPC callers who send too fast, read too slowly, or do nothing."""

import socket
from contextlib import ExitStack
from functools import cache

import numpy as np
import pytest

from faults.callers import depth
from faults.memory import MIB, Growth
from front.grpc.calls import open_stream, raw_request
from front.grpc.raw_http2 import (
    DATA,
    HEADERS,
    RST,
    WINDOW,
    Peer,
    call,
    frame,
    opening,
    prefixed,
)
from gates import GATED
from harness import serve, wait_for, write_model

# It takes its time, so that memory is bounded by what is dropped, and not by who is quicker.
LARGE = """
import time

class Large(Model):
    def predict(self, inputs, context):
        time.sleep(0.03)
        return {"y": np.zeros(1 << 20, np.int64)}
"""
SLOW = GATED.replace('{"y": x,', '{"y": x[:, :1],')
ENHANCE_YOUR_CALM = (11).to_bytes(4)
both_engines = pytest.mark.parametrize("over", ["fast", "aio"])
fast_engine = pytest.mark.parametrize("over", ["fast"])


@pytest.fixture(scope="module")
def server_for(tmp_path_factory):
    root = tmp_path_factory.mktemp("grpc_bounds")
    write_model(root / "slow", SLOW, "queue_timeout_ms = 0")
    write_model(root / "large", LARGE, "queue_timeout_ms = 0")
    with ExitStack() as stack:

        @cache
        def start(engine):
            flags = f"--grpc-engine={engine}", "--read-timeout-secs=2"
            server = stack.enter_context(serve(root, *flags, f"--max-upload-bytes={64 << 20}"))
            stack.callback(check_log, server)
            return server

        yield start


def check_log(server):
    assert "internal error" not in server.log and "Traceback" not in server.log


def ended(server):
    outcomes = "success", "cancelled"
    name = "kserve_v2_requests_total"
    return sum(server.metric(name, model="large", outcome=each) for each in outcomes)


@both_engines
def test_a_stream_that_outruns_its_model_is_held_back(server, caller, tmp_path, over):
    """Together they would hold 360 MiB."""
    growth, gate = Growth(server), tmp_path / "gate"
    request = raw_request("slow", {"x": np.ones((1, 12 * MIB // 8), np.int64)}, gate=str(gate))
    with open_stream(caller.stub) as (send, replies):
        for _ in range(30):
            send(request)
        wait_for(lambda: (tmp_path / "gate.reached").exists() and depth(server, "slow") >= 1)
        for _ in range(10):  # Meanwhile its connection serves others.
            assert len(caller.stub.ModelInfer(raw_request("large")).raw_output_contents) == 1
        assert depth(server, "slow") <= 5
        gate.touch()
        assert [next(replies).error_message for _ in range(30)] == [""] * 30
    if over == "fast":  # grpcio widens its own window as far as its timings suggest.
        assert growth.peak < 280 * MIB


@pytest.mark.parametrize(
    ("over", "method"),
    [("fast", "ModelInfer"), ("fast", "ModelStreamInfer"), ("aio", "ModelStreamInfer")],
)
def test_replies_that_are_never_read_are_dropped(server, caller, over, method):
    """Together they would hold 720 MiB."""
    growth, before, body = Growth(server), ended(server), prefixed(raw_request("large"))
    with Peer(server) as peer:
        if method == "ModelInfer":
            peer.send(*(call(n, method, body) for n in range(1, 180, 2)))
        else:
            peer.send(call(1, method, body * 90))
        wait_for(lambda: ended(server) == before + 90)
        assert growth.peak < 450 * MIB
        if over == "fast":
            assert peer.until(RST).payload == ENHANCE_YOUR_CALM
    assert len(caller.stub.ModelInfer(raw_request("large")).raw_output_contents[0]) == 8 * MIB


@fast_engine
def test_a_socket_that_is_never_read_is_dropped(server):
    """Its windows are open, so it is the socket that fills."""
    growth, before, body = Growth(server), ended(server), prefixed(raw_request("large"))
    with Peer(server, window=1 << 30) as peer:
        peer.send(frame(WINDOW, payload=(1 << 30).to_bytes(4)))
        peer.send(*(call(n, "ModelInfer", body) for n in range(1, 180, 2)))
        wait_for(lambda: ended(server) == before + 90)
        assert growth.peak < 450 * MIB


@fast_engine
def test_the_messages_of_streams_share_the_room_for_uploads(server, caller):
    """Together they would hold 300 MiB."""
    growth, streams = Growth(server), range(1, 400, 2)
    with Peer(server) as peer:
        for n in streams:
            peer.send(opening(n, "ModelStreamInfer"), frame(DATA, 0, n, b"\0\1\0\0\0"))
            peer.send(frame(DATA, 0, n, bytes(1 << 16)) * 24)
        statuses = [peer.until(HEADERS).payload["grpc-status"] for _ in streams]
    assert set(statuses) == {"14", "4"}  # Those that found room have stalled, and timed out.
    assert growth.peak < 120 * MIB
    assert caller.ask("slow", np.ones((1, 60 * MIB // 8), np.int64))["y"] == [2]


@both_engines
def test_a_connection_that_sends_nothing_is_closed_but_an_idle_stream_is_not(server, caller):
    request = raw_request("slow", {"x": np.ones((1, 1), np.int64)})
    with open_stream(caller.stub) as (send, replies):
        send(request)
        assert not next(replies).error_message
        with socket.create_connection(("127.0.0.1", server.grpc_port), 15) as silent:
            while silent.recv(4096):
                pass
        send(request)
        assert not next(replies).error_message
