"""Many large requests at once."""

import select
import socket
from contextlib import ExitStack

import numpy as np
import pytest

from faults.callers import caller_of, grpc_answer, infer_path
from faults.memory import MIB, Growth
from faults.relay import stalling_relay
from front.grpc.calls import raw_request
from front.http.raw_http import head
from harness import wait_for

BODY = b'{"inputs": [{"name": "x", "datatype": "INT64", "shape": [1], "data": [5]}]}'


@pytest.mark.parametrize("over", ["rest"])
@pytest.mark.parametrize("path", [infer_path("sums"), "/v1/models/sums:predict"])
def test_rest_uploads_share_bounded_room(server, caller, path):
    growth, part = Growth(server), b" " * (15 * MIB)
    with ExitStack() as stack:
        uploads = []
        for _ in range(24):
            upload = socket.create_connection(("127.0.0.1", server.http_port), 60)
            uploads.append(stack.enter_context(upload))
            upload.sendall(head(f"Content-Length: {16 * MIB}", path=path) + part)
        wait_for(lambda: len(select.select(uploads, [], [], 0)[0]) >= 20, "the refusals")
        for refused in select.select(uploads, [], [], 0)[0]:
            reply = refused.recv(4096)
            assert reply.startswith(b"HTTP/1.1 503")
            assert b"retry-after" in reply
        assert caller.ask("sums", [1, 2])["y"] == [3]
    assert growth.peak < 150 * MIB
    large = BODY.ljust(60 * MIB)
    wait_for(lambda: server.request("POST", infer_path("sums"), large).status == 200, "the room")


@pytest.mark.parametrize("over", ["fast"])
def test_grpc_uploads_share_bounded_room(server, caller):
    """Together they would hold 900 MiB."""
    growth, x = Growth(server), np.ones(32 * MIB // 8, np.int64)
    request = raw_request("sums", {"x": x}).SerializeToString()
    with ExitStack() as stack:
        uploads = []
        for _ in range(30):
            address, stalled, resume = stack.enter_context(stalling_relay(server, 30 * MIB))
            channel = stack.enter_context(caller_of(address)).channel
            call = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer").future(request)
            wait_for(lambda call=call, stalled=stalled: call.done() or stalled.is_set())
            uploads.append((call, resume))
        assert caller.ask("sums", [1, 2])["y"] == [3]
        assert growth.peak < 400 * MIB
        assert {grpc_answer(call.result).status for call, _ in uploads if call.done()} == {503}
        oldest, resume = uploads[0]
        resume.set()
        assert oldest.result(60)
    assert caller.ask("sums", x)["y"] == [len(x)]
