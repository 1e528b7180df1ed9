"""HTTP written by hand, for what no client library will send."""

import json
import socket
from http.client import parse_headers

from harness import Reply, tensor

ECHO = "/v2/models/echo/infer"


def infer_body(value=1, **fields):
    return json.dumps({"inputs": [tensor("x", "INT32", [value])], **fields}).encode()


def head(*lines, path=ECHO, method="POST", version="1.1"):
    return "\r\n".join([f"{method} {path} HTTP/{version}", "Host: test", *lines, "", ""]).encode()


def post(body, *lines, **options):
    return head(f"Content-Length: {len(body)}", *lines, **options) + body


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


class Wire:
    def __init__(self, server):
        self._socket = socket.create_connection(("127.0.0.1", server.http_port), timeout=20)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._file = self._socket.makefile("rb")
        self.send = self._socket.sendall

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._file.close()
        self._socket.close()

    def reply(self):
        line = self._file.readline()
        assert line, "the server closed the connection with no reply"
        headers = {}
        for name, value in parse_headers(self._file).items():
            name = name.lower()
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        body = self._file.read(int(headers.get("content-length", 0)))
        while "transfer-encoding" in headers:
            size = int(self._file.readline(), 16)
            body += self._file.read(size + 2)[:-2]
            if not size:
                break
        return Reply(int(line.split()[1]), headers, body)

    def is_closed(self):
        return self._file.read(1) == b""


def ask(server, request, pipelined=False):
    with Wire(server) as wire:
        if pipelined:
            wire.send(head(path="/v2/health/live", method="GET") + request)
            assert wire.reply().status == 200
        else:
            wire.send(request)
        return wire.reply()
