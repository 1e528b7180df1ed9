"""One HTTP/2 connection of the fast engine. libnghttp2 does the framing, HPACK and flow control."""

import asyncio
import math
from contextlib import suppress
from time import monotonic
from typing import Any

import ngh2
from ngh2 import DataReceived, NGH2Error, RequestReceived, Setting, StreamClosed

from kserve_v2.front.grpc.call import Call
from kserve_v2.front.grpc.engine import MAX_METADATA_BYTES, connection_age
from kserve_v2.front.grpc.shared import Shared

MAX_CALLS_A_CONNECTION = 1000
WINDOW_BYTES = 2 << 20
# HTTP/2 counts 32 bytes more for each header. The library's guards against floods stay on.
_MOST_HEADER_BYTES = 2 * MAX_METADATA_BYTES
_CONFIGURATION = ngh2.Configuration(
    auto_window_update=False, max_inbound_header_list_size=_MOST_HEADER_BYTES
)
_SETTINGS = {
    Setting.MAX_CONCURRENT_STREAMS: MAX_CALLS_A_CONNECTION,
    Setting.INITIAL_WINDOW_SIZE: WINDOW_BYTES,
    # The library copies a frame twice more if it spans two reads, so larger ones cost more.
    Setting.MAX_FRAME_SIZE: 1 << 16,
    Setting.MAX_HEADER_LIST_SIZE: _MOST_HEADER_BYTES,
}
_WRITE_BYTES = 1 << 20
_ROUND_TRIP_SECONDS = 0.5
_NOT_HTTP2 = (
    b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\n"
    b"content-length: 71\r\n\r\n"
    b'{"error": "this port serves gRPC; send REST requests to the HTTP port"}'
)


