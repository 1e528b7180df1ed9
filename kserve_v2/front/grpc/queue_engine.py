"""An engine on grpcio's completion queue, which costs a third of what `grpc.aio` does.

Only this module uses grpcio's private API, and `choice.py` tries it before it is trusted.
All the Python runs on the event loop. A thread only waits for the first event of each bunch,
so the two never fight for the GIL.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Coroutine, Mapping
from importlib import import_module
from typing import Any

import grpc

from kserve_v2.engine.options import Options
from kserve_v2.front.grpc.engine import Methods, details_of, raw_headers, server_options
from kserve_v2.front.grpc.slow_uploads import SlowUploads
from kserve_v2.protocol.errors import (
    ServingError,
    Unavailable,
    Unsupported,
    as_serving_error,
    quoted,
)
from kserve_v2.protocol.messages import Handle, RawHeaders

cygrpc: Any = import_module("grpc._cython.cygrpc")

_OPEN_INVITATIONS = 128  # calls that the core may hand over before the loop asks for more
_EVENTS_A_TURN = 256
# To watch for a caller's leaving costs an event, so only calls that outlast this are watched.
_WATCH_AFTER = 0.005
_HOLD_SECONDS = 0.1
_NO_DEADLINE = 1e10
_TIMEOUT, _SHUTDOWN = cygrpc.CompletionType.queue_timeout, cygrpc.CompletionType.queue_shutdown
_OK = cygrpc.StatusCode.ok


def _ignore(event: Any) -> None:
    pass


class _Call:
    """It is the tag of its own first message."""

    __slots__ = (
        "_call",
        "_engine",
        "_event",
        "_handle",
        "_reply_headers",
        "_state",
        "path",
        "request_id",
    )

    def __init__(self, engine: "QueueEngine", event: Any, path: str) -> None:
        self.path = path
        self._engine = engine
        self._event = event
        self._call = event.call
        self._handle: Handle | asyncio.Task[None] | None = None
        self._reply_headers: tuple[tuple[str, str], ...] = ()
        self._state = 0
        self.request_id = ""

    _WATCHED, _BEGUN, _OVER, _READ = 1, 2, 4, 8

    @property
    def headers(self) -> RawHeaders:
        return raw_headers(self._event.invocation_metadata)

    @property
    def deadline(self) -> float | None:
        due = self._event.call_details.deadline
        return None if due > _NO_DEADLINE else time.monotonic() + due - time.time()

    @property
    def awaits_message(self) -> bool:
        return not self._state & (self._READ | self._OVER)

    def set_reply_headers(self, headers: Mapping[str, str]) -> None:
        self._reply_headers = tuple({**dict(self._reply_headers), **headers}.items())

    async def read(self) -> bytes | None:
        return _message_of(await self._perform(cygrpc.ReceiveMessageOperation(0)))

    async def write(self, message: bytes) -> None:
        event = await self._perform(*self._opening(), cygrpc.SendMessageOperation(message, 0))
        if not event.success:
            raise ServingError("the caller has left", 499)

    def begin_unary(self) -> None:
        self._call.start_server_batch((cygrpc.ReceiveMessageOperation(0),), self._on_message)

    def watch(self) -> None:
        if not self._state & (self._WATCHED | self._OVER):
            self._state |= self._WATCHED
            self._call.start_server_batch(
                (cygrpc.ReceiveCloseOnServerOperation(0),), self._on_close
            )

    def finish(self, outcome: bytes | ServingError | None) -> None:
        """The whole reply goes in one batch."""
        if self._state & self._OVER:
            return
        operations, code, details = self._opening(), _OK, b""
        if type(outcome) is bytes:
            operations.append(cygrpc.SendMessageOperation(outcome, 0))
        elif isinstance(outcome, ServingError):
            code = grpc.StatusCode[outcome.grpc_code].value[0]
            details = details_of(outcome, self).encode()
        operations.append(
            cygrpc.SendStatusFromServerOperation(self._reply_headers, code, details, 0)
        )
        if not self._state & self._WATCHED:
            operations.append(cygrpc.ReceiveCloseOnServerOperation(0))
        self._end()
        self._call.start_server_batch(operations, _ignore)

    def run(self, work: Coroutine[Any, Any, bytes | None]) -> None:
        async def run_to_the_end() -> None:
            try:
                self.finish(await work)
            except Exception as fault:
                self.finish(as_serving_error(fault))

        self._handle = task = asyncio.create_task(run_to_the_end())
        task.add_done_callback(lambda _: work.close())  # if it was cancelled before it began
        self.watch()

    def _on_message(self, event: Any) -> None:
        message, methods = _message_of(event), self._engine.methods
        if self._state & self._OVER:
            return
        self._state |= self._READ
        try:
            if message is None:
                raise Unsupported(f"{self.path} takes exactly one request message")
            if direct := methods.direct.get(self.path):
                self._handle = direct(message, self, self.finish)
            else:
                self.run(methods.unary[self.path](message, self))  # type: ignore[arg-type]
        except Exception as fault:
            self.finish(as_serving_error(fault))

    def _on_close(self, event: Any) -> None:
        if not self._state & self._OVER:
            handle = self._handle
            self._end()
            if handle:
                handle.cancel()

    def _end(self) -> None:
        self._state |= self._OVER
        self._handle = None
        self._engine.forget(self)

    def _opening(self) -> list[Any]:
        if self._state & self._BEGUN:
            return []
        self._state |= self._BEGUN
        return [cygrpc.SendInitialMetadataOperation(self._reply_headers, 0)]

    def _perform(self, *operations: Any) -> "asyncio.Future[Any]":
        done: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        started = self._call.start_server_batch(
            operations, lambda event: None if done.done() else done.set_result(event)
        )
        if started != cygrpc.CallError.ok:
            raise ServingError("the call has ended", 499)
        return done


class _Stream(_Call):
    """Clients hold idle streams open, and those must not hold up a shutdown."""

    cut_short = False

    async def read(self) -> bytes | None:
        stopping = self._engine.stopping
        if not stopping.done():
            reading = self._perform(cygrpc.ReceiveMessageOperation(0))
            await asyncio.wait([reading, stopping], return_when=asyncio.FIRST_COMPLETED)
            if reading.done():
                return _message_of(reading.result())
        self.cut_short = True
        return None

    async def serve(self, method: Callable[[Any], Any]) -> None:
        await method(self)
        if self.cut_short:
            raise Unavailable("the server is stopping; try again")


def _message_of(event: Any) -> bytes | None:
    message: bytes | None = event.batch_operations[0].message()
    return message


class QueueEngine:
    def __init__(self, methods: Methods, options: Options) -> None:
        self.methods = methods
        self._loop = asyncio.get_running_loop()
        self.stopping: asyncio.Future[None] = self._loop.create_future()
        self._paths = {path.encode(): path for path in (*methods.unary, *methods.streaming)}
        self._queue = cygrpc.CompletionQueue()
        self._server = cygrpc.Server(tuple(server_options(options).items()), False)
        self._server.register_completion_queue(self._queue)
        self._calls: set[_Call] = set()
        self._young: set[_Call] = set()  # those that came since the last look
        self._look_due = False
        self._last_look = -math.inf
        self._held: list[_Call] | None = None
        # A message's progress cannot be seen, so it gets the time of many silences.
        self._slow_uploads = SlowUploads(
            options.max_upload_bytes,
            options.max_grpc_request_bytes or options.max_request_bytes,
            5 * options.read_timeout_secs,
        )
        self._may_wait = threading.Lock()  # held while the loop takes events
        self._closed: asyncio.Future[None] = self._loop.create_future()

    def bind(self, address: str, credentials: Any = None) -> int:
        secure = () if credentials is None else (credentials._credentials,)
        if port := self._server.add_http2_port(address.encode(), *secure):
            return int(port)
        raise OSError("gRPC could not bind it")

    async def start(self) -> None:
        self._server.start()
        for _ in range(_OPEN_INVITATIONS):
            self._server.request_call(self._queue, self._queue, self._on_call)
        threading.Thread(target=self._wait_for_events, name="kserve-v2 gRPC", daemon=True).start()

    async def stop(self, grace: float) -> None:
        ended: asyncio.Future[Any] = self._loop.create_future()
        # The core cancels calls that cross its notice of shutdown on the way. So we hold new calls
        # for a moment on each side of it: a caller who waits for one sends no other.
        is_busy = self._look_due or time.monotonic() - self._last_look < 1
        pause = min(_HOLD_SECONDS, grace) if is_busy else 0
        self._held = []
        try:
            try:
                await asyncio.sleep(pause)
            finally:
                self.stopping.set_result(None)
                self._server.shutdown(self._queue, ended.set_result)
            await asyncio.sleep(pause)
            held, self._held = self._held, None
            for call in held:
                call.begin_unary()
            await asyncio.wait([ended], timeout=grace)
        finally:
            if not ended.done():
                self._server.cancel_all_calls()
            await ended
            for call in list(self._calls):
                call._on_close(None)
            self._queue.shutdown()
            await self._closed
            self._server.destroy()

    def forget(self, call: _Call) -> None:
        self._calls.discard(call)

    def _wait_for_events(self) -> None:
        while self._may_wait.acquire() and not self._closed.done():
            event = self._queue.poll()
            while event.tag is _ignore:  # not worth waking the loop for
                event = self._queue.poll()
            if self._loop.is_closed():
                return
            self._loop.call_soon_threadsafe(self._take_events, event)
            del event

    def _take_events(self, event: Any = None) -> None:
        poll = self._queue.poll
        for _ in range(_EVENTS_A_TURN):
            event = event or poll(0.0)
            if event.tag is None:
                if event.completion_type == _SHUTDOWN:
                    self._closed.set_result(None)
                self._may_wait.release()
                return
            try:
                event.tag(event)
            except Exception as fault:
                as_serving_error(fault)  # It goes to the log, and the other calls go on.
            event = None
        self._loop.call_soon(self._take_events)

    def _on_call(self, event: Any) -> None:
        if not event.success:
            return
        if not self.stopping.done():
            self._server.request_call(self._queue, self._queue, self._on_call)
        path = self._paths.get(event.call_details.method, "")
        if path in self.methods.unary:
            call = _Call(self, event, path)
            self._calls.add(call)
            if self._held is None:
                call.begin_unary()
            else:
                self._held.append(call)
            if not self._look_due:
                self._look_due = True
                self._loop.call_later(_WATCH_AFTER, self._watch_older_calls)
        elif path:
            self._calls.add(stream := _Stream(self, event, path))
            stream.run(stream.serve(self.methods.streaming[path]))
        else:
            name = quoted(event.call_details.method.decode(errors="replace"))
            _Call(self, event, "").finish(Unsupported(f"there is no method {name}"))

    def _watch_older_calls(self) -> None:
        self._last_look = time.monotonic()
        for call in self._young & self._calls:
            call.watch()
            if call.awaits_message:
                self._slow_uploads.add(call)
        self._young = {call for call in self._calls if not call._state & call._WATCHED}
        self._look_due = bool(self._young)
        if self._look_due:
            self._loop.call_later(_WATCH_AFTER, self._watch_older_calls)
