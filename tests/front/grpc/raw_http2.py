"""An HTTP/2 client that sends any frame that it is told to, lawful or not."""

import socket
import struct
from collections import namedtuple
from urllib.parse import unquote

import hpack

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, PRIORITY, RST, SETTINGS, PUSH, PING, GOAWAY, WINDOW, CONTINUATION = range(10)
END_STREAM = ACK = 1
END_HEADERS, PADDED = 4, 8
SERVICE = "/inference.GRPCInferenceService/"

Frame = namedtuple("Frame", "kind flags stream payload")
Reply = namedtuple("Reply", "status details body headers")


def frame(kind, flags=0, stream=0, payload=b""):
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def prefixed(message, flag=0):
    message = message if isinstance(message, bytes) else message.SerializeToString()
    return struct.pack(">BI", flag, len(message)) + message


def header_block(method="ServerLive", **changes):
    """With no dynamic table, so that a block means the same on any connection."""
    usual = {":method": "POST", ":scheme": "http", ":path": SERVICE + method, ":authority": "a"}
    fields = usual | {"content-type": "application/grpc", "te": "trailers"} | changes
    return hpack.Encoder().encode([(*each, True) for each in fields.items() if each[1] is not None])


def opening(stream=1, method="ServerLive", flags=0, **changes):
    return frame(HEADERS, END_HEADERS | flags, stream, header_block(method, **changes))


def call(stream=1, method="ServerLive", body=bytes(5), **changes):
    return opening(stream, method, **changes) + frame(DATA, END_STREAM, stream, body)


class Peer:
    def __init__(self, server, window=None):
        self.socket = socket.create_connection(("127.0.0.1", server.grpc_port), 60)
        self._file, self._decoder = self.socket.makefile("rb"), hpack.Decoder()
        settings = b"" if window is None else struct.pack(">HI", 4, window)
        self.send(PREFACE + frame(SETTINGS, payload=settings))
        self.settings = dict(struct.iter_unpack(">HI", self.until(SETTINGS).payload))
        self.send(frame(SETTINGS, ACK))
        assert self.until(SETTINGS).flags == ACK

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._file.close()
        self.socket.close()

    def send(self, *frames):
        self.socket.sendall(b"".join(frames))

    def frames(self):
        """Until the server closes the connection."""
        while head := self._file.read(9):
            kind, flags, stream = struct.unpack(">BBI", head[3:])
            payload = self._file.read(int.from_bytes(head[:3]))
            if kind == HEADERS:
                payload = dict(self._decoder.decode(payload))
            yield Frame(kind, flags, stream, payload)

    def until(self, *kinds):
        return next(each for each in self.frames() if each.kind in kinds)

    def reply(self, stream=1):
        headers, body = {}, b""
        for each in self.frames():
            assert (each.kind, each.stream) != (RST, stream), each
            if (each.kind, each.stream) == (DATA, stream):
                body += each.payload
            elif (each.kind, each.stream) == (HEADERS, stream):
                headers |= each.payload
                if each.flags & END_STREAM:
                    details = unquote(headers.get("grpc-message", ""))
                    return Reply(int(headers["grpc-status"]), details, body, headers)
        raise AssertionError("the connection closed")
