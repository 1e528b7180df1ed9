"""The fast engine, frame by frame. Numbers in names are sections of RFC 9113."""

import gzip
import random
import socket
import struct
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from tritonclient.grpc.service_pb2 import ModelInferResponse, ModelStreamInferResponse

from front.grpc.calls import raw_request
from front.grpc.raw_http2 import (
    ACK,
    CONTINUATION,
    DATA,
    END_HEADERS,
    END_STREAM,
    GOAWAY,
    HEADERS,
    PADDED,
    PING,
    PRIORITY,
    PUSH,
    RST,
    SETTINGS,
    WINDOW,
    Peer,
    call,
    frame,
    header_block,
    opening,
    prefixed,
)
from harness import Client, serve, wait_for
from kserve_v2.front.grpc.connection import MAX_CALLS_A_CONNECTION
from protocol.wire_models import write_grpc_models

PROTOCOL, FLOW_CONTROL, FRAME_SIZE, CANCEL, COMPRESSION = 1, 3, 6, 8, 9
INVALID_ARGUMENT, DEADLINE_EXCEEDED, EXHAUSTED, UNIMPLEMENTED, INTERNAL = 3, 4, 8, 12, 13
LIVE = prefixed(b"\x08\x01")
BLOCK = header_block()


@pytest.fixture(scope="session")
def engine():
    return "--grpc-engine=fast"


@pytest.fixture(scope="module")
def server(tmp_path_factory, engine):
    root = write_grpc_models(tmp_path_factory.mktemp("http2"))
    flags = "--model-control-mode=explicit", "--load-model=echo", "--load-model=gate"
    with serve(root, engine, *flags, f"--max-request-bytes={4 << 20}") as running:
        yield running
        assert "internal error" not in running.log and "Traceback" not in running.log


@pytest.fixture
def peer(server):
    with Peer(server) as opened:
        yield opened


def word(number):
    return number.to_bytes(4)


def setting(name, value):
    return frame(SETTINGS, payload=struct.pack(">HI", name, value))


VIOLATIONS = {
    "4.2 a frame past the size limit": (opening() + frame(DATA, 0, 1, bytes(65537)), FRAME_SIZE),
    "4.3 a broken header block": (frame(HEADERS, END_HEADERS, 1, b"\x80"), COMPRESSION),
    "5.1 data on an idle stream": (frame(DATA, 0, 1, b"a"), PROTOCOL),
    "5.1 a reset of an idle stream": (frame(RST, 0, 1, word(CANCEL)), PROTOCOL),
    "5.1.1 an even stream": (opening(2), PROTOCOL),
    "6.1 data on stream 0": (frame(DATA, 0, 0, b"a"), PROTOCOL),
    "6.1 too much padding": (opening() + frame(DATA, PADDED, 1, b"\x06a"), PROTOCOL),
    "6.2 headers on stream 0": (opening(0), PROTOCOL),
    "6.4 a short reset": (opening() + frame(RST, 0, 1, b"abc"), FRAME_SIZE),
    "6.5 settings on a stream": (frame(SETTINGS, 0, 1), PROTOCOL),
    "6.5.2 a window past 2**31": (setting(4, 1 << 31), FLOW_CONTROL),
    "6.5.2 a tiny frame size": (setting(5, 100), PROTOCOL),
    "6.7 a short ping": (frame(PING, payload=b"abc"), FRAME_SIZE),
    "6.9 a window update of 0": (frame(WINDOW, payload=word(0)), PROTOCOL),
    "6.9.1 a window that overflows": (frame(WINDOW, payload=word((1 << 31) - 1)), FLOW_CONTROL),
    "6.10 a ping inside headers": (frame(HEADERS, 0, 1, BLOCK) + frame(PING, 0, 0, bytes(8)), 1),
    "8.1.1 a false content-length": (call(**{"content-length": "9"}), PROTOCOL),
    "8.2.1 a capital in a name": (call(Tenant="a"), PROTOCOL),
    "8.2.2 a connection header": (call(connection="close"), PROTOCOL),
    "8.3.1 no path": (call(**{":path": None}), PROTOCOL),
    "8.4 a push": (opening() + frame(PUSH, END_HEADERS, 1, word(2) + BLOCK), PROTOCOL),
}


@pytest.mark.parametrize(("sent", "code"), VIOLATIONS.values(), ids=VIOLATIONS)
def test_a_violation_gets_its_error_code(peer, sent, code):
    peer.send(sent)
    error = peer.until(GOAWAY, RST)
    assert error.payload[4 if error.kind == GOAWAY else 0 :][:4] == word(code)