class Connection(asyncio.BufferedProtocol):
    def __init__(self, shared: Shared, all_open: "set[Connection]") -> None:
        self.shared = shared
        self._all_open = all_open
        self.h2 = ngh2.Connection(ngh2.Role.SERVER, _CONFIGURATION)
        self.calls: dict[int, Call] = {}
        self.unsent: set[Call] = set()
        self.sent = 0
        self._closing_since: float | None = None
        self._is_busy = self._is_full = self._is_retiring = self._has_greeted = False
        self._was_heard = False  # since the last look
        self._made = self._last_active = monotonic()

    def connection_made(self, transport: Any) -> None:
        self.transport: asyncio.Transport = transport
        self.h2.initiate_connection(_SETTINGS)  # sent once the client proves to speak HTTP/2
        # Each stream's own window is the bound, so that one which is held back stops no other.
        self.h2.set_local_window_size((1 << 31) - 1)
        self._all_open.add(self)
        self._look()
        if self.shared.is_stopping:
            self.retire()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self.shared.read_buffer

    def buffer_updated(self, nbytes: int) -> None:
        if self._closing_since:
            return
        self._was_heard = True
        try:
            self.h2.receive_data(self.shared.read_buffer[:nbytes])
        except (NGH2Error, ValueError):  # It is not HTTP/2, or it is a flood.
            if not self.sent:
                self.transport.write(_NOT_HTTP2)
            self._close()
        self.flush()

    def flush(self, even_if_full: bool = False) -> None:
        """Act on what has arrived, and write what is due. Each of these can lead to the other."""
        if self._is_busy or self._closing_since:
            return
        self._is_busy, h2 = True, self.h2
        try:
            events = h2.events()
            while True:
                if events:
                    self._dispatch(events)
                if even_if_full:  # Resets go first, and free their replies only as they go.
                    self._write(h2.data_to_send(1 << 15))
                while h2.want_write and not self._is_full:
                    is_large = h2.queued_body_size() > 4 * _WRITE_BYTES
                    data = h2.data_to_send(_WRITE_BYTES if is_large else None)
                    if not data or not self._write(data):
                        break
                if not (events := h2.events()):
                    break
            if self.unsent:
                self.unsent = {call for call in self.unsent if call.count_unsent()}
        except NGH2Error:
            self._close()
        finally:
            self._is_busy = False

    def _write(self, data: bytes) -> bool:
        if self._closing_since or self.transport.is_closing():
            return False
        self.sent += len(data)
        self.transport.write(data)
        return True

    def _dispatch(self, events: list[Any]) -> None:
        calls = self.calls
        arrived: dict[int, list[bytes]] = {}  # A call takes all its frames of one read together.
        for event in events:
            kind = type(event)
            if kind is DataReceived:
                arrived.setdefault(id := event.stream_id, []).append(event.data)
                if event.end_stream:
                    calls[id].receive(arrived.pop(id), True)
            elif kind is RequestReceived:
                call = calls[event.stream_id] = Call(self, event.stream_id, event.headers)
                call.begin()
                if event.end_stream:
                    call.receive([b""], True)
            elif kind is StreamClosed:
                if closed := calls.pop(event.stream_id, None):
                    self.unsent.discard(closed)
                    closed.close()
                    if event.stream_id in arrived:  # They still took some of the window.
                        closed.receive(arrived.pop(event.stream_id), True)
            elif kind is ngh2.TrailersReceived:
                calls[event.stream_id].receive(arrived.pop(event.stream_id, [b""]), True)
            elif kind is ngh2.SettingsReceived:
                self._has_greeted = True
            elif kind is ngh2.PingAcknowledged and self._is_retiring:
                self._refuse_new_calls()
            elif kind is ngh2.ConnectionClosed:
                self._close()
                return
        for id, frames in arrived.items():
            calls[id].receive(frames, False)

    def reset(self, id: int, code: int) -> None:
        with suppress(NGH2Error):
            self.h2.reset_stream(id, code)
        self.flush(even_if_full=True)

    def pause_writing(self) -> None:
        self._is_full, self._last_active = True, monotonic()
        self.transport.pause_reading()  # or the answers to what it sends would pile up
        self.shared.unsent.hold(self, self.transport.get_write_buffer_size())

    def resume_writing(self) -> None:
        self._is_full = False
        self.transport.resume_reading()
        self.shared.unsent.hold(self, 0)
        self.shared.loop.call_soon(self.flush)

    def bytes_sent(self) -> int:
        return self.sent - self.transport.get_write_buffer_size()

    def drop(self) -> None:
        self.transport.abort()

    def retire(self) -> None:
        """GOAWAY in two steps, a round trip apart, so that no call on its way is lost."""
        if not self._has_greeted:
            self.transport.close()
        elif not self._is_retiring:
            self._is_retiring = True
            with suppress(NGH2Error):
                self.h2.send_shutdown_notice()
                self.flush()  # A ping would overtake it.
                self.h2.ping()
            self.flush()
            self.shared.loop.call_later(_ROUND_TRIP_SECONDS, self._refuse_new_calls)

    def _refuse_new_calls(self) -> None:
        with suppress(NGH2Error):
            self.h2.send_goaway()
        self.flush()

    @property
    def is_done(self) -> bool:
        """Nothing is left but for a client that is not listening to close its end."""
        waited = monotonic() - (self._closing_since or math.inf)
        return waited > _ROUND_TRIP_SECONDS and not self.transport.get_write_buffer_size()

    def _close(self) -> None:
        """The client closes first: to close while it sends would reset the last reply away."""
        self._closing_since = self._closing_since or monotonic()
        self._end_calls()
        if self.transport.can_write_eof() and not self.transport.is_closing():  # TLS cannot.
            self.transport.write_eof()

    def connection_lost(self, exc: Exception | None) -> None:
        self._closing_since = monotonic()
        self._timer.cancel()
        self._end_calls()
        self.shared.unsent.hold(self, 0)
        self._all_open.discard(self)
        self.h2 = ngh2.Connection(ngh2.Role.SERVER)  # The old one may hold large replies.

    def _end_calls(self) -> None:
        self.unsent.clear()
        while self.calls:
            self.calls.popitem()[1].close()

    def _look(self) -> None:
        """One timer for the connection's life, and none for each call."""
        now, options = monotonic(), self.shared.options
        timeout, age = options.read_timeout_secs, connection_age(options) or math.inf
        wait = min(timeout, options.keep_alive_secs or timeout, age) / 4
        self._timer = self.shared.loop.call_later(wait, self._look)
        if self._was_heard or (self.calls and not self._is_full):
            self._was_heard, self._last_active = False, now
        is_idle = now - self._last_active > options.keep_alive_secs
        if self._is_full:
            if is_idle:
                self.drop()
        elif self._closing_since or not self._has_greeted:
            if now - (self._closing_since or self._made) >= timeout:
                self.drop()
        else:
            for call in list(self.calls.values()):
                call.end_if_stalled(now)
        if self._has_greeted and (is_idle or now - self._made > age):
            self.retire()
        if now - self._made > age + (options.grpc_connection_grace_secs or math.inf):
            self.drop()
