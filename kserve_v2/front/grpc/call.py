"""One gRPC call of the fast engine, which is one HTTP/2 stream."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from time import monotonic
from typing import Any

from ngh2 import ErrorCode, NGH2Error

from kserve_v2.engine.uploads import FREE_BYTES
from kserve_v2.front.codecs.compression import inflate
from kserve_v2.front.grpc.engine import Direct, details_of
from kserve_v2.front.grpc.framing import (
    CODINGS,
    PREFIX,
    RESERVED,
    MessageBuffer,
    malformed,
    status_headers,
    timeout_seconds,
)
from kserve_v2.front.grpc.shared import CallConnection
from kserve_v2.protocol.errors import (
    InvalidRequest,
    ServingError,
    TimedOut,
    TooLarge,
    Unavailable,
    Unsupported,
    as_serving_error,
    quoted,
)
from kserve_v2.protocol.messages import Handle, RawHeaders

MIN_BYTES_A_SECOND = 256
_GRPC = b"application/grpc"
_HEAD = [
    (b":status", b"200"),
    (b"content-type", _GRPC),
    (b"grpc-accept-encoding", b",".join(CODINGS)),
]
_OK = [(b"grpc-status", b"0")]
_FEW_CALLS = 16  # on a connection with more, small messages count as uploads too
_READS_A_TURN = 64
_QUICK_TO_INFLATE = 1 << 20
# One at a time, as each may grow to the size limit.
_inflater = ThreadPoolExecutor(1, "kserve-v2 gRPC inflater")


class Call:
    """A small unary call needs few of these, so their defaults live on the class."""

    _cut_short = False  # we stopped reading before the caller had sent all
    _readable: asyncio.Future[None] | None = None
    _received = _unacknowledged = _upload_share = _reads = 0
    _slow_since: tuple[float, int] | None = None

    _reply_headers: Mapping[str, str] = {}
    _written: asyncio.Future[None] | None = None
    _progress = 0
    _progress_time = 0.0

    def __init__(self, connection: CallConnection, id: int, headers: Any) -> None:
        self._connection = connection
        self._id = id
        self._headers = headers
        self.request_id = ""
        self.deadline: float | None = None
        self.is_over = False  # whether its status has been decided
        self._has_arrived = False
        self._is_unary = True
        self._direct: Direct | None = None
        self._handle: Handle | asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._buffer: MessageBuffer | None = None
        self._head: list[tuple[bytes, bytes]] | None = _HEAD  # None once it has been sent
        self._trailers = _OK
        self._unsent = 0

    @property
    def headers(self) -> RawHeaders:
        # As plain pairs: a never-indexed header is a class of ngh2's, which no worker could get.
        headers = [(name, value) for name, value in self._headers if name not in RESERVED]
        for index, (name, value) in enumerate(headers):
            if name[-4:] == b"-bin":  # It stays in base64, whose padding a client may leave out.
                headers[index] = name, value + b"=" * (-len(value) % 4)
        return headers

    def begin(self) -> None:
        fields, shared = dict(self._headers), self._connection.shared
        self._path = path = fields.get(b":path", b"").decode("latin-1")
        try:
            if fields[b":method"] != b"POST" or fields.get(b"content-type", b"")[:16] != _GRPC:
                self._head = [(b":status", b"415" if fields[b":method"] == b"POST" else b"405")]
                raise InvalidRequest("this port serves gRPC; send REST requests to the HTTP port")
            if b"grpc-timeout" in fields:
                seconds = timeout_seconds(fields[b"grpc-timeout"])
                self.deadline = monotonic() + seconds
                self._timer = shared.loop.call_later(seconds, self._expire)
            if direct := shared.methods.direct.get(path):
                self._direct = direct
            elif path in shared.methods.streaming:
                self._is_unary = False
                self._run(self._serve_stream)
            elif path not in shared.methods.unary:
                raise Unsupported(f"there is no method {quoted(path)}")
        except ServingError as error:
            self.finish(error)

    def receive(self, frames: list[bytes], is_last: bool) -> None:
        self._has_arrived = is_last
        size, connection = sum(map(len, frames)), self._connection
        if self._is_unary or self.is_over:
            connection.h2.acknowledge_received_data(size, self._id)
        else:
            self._unacknowledged += size
        if self.is_over:
            return
        try:
            if is_last and self._direct and self._buffer is None:
                data = frames[0]  # The usual call: one whole, plain message in one frame.
                if int.from_bytes(data[:5]) + 5 == len(data) == size <= connection.shared.limit:
                    self._handle = self._direct(data[5:], self, self.finish)
                    return
            self._received += size
            self._gather(frames)
        except Exception as fault:
            self._fail(as_serving_error(fault))

    def _gather(self, frames: list[bytes]) -> None:
        shared = self._connection.shared
        buffer = self._buffer = self._buffer or MessageBuffer(shared.limit)
        buffer.feed(frames)
        is_empty = self._has_arrived and not buffer.size
        if self._is_unary and (is_empty or buffer.size > buffer.wanted()):
            raise Unsupported(f"{self._path} takes exactly one request message")
        self._count_upload(buffer.size)
        if not self._is_unary:
            _wake(self._readable)
        elif self._has_arrived:
            message, is_compressed = self._take() or (b"", False)
            if self._direct and not is_compressed:
                self._count_upload(0)
                self._handle = self._direct(message, self, self.finish)
            else:
                self._run(self._serve_unary, [message], is_compressed)

    def _take(self) -> tuple[bytes, bool] | None:
        if not (self._buffer and self._buffer.size):
            return None
        if taken := self._buffer.take():
            self._slow_since = None
        elif self._has_arrived:
            raise malformed("the call ended in the middle of a message")
        return taken

    def _count_upload(self, size: int) -> None:
        free = FREE_BYTES if len(self._connection.calls) <= _FEW_CALLS else PREFIX.size
        share = max(size - free, 0)
        self._upload_share = self._connection.shared.uploads.hold(self._upload_share, share)

    def _run(self, serve: Callable[..., Awaitable[bytes | None]], *arguments: Any) -> None:
        async def run_to_the_end() -> None:
            try:
                self.finish(await serve(*arguments))
            except Exception as fault:
                self.finish(as_serving_error(fault))

        self._handle = asyncio.create_task(run_to_the_end())

    async def _serve_unary(self, message: list[bytes], is_compressed: bool) -> bytes:
        """The message is in a list, so that only the method holds it while the model runs."""
        method = self._connection.shared.methods.unary[self._path]
        return await method(await self._open(message.pop(), is_compressed), self)

    async def _serve_stream(self) -> None:
        await self._connection.shared.methods.streaming[self._path](self)
        if self._cut_short:
            raise Unavailable("the server is stopping; try again")

    async def _open(self, message: bytes, is_compressed: bool) -> bytes:
        if is_compressed:
            coding = dict(self._headers).get(b"grpc-encoding", b"identity")
            message = await _inflated(message, coding, self._connection.shared.limit)
        self._count_upload(self._buffer.size if self._buffer else 0)
        return message

    async def read(self) -> bytes | None:
        self._reads += 1
        if self._reads % _READS_A_TURN == 0:  # A window may hold many thousands of messages.
            await asyncio.sleep(0)
        while not self._connection.shared.is_stopping:
            if taken := self._take():
                return await self._open(*taken)
            if self._has_arrived:
                return None
            # The window opens only while the method waits, which is what holds a sender back.
            self._acknowledge()
            self._readable = self._connection.shared.loop.create_future()
            self._connection.flush()
            await self._readable
        self._cut_short = not self._has_arrived or bool(self._buffer and self._buffer.size)
        return None

    def stop_reading(self) -> None:
        _wake(self._readable)

    def _acknowledge(self) -> None:
        amount, self._unacknowledged = self._unacknowledged, 0
        with suppress(NGH2Error):
            self._connection.h2.acknowledge_received_data(amount, self._id)

    def set_reply_headers(self, headers: Mapping[str, str]) -> None:
        self._reply_headers = {**self._reply_headers, **headers}
        metadata = [(name.encode(), value.encode()) for name, value in self._reply_headers.items()]
        self._trailers = _OK + metadata
        if self._head and self._head[0] is _HEAD[0]:
            self._head = _HEAD + metadata

    async def write(self, message: bytes) -> None:
        if self.is_over:
            raise ServingError("the call has ended", 499)
        with suppress(NGH2Error):  # The caller has left, and this task is about to be cancelled.
            self._send(message)
        self._written = self._connection.shared.loop.create_future()
        self._connection.unsent.add(self)
        self._connection.flush()
        del message
        await self._written

    def _send(self, message: bytes) -> None:
        h2, id = self._connection.h2, self._id
        if self._head:
            h2.send_response(id, self._head)
            self._head = None
        h2.send_data(id, PREFIX.pack(0, len(message)))
        h2.send_data(id, message)

    def finish(self, outcome: bytes | ServingError | None) -> None:
        if self.is_over:
            return
        self._handle = None
        self._end()
        connection, h2 = self._connection, self._connection.h2
        try:
            if type(outcome) is bytes:
                self._send(outcome)
            elif isinstance(outcome, ServingError):
                details = details_of(outcome, self)
                self._trailers = status_headers(outcome.grpc_code, details) + self._trailers[1:]
            if self._head:  # With no message, the status goes in the only header block.
                h2.send_response(self._id, self._head[:3] + self._trailers, end_stream=True)
            else:
                h2.send_trailers(self._id, self._trailers)
        except NGH2Error:
            return  # The caller has left.
        connection.unsent.add(self)
        connection.flush()

    def _fail(self, error: ServingError) -> None:
        handle = self._handle
        self.finish(error)
        if handle:
            handle.cancel()

    def _expire(self) -> None:
        self._fail(TimedOut("the call's deadline has passed"))

    def _end(self) -> None:
        self.is_over = True
        if self._timer:
            self._timer.cancel()
        if self._buffer:
            self._buffer = self._slow_since = None
            self._count_upload(0)
            self._acknowledge()

    def close(self) -> None:
        """Its stream has closed, with or without a reply."""
        if not self.is_over:
            self._end()
            if self._handle:
                self._handle.cancel()
        self._handle = None
        if self._unsent:
            self._unsent = 0
            self._connection.shared.unsent.hold(self, 0)

    def count_unsent(self) -> int:
        """After a write to the socket: what is left of its replies."""
        connection = self._connection
        left = connection.h2.queued_body_size(self._id)
        # To wait behind the connection's other replies is not to stall.
        if left != self._unsent or (left and connection.h2.stream_remote_window_size(self._id) > 0):
            if connection.sent != self._progress or not self._unsent:
                self._progress, self._progress_time = connection.sent, monotonic()
            self._unsent = left
            connection.shared.unsent.hold(self, left)
        if not left:
            self._progress = connection.sent
            _wake(self._written)
        return left

    def bytes_sent(self) -> int:
        return self._progress

    def drop(self) -> None:
        self.close()
        self._connection.reset(self._id, ErrorCode.ENHANCE_YOUR_CALM)

    def end_if_stalled(self, now: float) -> None:
        options = self._connection.shared.options
        timeout = options.read_timeout_secs
        if self._unsent and now - self._progress_time > options.keep_alive_secs:
            return self.drop()
        is_awaited = self._readable and not self._readable.done()
        in_a_message = self._is_unary or (is_awaited and self._buffer and self._buffer.size)
        if self._has_arrived or self._unsent or not (in_a_message or self.is_over):
            self._slow_since = None
            return None
        since, before = self._slow_since = self._slow_since or (now, self._received)
        if self._received - before > MIN_BYTES_A_SECOND * timeout:
            self._slow_since = now, self._received
        elif now - since >= timeout and self.is_over:  # It has its status, and keeps the stream.
            self._connection.reset(self._id, ErrorCode.NO_ERROR)
        elif now - since >= timeout:
            self._slow_since = None
            self._fail(TimedOut(f"the request did not arrive: it stalled for {timeout:g} seconds"))
        return None


async def _inflated(message: bytes, coding: bytes, limit: int) -> bytes:
    if coding == b"identity":
        raise malformed("the message is marked as compressed, but grpc-encoding names no coding")
    if coding not in CODINGS:
        name = quoted(coding.decode("latin-1"))
        raise Unsupported(f"grpc-encoding {name} is not supported; use gzip or deflate")
    if len(message) < _QUICK_TO_INFLATE:
        with suppress(TooLarge):
            return inflate(message, coding, min(limit, _QUICK_TO_INFLATE))
    loop = asyncio.get_running_loop()
    return await loop.run_in_executor(_inflater, inflate, message, coding, limit)


def _wake(waiter: "asyncio.Future[None] | None") -> None:
    if waiter and not waiter.done():
        waiter.set_result(None)
