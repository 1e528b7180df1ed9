"""The direct route for `infer`: uvicorn's own HTTP protocol, less the ASGI task.

Every other request, and an `infer` that is pipelined behind another, goes to the FastAPI app.
Only this module and `uvicorn_parts` know the inside of uvicorn's protocol.
"""

import asyncio
import math
import re
from collections import deque
from functools import lru_cache
from typing import Any, ClassVar
from urllib.parse import unquote

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from kserve_v2.engine.access import KeyNeeded
from kserve_v2.engine.service import SPELLING, Service
from kserve_v2.front.http.exchange import Exchange, error_reply
from kserve_v2.front.http.uvicorn_parts import BoundedFlow, DirectCycle, ReplyTransport
from kserve_v2.protocol.errors import InvalidRequest, ServingError

MAX_HEAD_BYTES = 1 << 16
_INFER = re.compile(rb"/v2/models/([^/?#]+)(?:/versions/([^/?#]+))?/infer(?:\?([^#]*))?")
_ROUTES = ("/v2/models/{name}/infer", "/v2/models/{name}/versions/{version}/infer")
_JOIN_BELOW = 1 << 16
_HEAD = b"%b%bcontent-length: %d\r\n\r\n"
MIN_BYTES_A_SECOND = 256
_CLOSE = b"connection: close\r\n"


@lru_cache(1024)
def _route(url: bytes) -> tuple[str, str, bytes] | None:
    match = _INFER.fullmatch(url)
    return match and (unquote(match[1]), unquote(match[2] or b""), match[3] or b"")


