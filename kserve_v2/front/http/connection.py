"""One HTTP/1.1 connection: it parses requests, gives each its turn, and times its caller."""

import asyncio
import math
from collections import deque
from typing import cast

import httptools

from kserve_v2.engine.service import SPELLING
from kserve_v2.engine.uploads import FREE_BYTES
from kserve_v2.front.http.call import HttpCall
from kserve_v2.front.http.replies import error_reply
from kserve_v2.front.http.site import Site
from kserve_v2.front.http.writer import Writer
from kserve_v2.protocol.errors import InvalidRequest, ServingError

MAX_HEAD_BYTES = 1 << 16
MIN_BYTES_A_SECOND = 256
_CALL_BYTES = 2048  # what a pipelined request costs to hold, apart from its body


class Connection(asyncio.Protocol):
    """The `on_` methods are the parser's callbacks."""

    def __init__(self, site: Site, connections: set["Connection"]) -> None:
        self._site, self._connections = site, connections
        self._service, self._options = site.service, site.service.options
        if self._options.http_header_pattern:
            self.on_header = self._on_header_keeping_case  # type: ignore[method-assign]
        self._parser = httptools.HttpRequestParser(self)
        self._loop = asyncio.get_running_loop()
        self.calls: deque[HttpCall] = deque()  # not yet answered; only the first has its turn
        self._arriving: HttpCall | None = None  # the one whose body is being read
        self._url = b""
        self._headers: list[tuple[bytes, bytes]] = []
        self._head_bytes = 0  # received since the last piece of a body, or end of a request
        self._received = self._requests = self._bytes_ahead = 0
        self._is_last = self._discarding = self._reading_paused = False
        # What the last look at the clock saw, and since when that has been so.
        self._activity, self._active_at = (0, 0), self._loop.time()
        self._upload, self._upload_since = (-1, 0), 0.0
        self._too_old_at = self._loop.time() + (self._options.max_connection_age_secs or math.inf)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._writer = Writer(self._transport, self._service.unsent, self._on_written)
        self._connections.add(self)
        self._check_times()

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
        self._timer.cancel()
        self._discarding = True
        while self.calls:
            self.calls.pop().cancel()
        self._writer.set_paused(False)
        self._arriving = None

    def pause_writing(self) -> None:
        self._writer.set_paused(True)

    def resume_writing(self) -> None:
        self._writer.set_paused(False)
        self._loop.call_soon(self._give_turn)

    def shut_down(self) -> None:
        """Close, once the requests that have begun are answered."""
        if self.calls:
            self.calls[-1].keep_alive = False
        else:
            self._transport.close()

    def abort(self) -> None:
        self._transport.abort()

    def data_received(self, data: bytes) -> None:
        if self._discarding:
            return
        self._head_bytes += len(data)
        self._received += len(data)
        while True:
            try:
                self._parser.feed_data(data)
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

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name.lower(), value))

    def _on_header_keeping_case(self, name: bytes, value: bytes) -> None:
        self._headers += (name.lower(), value), (SPELLING, name)

    def on_headers_complete(self) -> None:
        parser = self._parser
        if self._discarding:
            raise ConnectionAbortedError  # It stops the parser: the last reply has been sent.
        if parser.should_upgrade():
            if parser.get_method() == b"CONNECT":
                raise ValueError("this server is not a proxy")
            return
        call = HttpCall(self._site, self._writer, parser.get_method(), self._url, self._headers)
        self._arriving = call
        self._url = b""
        self._headers = []
        self.calls.append(call)
        if parser.get_http_version() != "1.1":
            call.keep_alive = call.can_chunk = False
        elif self._is_last or self._service.stopping or not parser.should_keep_alive():
            call.keep_alive = False
        call.admit()
        if len(self.calls) > 1 or self._writer.is_paused:
            self._read_ahead(_CALL_BYTES)
        elif call.is_over or b"expect" in call.header:
            call.take_turn()
        else:
            call.has_turn = True

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if call := self._arriving:
            call.feed(body)
            if not call.has_turn:
                self._read_ahead(len(body))

    def on_message_complete(self) -> None:
        if call := self._arriving:
            self._arriving = None
            self._head_bytes = 0
            self._requests += 1
            if self._headers:  # Trailers must not pass for the next request's headers.
                self._headers = []
            call.is_whole = True
            if call.has_turn:
                call.start()

    def _on_written(self) -> None:
        if not self.calls.popleft().keep_alive:
            self._close()
        elif self.calls:
            self._loop.call_soon(self._give_turn)

    def _read_ahead(self, size: int) -> None:
        """Reading on shows that a caller has left, but must not fill the room for uploads."""
        self._bytes_ahead += size
        if self._bytes_ahead > FREE_BYTES and not self._reading_paused:
            self._reading_paused = True
            self._transport.pause_reading()

    def _give_turn(self) -> None:
        if self.calls and not self.calls[0].has_turn and not self._writer.is_paused:
            if len(self.calls) == 1:
                self._resume_reading()
            self.calls[0].take_turn()

    def _resume_reading(self) -> None:
        self._bytes_ahead = 0
        if self._reading_paused and not self._transport.is_closing():
            self._reading_paused = False
            self._transport.resume_reading()

    def _refuse(self, error: ServingError) -> None:
        """Nothing more can be parsed. Whole requests before the fault still get their answers."""
        if self._discarding or self._transport.is_closing():
            return
        self._discarding, broken = True, self._arriving
        was_answered = broken and broken not in self.calls
        if broken and not was_answered:
            self.calls.pop().cancel()
        if self.calls:
            self.calls[-1].keep_alive = False
        elif was_answered:
            self._close()
        else:
            self.calls.append(call := HttpCall(self._site, self._writer, b"", b"/", []))
            call.keep_alive = False
            self._writer.reply(call, *error_reply(error, []))

    def _close(self) -> None:
        """Closing on a caller who is still sending would reset the socket and lose the reply."""
        is_sending = self._arriving or self._discarding or self.calls
        while self.calls:
            self.calls.pop().cancel()
        self._discarding = True
        if is_sending and not self._transport.is_closing():
            self._resume_reading()
            if self._transport.can_write_eof():  # TLS cannot.
                self._transport.write_eof()
        else:
            self._transport.close()

    def _check_times(self) -> None:
        """One timer for the connection's life, so that a request costs none."""
        now, timeout = self._loop.time(), self._options.read_timeout_secs
        soonest = min(timeout, keep_alive := self._options.keep_alive_secs)
        self._is_last = now >= self._too_old_at
        delay = soonest / 4 if self._is_last else min(soonest / 4, self._too_old_at - now)
        self._timer = self._loop.call_later(max(delay, 0.001), self._check_times)
        unsent = self._transport.get_write_buffer_size()
        activity = self._writer.bytes_sent(), 0 if unsent else self._received
        if activity != self._activity:
            self._activity, self._active_at = activity, now
        quiet = now - self._active_at
        if unsent or (self._discarding and not self.calls):
            if quiet >= soonest:  # `close` would wait for ever on one who does not read.
                self._transport.abort()
        elif self._is_too_slow(now, timeout):
            self._refuse(InvalidRequest(f"the request stalled for {timeout:g} seconds", 408))
        elif quiet >= (keep_alive if self._requests else soonest) and not (self.calls or self._url):
            self._transport.close()

    def _is_too_slow(self, now: float, timeout: float) -> bool:
        """Whether one request has been arriving for this long, at a trickle or not at all."""
        is_first = not self.calls or self.calls[0] is self._arriving
        request, received = self._upload
        if not (is_first and (self._arriving or self._url)):
            self._upload = -1, 0
            return False
        if request != self._requests or self._received - received > MIN_BYTES_A_SECOND * timeout:
            self._upload, self._upload_since = (self._requests, self._received), now
        return now - self._upload_since >= timeout

    def _without_upgrade(self) -> bytes:
        """The request's head again, for a fresh parser.

        Java's client offers HTTP/2 with each request, and httptools would drop its body.
        """
        parser = self._parser
        version = parser.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (parser.get_method(), self._url, version)]
        lines += [
            b"%b: %b" % each for each in self._headers if each[0] not in (b"upgrade", SPELLING)
        ]
        self._parser, self._url, self._headers = httptools.HttpRequestParser(self), b"", []
        return b"\r\n".join([*lines, b"", b""])
