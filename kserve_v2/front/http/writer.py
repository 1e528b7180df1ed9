"""Writes a connection's replies no faster than its caller reads, and counts what waits."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Protocol

from kserve_v2.engine.unsent_replies import UnsentReplies
from kserve_v2.front.http.replies import FIRST_LINES
from kserve_v2.protocol.errors import as_serving_error

_CLOSE = b"connection: close\r\n"
_WHOLE = b"%b%bcontent-length: %d\r\n\r\n%b"
_JOIN_BELOW, _TLS_SLICE = 1 << 16, 1 << 18


class Answerable(Protocol):
    method: bytes
    keep_alive: bool
    can_chunk: bool


class Writer:
    """`on_written` hears of the end of each reply."""

    def __init__(
        self,
        transport: asyncio.Transport,
        unsent: UnsentReplies,
        on_written: Callable[[], None],
    ) -> None:
        self.is_paused = False
        self.on_written = on_written
        self._transport = transport
        self._unsent = unsent
        self._written = 0
        self._last_size = 0  # A write is held whole, until the last of it has gone.
        self._tensor_bytes = 0  # of replies that have yet to be encoded
        self._resumed = asyncio.Event()

    def reply(
        self, call: Answerable, status: int, lines: bytes, body: bytes | list[bytes | memoryview]
    ) -> None:
        if not call.keep_alive:
            lines += _CLOSE
        size = len(body) if isinstance(body, bytes) else sum(map(len, body))
        if status == 204 or status == 304:
            self.write(b"%b%b\r\n" % (FIRST_LINES[status], lines))
        elif call.method == b"HEAD":
            self.write(_WHOLE % (FIRST_LINES[status], lines, size, b""))
        elif size < _JOIN_BELOW:
            whole = body if isinstance(body, bytes) else b"".join(body)
            self.write(_WHOLE % (FIRST_LINES[status], lines, size, whole))
        elif not self._transport.is_closing():
            head = _WHOLE % (FIRST_LINES[status], lines, size, b"")
            pieces = [head, *([body] if isinstance(body, bytes) else body)]
            if self._transport.get_extra_info("ssl_object"):
                self._slicing = asyncio.create_task(self._write_in_slices(pieces, size))
                return
            self._written, self._last_size = self._written + len(head) + size, size
            self._transport.writelines(pieces)
        self.on_written()

    async def _write_in_slices(self, pieces: list[bytes | memoryview], size: int) -> None:
        """TLS hands all that it holds to the socket's buffer, and then reports nothing unsent."""
        self.hold_tensors(size)
        for piece in pieces:
            for start in range(0, len(piece), _TLS_SLICE):
                self.write(memoryview(piece)[start : start + _TLS_SLICE])
                await self.drain()
                if self._transport.is_closing():
                    return
        self.hold_tensors(-size)
        self.on_written()

    def write(self, data: bytes | memoryview) -> None:
        if not self._transport.is_closing():
            self._written += len(data)
            self._transport.write(data)

    async def drain(self) -> None:
        await asyncio.sleep(0)  # Other callers get a turn between pieces.
        while self.is_paused:
            self._resumed.clear()
            await self._resumed.wait()

    def hold_tensors(self, change: int) -> None:
        self._tensor_bytes += change
        self.set_paused(self.is_paused)

    def set_paused(self, is_paused: bool) -> None:
        self.is_paused = is_paused
        if is_paused:
            buffered = max(self._last_size, self._transport.get_write_buffer_size())
            self._unsent.hold(self, self._tensor_bytes + buffered)
        else:
            self._last_size = 0
            self._unsent.hold(self, 0)
            self._resumed.set()

    def bytes_sent(self) -> int:
        closed = self._transport.is_closing() and not self.is_paused
        return self._written - (0 if closed else self._transport.get_write_buffer_size())

    def drop(self) -> None:
        self._transport.abort()


class PiecewiseReply:
    """A stream of events, or a body that is too long to encode at once."""

    def __init__(self, writer: Writer, call: Answerable, status: int, lines: bytes) -> None:
        self._writer = writer
        self._is_chunked = call.can_chunk
        lines += b"transfer-encoding: chunked\r\n" * call.can_chunk + _CLOSE * (not call.keep_alive)
        writer.write(b"%b%b\r\n" % (FIRST_LINES[status], lines))
        self._parts: asyncio.Queue[
            tuple[Iterable[bytes | memoryview], int, Callable[[], None] | None]
        ] = asyncio.Queue()
        self.cancel = asyncio.create_task(self._send()).cancel

    def add(
        self, pieces: Iterable[bytes | memoryview], held: int, then: Callable[[], None] | None
    ) -> None:
        """`then` is called when these have gone. Without it, they end the reply."""
        self._writer.hold_tensors(held)
        self._parts.put_nowait((pieces, held, then))

    async def _send(self) -> None:
        writer = self._writer
        try:
            while True:
                pieces, held, then = await self._parts.get()
                for piece in pieces:
                    if piece:  # An empty chunk would end the body.
                        chunk = b"%x\r\n%b\r\n" % (len(piece), bytes(piece))
                        writer.write(chunk if self._is_chunked else bytes(piece))
                    await writer.drain()
                writer.hold_tensors(-held)
                if then is None:
                    break
                then()
        except Exception as error:  # The status has gone, so only a broken reply can say this.
            as_serving_error(error)
            writer.drop()
        else:
            writer.write(b"0\r\n\r\n" * self._is_chunked)
            writer.on_written()
