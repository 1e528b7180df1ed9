"""The fast door for `infer`: uvicorn's own HTTP protocol, less the ASGI task.

Every other request, and an `infer` that is pipelined behind another, goes to the FastAPI app.
This is the only module that knows the inside of uvicorn.
"""

import re
from functools import lru_cache
from typing import Any, ClassVar
from urllib.parse import unquote

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from kserve_v2.protocol.errors import InvalidRequest
from kserve_v2.rest.exchange import Exchange, error_reply
from kserve_v2.service import Service

_INFER = re.compile(rb"/v2/models/([^/?#]+)(?:/versions/([^/?#]+))?/infer(?:\?([^#]*))?")
_JOIN_BELOW = 1 << 16


@lru_cache(1024)
def _route(url: bytes) -> tuple[str, str, bytes] | None:
    match = _INFER.fullmatch(url)
    return match and (unquote(match[1]), unquote(match[2] or b""), match[3] or b"")


class _DirectCycle:
    """Stands in for uvicorn's record of a request, so that its draining and pipelining work."""

    response_started = response_complete = disconnected = False

    def __init__(self, keep_alive: bool) -> None:
        self.keep_alive = keep_alive

    @property
    def message_event(self) -> "_DirectCycle":
        return self

    def set(self) -> None:
        pass


class Connection(HttpToolsProtocol):
    service: ClassVar[Service]

    _exchange: Exchange | None = None  # the last direct one, which may still be running
    _reading: Exchange | None = None  # the direct one whose body is arriving
    _declined_upgrade = False

    @classmethod
    def serving(cls, service: Service) -> "type[Connection]":
        return type(cls.__name__, (cls,), {"service": service})

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        while True:
            try:
                self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                if self._declined_upgrade:
                    data = self._without_upgrade() + data[upgrade.args[0] :]
                    continue
                self.transport.close()  # CONNECT
            except httptools.HttpParserError as error:
                self._refuse(f"the request is not valid HTTP: {error}")
            return

    def on_headers_complete(self) -> None:
        parser, previous = self.parser, self.cycle
        method = parser.get_method()
        if parser.should_upgrade() and method != b"CONNECT":
            self._declined_upgrade = True
            return
        route = _route(self.url) if method == b"POST" and len(self.url) < 2048 else None
        idle = previous is None or (previous.response_complete and not self.pipeline)
        if route is None or not idle or self.flow.write_paused:
            super().on_headers_complete()
            return
        cycle: Any = _DirectCycle(parser.should_keep_alive() and parser.get_http_version() == "1.1")
        self.cycle = self._direct_cycle = cycle
        name, version, query = route
        exchange = Exchange(self.service, name, version, self.headers, query, self._write)
        self._exchange = self._reading = exchange
        exchange.check_length()
        if self.expect_100_continue and not exchange.over:
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, body: bytes) -> None:
        if self._reading:
            self._reading.feed(body)
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if exchange := self._reading:
            self._reading = None
            if exchange.over and not self._direct_cycle.keep_alive:
                self.transport.close()
            exchange.start()
        elif not self._declined_upgrade:
            super().on_message_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._exchange:
            self._exchange.cancel()
        super().connection_lost(exc)

    def _write(self, status: int, lines: bytes, body: list[bytes]) -> None:
        cycle, transport = self._direct_cycle, self.transport
        cycle.response_started = cycle.response_complete = True
        if transport.is_closing():
            return
        if self._reading and self.expect_100_continue:
            cycle.keep_alive = False  # Its body may never come.
        if not cycle.keep_alive:
            lines += b"connection: close\r\n"
        size = sum(map(len, body))
        head = b"%b%bcontent-length: %d\r\n\r\n" % (STATUS_LINE[status], lines, size)
        if size < _JOIN_BELOW:
            transport.write(b"".join([head, *body]))
        else:
            transport.writelines([head, *body])
        # Closing on a caller who is still sending would lose this reply.
        if not cycle.keep_alive and not self._reading:
            transport.close()
        self.on_response_complete()  # type: ignore[no-untyped-call, unused-ignore]

    def _refuse(self, message: str) -> None:
        if self._reading or self.cycle is None or self.cycle.response_complete:
            already_answered = self._reading and self._reading.over
            self._reading, self._direct_cycle = None, _DirectCycle(keep_alive=False)
            if not already_answered:
                self._write(*error_reply(InvalidRequest(message)))
        self.transport.close()

    def _without_upgrade(self) -> bytes:
        """The request's head again, for a fresh parser.

        Java's client offers HTTP/2 with each request, and httptools would drop its body.
        """
        self._declined_upgrade = False
        parser = self.parser
        version = parser.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (parser.get_method(), self.url, version)]
        lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        return b"\r\n".join([*lines, b"", b""])