LAWFUL = {
    "4.1 an unknown frame": frame(0x42, 0xFF, 0, b"abc") + call(),
    "6.1 padding": opening() + frame(DATA, PADDED | END_STREAM, 1, b"\x03" + bytes(8)),
    "6.1 an empty last frame": opening() + frame(DATA, 0, 1, bytes(5)) + frame(DATA, END_STREAM, 1),
    "6.3 a priority": frame(PRIORITY, 0, 1, bytes(5)) + call(),
    "6.5.2 an unknown setting": setting(0xFF, 1) + call(),
    "6.10 headers in pieces": frame(HEADERS, 0, 1, BLOCK[:3])
    + frame(CONTINUATION, END_HEADERS, 1, BLOCK[3:])
    + frame(DATA, END_STREAM, 1, bytes(5)),
    "8.1 trailers": opening()
    + frame(DATA, 0, 1, bytes(5))
    + frame(HEADERS, END_HEADERS | END_STREAM, 1, b"\0\1a\1b"),
    "a subtype": call(**{"content-type": "application/grpc+proto"}),
    "a far deadline": call(**{"grpc-timeout": "99999999H"}),
    "a coding that is not used": call(**{"grpc-encoding": "snappy"}),
    "deflate": call(body=prefixed(zlib.compress(b""), 1), **{"grpc-encoding": "deflate"}),
}


@pytest.mark.parametrize("sent", LAWFUL.values(), ids=LAWFUL)
def test_a_lawful_oddity_is_answered(peer, sent):
    peer.send(sent)
    assert peer.reply()[:3] == (0, "", LIVE)


def test_a_never_indexed_header_is_ordinary_metadata(peer):
    request = raw_request("echo", {"x": np.arange(3, dtype="f4")})
    peer.send(call(method="ModelInfer", body=prefixed(request), tenant="a"))
    reply = peer.reply()
    assert reply.status == 0
    outputs = ModelInferResponse.FromString(reply.body[5:]).raw_output_contents
    assert outputs == request.raw_input_contents


BOMB = prefixed(gzip.compress(bytes(5 << 20)), 1)
REFUSALS = {
    "no message": (b"", {}, UNIMPLEMENTED, "exactly one"),
    "two messages": (bytes(10), {}, UNIMPLEMENTED, "exactly one"),
    "half a prefix": (bytes(3), {}, INTERNAL, "middle of a message"),
    "half a message": (prefixed(b"abc")[:-1], {}, INTERNAL, "middle of a message"),
    "a bad flag": (prefixed(b"", 2), {}, INTERNAL, "0 or 1, got 2"),
    "a huge length": (b"\0\xff\xff\xff\xff", {}, EXHAUSTED, "--max-request-bytes"),
    "no coding": (prefixed(b"a", 1), {}, INTERNAL, "names no coding"),
    "snappy": (prefixed(b"a", 1), {"grpc-encoding": "snappy"}, UNIMPLEMENTED, '"snappy"'),
    "bad gzip": (prefixed(b"abc", 1), {"grpc-encoding": "gzip"}, INVALID_ARGUMENT, "gzip"),
    "a bomb": (BOMB, {"grpc-encoding": "gzip"}, EXHAUSTED, "--max-request-bytes"),
    "a bad timeout": (bytes(5), {"grpc-timeout": "soon"}, INTERNAL, '"soon"'),
    "JSON": (b"{}", {"content-type": "application/json"}, INVALID_ARGUMENT, "HTTP port"),
    "GET": (b"", {":method": "GET"}, INVALID_ARGUMENT, "HTTP port"),
}


@pytest.mark.parametrize(("body", "headers", "code", "fault"), REFUSALS.values(), ids=REFUSALS)
def test_a_bad_call_is_refused_and_its_connection_serves_on(peer, body, headers, code, fault):
    peer.send(call(1, "ModelInfer", body, **headers))
    reply = peer.reply()
    assert (reply.status, reply.body) == (code, b"") and fault in reply.details
    assert (reply.headers[":status"] == "200") == (fault != "HTTP port")
    peer.send(call(3))
    reply = peer.reply(3)
    assert (reply.body, reply.headers["grpc-accept-encoding"]) == (LIVE, "identity,deflate,gzip")


@pytest.mark.parametrize("seed", range(5))
def test_calls_in_random_frames_get_their_own_answers(peer, seed):
    chance, bodies, frames = random.Random(seed), {}, []
    arrays = {n: np.frombuffer(chance.randbytes(n * 99), np.uint8) for n in range(1, 30, 2)}
    for n, array in arrays.items():
        peer.send(opening(n, "ModelInfer"))
        bodies[n] = prefixed(raw_request("echo", {"x": array}))
    while bodies:
        n, size = chance.choice(list(bodies)), chance.choice([0, 1, 4, 300, 2000])
        piece, bodies[n] = bodies[n][:size], bodies[n][size:]
        frames.append(frame(DATA, 0 if bodies[n] else END_STREAM, n, piece))
        if not bodies[n]:
            del bodies[n]
    peer.send(*frames)
    for _ in arrays:
        reply = peer.until(DATA)
        (raw,) = ModelInferResponse.FromString(reply.payload[5:]).raw_output_contents
        assert raw == arrays[reply.stream].tobytes()