class Connection(HttpToolsProtocol):
    service: ClassVar[Service]
    _has_conditions: ClassVar[bool]

    _exchange: Exchange | None = None  # the last direct one, which may still be running
    _reading: Exchange | None = None  # the direct one whose body is arriving
    _in_body = False
    _head_bytes = 0  # received since the last piece of a body, or end of a request
    _received = 0  # since the last look at the clock
    _requests = 0  # begun and ended: it is odd while one is arriving
    _slow_since: tuple[int, float] | None = None
    _unsent = 0  # of the replies, at the last look
    _declined_upgrade = False
    _discarding = False
    _counted: tuple[float, str] | None = None  # when the direct one began, and its route

    @classmethod
    def serving(cls, service: Service) -> "type[Connection]":
        options = service.options
        has_conditions = (
            service.access or options.cors is not None or options.max_connection_age_secs
        )
        members = {"service": service, "_has_conditions": bool(has_conditions)}
        if service.options.http_header_pattern:
            members["on_header"] = cls._on_header_keeping_case
        return type(cls.__name__, (cls,), members)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = BoundedFlow(transport, self.pipeline)
        self._earlier: deque[Any] = deque()  # uvicorn minds only the last of pipelined requests
        self._made = self._last_active = self.loop.time()
        self._close_if_idle()

    def data_received(self, data: bytes) -> None:
        if self._discarding:
            return
        self._head_bytes += len(data)
        self._received += len(data)
        while True:
            try:
                self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                data = self._without_upgrade() + data[upgrade.args[0] :]
                continue
            except httptools.HttpParserError as error:
                # What a callback raised is the context of an error that says nothing itself.
                fault = str(error.__context__ or error)[:200]
                self._refuse(InvalidRequest(f"the request is not valid HTTP/1.1: {fault}"))
            break
        if self._head_bytes > MAX_HEAD_BYTES:
            message = f"the URL and headers are larger than {MAX_HEAD_BYTES} bytes; send less"
            self._refuse(InvalidRequest(message, 431))
        self._last_active = self.loop.time()

    def on_message_begin(self) -> None:
        self.url, self.headers, self.expect_100_continue = b"", [], False
        self._requests |= 1

    def _on_header_keeping_case(self, name: bytes, value: bytes) -> None:
        super().on_header(name, value)
        self.headers.append((SPELLING, name))

    def on_headers_complete(self) -> None:
        parser, previous = self.parser, self.cycle
        method = parser.get_method()
        if self._discarding:
            raise ConnectionAbortedError  # It stops the parser: the last reply has been sent.
        if parser.should_upgrade():
            if method == b"CONNECT":
                raise ValueError("this server is not a proxy")
            self._declined_upgrade = True
            return
        route = _route(self.url) if method == b"POST" and len(self.url) < 2048 else None
        is_last = self.service.stopping
        if is_last or self._has_conditions:
            age = self.service.options.max_connection_age_secs or math.inf
            is_last = is_last or self.loop.time() - self._made > age
            route = route if route and self._may_go_direct() else None
        if route is None or (previous and not previous.response_complete) or self.flow.write_paused:
            self.headers += [(b"connection", b"close")] * is_last
            self._hand_to_the_app()
            self.cycle.keep_alive &= not is_last
            return
        cycle: Any = DirectCycle(
            not is_last and parser.should_keep_alive() and parser.get_http_version() == "1.1"
        )
        self.cycle = self._direct_cycle = cycle
        name, version, query = route
        if route_metrics := self.service.route_metrics:
            self._counted = route_metrics.http_began("POST"), _ROUTES[bool(version)]
        exchange = Exchange(self.service, name, version, self.headers, query, self._write)
        self._exchange = self._reading = exchange
        self._in_body, self.headers = True, []  # Trailers must not pass for headers.
        exchange.check_length()
        if self.expect_100_continue and not exchange.over:
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if self._reading:
            self._reading.feed(body)
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes, self._in_body = 0, False
        self._requests += 1
        if exchange := self._reading:
            self._reading = None
            exchange.start()
        elif not self._declined_upgrade:
            super().on_message_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._exchange:
            self._exchange.cancel()
            self._count(499)
        for cycle in self._earlier:
            _disconnect(cycle)
        self._idle_timer.cancel()
        super().connection_lost(exc)

    def on_response_complete(self) -> None:
        self._last_active = self.loop.time()
        if self.pipeline:
            super().on_response_complete()  # type: ignore[no-untyped-call, unused-ignore]
        elif self.flow.read_paused and not self.transport.is_closing():
            self.flow.resume_reading()

    def _may_go_direct(self) -> bool:
        """The app's middleware deals with CORS, and with those who are turned away."""
        service = self.service
        if service.access:
            try:
                service.access.check(self.headers, KeyNeeded.API_KEY)
            except ServingError:
                return False
        has_cors = service.options.cors is not None
        return not service.refusing and not (has_cors and b"origin" in dict(self.headers))

    def _hand_to_the_app(self) -> None:
        previous, earlier = self.cycle, self._earlier
        while earlier and earlier[0].response_complete:
            earlier.popleft()
        head = self.url, self.headers, self.expect_100_continue
        super().on_message_begin()  # It makes the ASGI scope, which the direct route does without.
        self.url, self.headers[:], self.expect_100_continue = head
        super().on_headers_complete()
        self._in_body, self.headers = True, []
        self.cycle.transport = ReplyTransport(self.transport, self._close)  # type: ignore[assignment]
        if previous and not previous.response_complete:
            earlier.append(previous)
            self.flow.resume_reading()  # or we would not see the caller leave

    def _write(self, status: int, lines: bytes, body: list[bytes]) -> None:
        cycle, transport = self._direct_cycle, self.transport
        cycle.response_started = cycle.response_complete = True
        if self._counted:
            self._count(status)
        if transport.is_closing():
            return
        if self._reading and self.expect_100_continue:
            cycle.keep_alive = False  # Its body may never come.
        if not cycle.keep_alive:
            lines += _CLOSE
        size = sum(map(len, body))
        head = _HEAD % (STATUS_LINE[status], lines, size)
        if size < _JOIN_BELOW:
            transport.write(b"".join([head, *body]))
        else:
            transport.writelines([head, *body])
        if not cycle.keep_alive:
            self._close()
        self.on_response_complete()

    def _count(self, status: int) -> None:
        if self._counted and self.service.route_metrics:
            (began, route), self._counted = self._counted, None
            self.service.route_metrics.http_ended(began, "POST", route, status)

    def _refuse(self, error: ServingError) -> None:
        """Nothing more can be parsed. Whole requests before the fault still get their answers."""
        if self._discarding or self.transport.is_closing():
            return
        self._discarding = True
        broken = self.cycle if self._in_body else None
        for cycle in (self.cycle, *reversed(self._earlier)):
            if cycle and cycle is not broken and not cycle.response_complete:
                cycle.keep_alive = False
                return
        if not (broken and broken.response_started):
            status, lines, (body,) = error_reply(error, [])
            self.transport.write(_HEAD % (STATUS_LINE[status], lines + _CLOSE, len(body)) + body)
        if self._reading:
            self._reading.cancel()
        if broken:
            _disconnect(broken)
            broken.response_complete = True
        self._close()

    def _close(self) -> None:
        """Closing on a caller who is still sending would reset the socket and lose the reply."""
        if (self._in_body or self._discarding) and not self.transport.is_closing():
            self._discarding = True
            self.pipeline.clear()
            self.flow.resume_reading()
            if self.transport.can_write_eof():  # TLS cannot.
                self.transport.write_eof()
        else:
            self.transport.close()

    def _close_if_idle(self) -> None:
        """One timer for the connection's life; uvicorn would set one for each request."""
        now, timeout = self.loop.time(), self.service.options.read_timeout_secs
        left: float = self.timeout_keep_alive
        if (unsent := self.transport.get_write_buffer_size()) != self._unsent:
            self._unsent, self._last_active = unsent, now  # A slow reader is not idle.
        if not self.cycle or self.cycle.response_complete or unsent:
            left -= now - self._last_active
        if self._discarding and (not self.cycle or self.cycle.response_complete):
            left = min(left, timeout - (now - self._last_active))
        elif self._is_too_slow(now, timeout):
            self._refuse(InvalidRequest(f"the request stalled for {timeout:g} seconds", 408))
        if left > 0:
            self._idle_timer = self.loop.call_later(min(left, timeout / 4), self._close_if_idle)
        elif self._discarding or unsent:  # `close` would wait for ever on one who does not read.
            self.transport.abort()
        else:
            self.transport.close()

    def _is_too_slow(self, now: float, timeout: float) -> bool:
        """Whether one request has been arriving for this long, at a trickle or not at all."""
        arriving = self._requests & 1 and not self.pipeline and not self.flow.read_paused
        same = self._slow_since and self._slow_since[0] == self._requests
        if not arriving or not same or self._received > MIN_BYTES_A_SECOND * timeout:
            self._slow_since, self._received = (self._requests, now), 0
        return bool(self._slow_since and now - self._slow_since[1] >= timeout)

    def _without_upgrade(self) -> bytes:
        """The request's head again, for a fresh parser.

        Java's client offers HTTP/2 with each request, and httptools would drop its body.
        """
        self._declined_upgrade = False
        parser = self.parser
        version = parser.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (parser.get_method(), self.url, version)]
        lines += [
            b"%b: %b" % each for each in self.headers if each[0] not in (b"upgrade", SPELLING)
        ]
        self.parser = httptools.HttpRequestParser(self)
        return b"\r\n".join([*lines, b"", b""])


def _disconnect(cycle: Any) -> None:
    cycle.disconnected = True
    cycle.message_event.set()