@pytest.mark.parametrize("seed", range(3))
def test_damaged_frames_hurt_no_other_connection(server, peer, seed):
    chance, message = random.Random(seed), prefixed(raw_request("echo", {"x": np.arange(3)}))
    sound = call(1, "ModelInfer", message) + call(3, "ModelStreamInfer", message * 2)
    sound += frame(RST, 0, 1, word(CANCEL)) + frame(GOAWAY, payload=bytes(8))
    for _ in range(50):
        damaged = bytearray(sound)
        for _ in range(chance.randrange(3)):
            damaged[chance.randrange(len(sound))] = chance.choice([0, 1, 3, chance.randrange(256)])
        with Peer(server) as other:
            other.send(damaged)
    peer.send(call())
    assert peer.reply().body == LIVE
    assert "Traceback" not in server.log


def test_a_reply_keeps_to_the_readers_window(server):
    with Peer(server, window=3) as peer:
        peer.send(call())
        assert peer.until(DATA).payload == LIVE[:3]
        peer.send(frame(WINDOW, 0, 1, word(100)))
        assert peer.reply()[:3] == (0, "", LIVE[3:])


def test_a_stream_reads_messages_that_share_a_frame(peer):
    messages = b"".join(prefixed(raw_request("echo", id=id)) for id in "abc")
    peer.send(call(1, "ModelStreamInfer", messages))
    body, ids = peer.reply().body, ""
    while body:
        end = 5 + int.from_bytes(body[:5])
        ids += ModelStreamInferResponse.FromString(body[5:end]).infer_response.id
        body = body[end:]
    assert ids == "abc"


@pytest.mark.parametrize("method", ["ModelInfer", "ModelStreamInfer"])
def test_the_server_itself_enforces_a_deadline(peer, tmp_path, method):
    body = prefixed(raw_request("gate", folder=str(tmp_path)))
    peer.send(call(1, method, body, **{"grpc-timeout": "200m"}))
    assert peer.reply().status == DEADLINE_EXCEEDED
    wait_for(lambda: (tmp_path / "started").exists() == (tmp_path / "ended").exists())


def test_a_status_is_percent_encoded(peer):
    peer.send(call(1, "ModelInfer", prefixed(raw_request("é%"))))
    assert '"%C3%A9%25"' in peer.reply().headers["grpc-message"]


def test_every_ping_is_answered(peer):
    for number in range(50):
        peer.send(frame(PING, payload=number.to_bytes(8)))
        assert peer.until(PING, GOAWAY) == (PING, ACK, 0, number.to_bytes(8))


FLOODS = {
    "resets": lambda n: opening(n) + frame(RST, 0, n, word(CANCEL)),
    "header fragments": lambda n: frame(HEADERS if n == 1 else CONTINUATION, 0, 1),
    "calls": opening,
}


@pytest.mark.parametrize("piece", FLOODS.values(), ids=FLOODS)
def test_a_flood_ends_its_connection(peer, piece):
    assert peer.settings[3] == MAX_CALLS_A_CONNECTION
    peer.send(*map(piece, range(1, 4000, 2)))
    with suppress(ConnectionResetError):
        assert {each.kind for each in peer.frames()} <= {GOAWAY, RST, WINDOW}


def test_an_http_1_client_is_told_where_to_go(server):
    reply = Client(server.grpc_port, 0).get("/v2/health/ready")
    assert reply.status == 400 and "HTTP port" in reply.error


def test_the_front_process_never_imports_grpcio(server, peer):
    path = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
    peer.send(call(body=prefixed(b"\x3a\x00"), **{":path": path}))
    assert b"GRPCInferenceService" in peer.reply().body
    mapped = Path(f"/proc/{server.process.pid}/maps").read_text()
    assert "ngh2" in mapped and "cygrpc" not in mapped


def test_a_call_that_crosses_the_notice_of_shutdown_is_answered(tmp_path):
    root = write_grpc_models(tmp_path)
    with serve(root / "echo") as server, Peer(server) as peer:
        peer.send(opening(1))
        peer.send(frame(PING, payload=bytes(8)))
        peer.until(PING)
        server.process.terminate()
        assert peer.until(GOAWAY).payload == word((1 << 31) - 1) + word(0)
        ping = peer.until(PING)
        peer.send(call(3), frame(PING, ACK, 0, ping.payload), frame(DATA, END_STREAM, 1, bytes(5)))
        rest = list(peer.frames())
        (last,) = {int.from_bytes(each.payload[:4]) for each in rest if each.kind == GOAWAY}
        # A client knows that a call past the last one has not run, and may send it elsewhere.
        answered = {each.stream for each in rest if (each.kind, each.payload) == (DATA, LIVE)}
        assert answered == {1, last}
        peer.socket.shutdown(socket.SHUT_WR)
        assert server.process.wait(60) == 0
