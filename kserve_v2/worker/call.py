"""One call into a model, in the worker: its requests, and the replies that they send."""

import logging
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from kserve_v2.api.context import Context, Request, SequenceState, wanted_outputs
from kserve_v2.api.handle import Replies, ServerConnection
from kserve_v2.api.model import Model, deliver
from kserve_v2.api.questions import (
    NextRequest,
)
from kserve_v2.ipc.description import Description
from kserve_v2.ipc.frames import Packed, pack, unpack
from kserve_v2.ipc.messages import (
    STREAM_WINDOW,
    Answered,
    ErrorArguments,
    Replied,
    Reply,
    Run,
    unpack_callers,
)
from kserve_v2.observability.logs import packed_callers
from kserve_v2.protocol.datatypes import Array, object_array
from kserve_v2.protocol.dialect import Dialect
from kserve_v2.protocol.errors import ServingError, TimedOut
from kserve_v2.protocol.messages import Parameters, Tensors
from kserve_v2.protocol.outputs import check_rows, conform_outputs
from kserve_v2.protocol.schedule import Schedule
from kserve_v2.protocol.specs import Signature
from kserve_v2.protocol.tensors import as_texts, bad_input, bytes_held
from kserve_v2.worker.channel import ServerChannel
from kserve_v2.worker.sanitize import clean_headers, clean_parameters

log = logging.getLogger("kserve_v2")
_UNBATCHED = slice(None)
_ANY_OUTPUTS = Signature("", (), ())
_LEAST_REPLY_BYTES = 1024  # what a reply costs to hold, apart from its tensors
# A model that does not expect to be paused may be serving other callers on the same thread.
FULL_BUFFER_SECONDS = 60
# Each gets the message and the exception of a failure in this process, for `testing.Client`.
failure_listeners: list[Callable[[tuple[str, BaseException]], None]] = []


class OpenRequest(Request):
    __slots__ = ("call", "closed", "ticket", "unread", "unread_bytes")
    call: "Call"
    closed: bool
    ticket: int
    unread: deque[int]  # the sizes of a stream's replies that its reader has yet to take
    unread_bytes: int


@dataclass
class WorkerState:
    """What a worker's calls share."""

    channel: ServerChannel
    description: Description
    client: ServerConnection
    dialect: Dialect
    loop_thread: int | None = None
    open: dict[int, OpenRequest] = field(default_factory=dict)
    # By slot: the sequence's serial number, and its state.
    sequences: dict[int, tuple[int, dict[str, Any]]] = field(default_factory=dict)


class _LazyContext(Context):
    __slots__ = ("_call",)

    def __init__(self, call: "Call") -> None:
        self._call = call

    @property
    def requests(self) -> Sequence[Request]:  # type: ignore[override]
        return self._call.requests

    @property
    def parameters(self) -> Parameters:
        return self._call.message.parameters

    @property
    def outputs(self) -> tuple[str, ...]:
        return self._call.message.outputs


class Call:
    """Most models never look at their callers, so the requests are built only if one does."""

    interrupt: Callable[[], object] | None = None  # cancels an async call
    _requests: list[OpenRequest] | None = None
    _answer: tuple[Answered, list[Array]] | None = None  # for all, if none was built

    def __init__(self, state: WorkerState, message: Run, blobs: list[Any]) -> None:
        self.message = message
        self._inputs = [unpack(each, blobs) for each in message.inputs]
        self._state = state
        self._settings = state.description.settings
        self._signature = state.description.signature
        self._open = state.open
        self._lock = threading.RLock()
        self._waiters: list[Callable[[], object]] = []
        self._replies: list[tuple[Any, ...]] = []
        # A plain model's small replies go in one message, when the call returns.
        self._streams = self._signature.streaming
        self._holding = not self._streams

    @property
    def requests(self) -> list[OpenRequest]:
        with self._lock:
            if self._requests is None:
                self._requests = []
                self._build(self._requests)
            return self._requests

    @property
    def is_wanted(self) -> bool:
        return not all(request.cancelled for request in self.requests)

    def run(self, model: Model) -> Awaitable[None] | None:
        packed_callers.set(self.message.callers)
        if not self._state.description.takes_merged:
            return model.execute(self.requests) if self.is_wanted else None
        result = model.predict(dict(self._inputs[0]), _LazyContext(self))
        if self._requests is not None or type(result) is not dict:
            return deliver(result, self.requests)
        message = self.message
        tensors = conform_outputs(self._signature, result, message.outputs)
        if message.rows:
            check_rows(tensors, message.rows)
        blobs: list[Array] = []
        self._answer = Answered(message.call, pack(tensors, blobs)), blobs
        return None

    def _build(self, requests: list[OpenRequest]) -> None:
        """A request whose text cannot be decoded fails here, alone."""
        texts = [spec.name for spec in self._signature.inputs if spec.text]
        is_joined = len(self._inputs) < self.message.size
        taken = start = 0  # rows of the message, and of the requests that go on
        for index, caller in enumerate(unpack_callers(self.message.callers)):
            if is_joined:
                own = slice(taken, taken := taken + caller.rows)
                inputs = {name: array[own] for name, array in self._inputs[0].items()}
            else:
                inputs = dict(self._inputs[index])
            request = OpenRequest(
                self,
                caller.id,
                caller.parameters,
                inputs,
                caller.outputs,
                caller.input_parameters,
                caller.output_parameters,
                caller.headers,
                caller.query,
                slice(start, start + caller.rows) if caller.rows else _UNBATCHED,
            )
            request.call, request.ticket, request.closed = self, self.message.call + index, False
            request.bytes_were_text, request.http = caller.bytes_were_text, caller.http
            if caller.schedule:
                self._schedule(request, caller.schedule, caller.sequence_slot)
            if caller.streaming:  # Such a request has its call to itself.
                self._streams, self._holding = True, False
            if self._streams:
                request.streaming, request.unread, request.unread_bytes = True, deque(), 0
            self._open[request.ticket] = request
            if self._answer:  # A model kept its context, and looks at it late.
                self._abandon(request)
            try:
                if texts:
                    decode_text(inputs, texts)
            except ServingError as error:
                self.end(request, error)
            else:
                requests.append(request)
                start += caller.rows

    def _schedule(
        self, request: Request, given: Any, sequence_slot: tuple[int, int] | None
    ) -> None:
        request.schedule = schedule = Schedule(*given)
        if sequence_slot:
            slot, serial = sequence_slot
            if schedule.sequence_start:
                self._state.sequences[slot] = serial, {}
            _, state = self._state.sequences.setdefault(slot, (serial, {}))
            request.sequence = SequenceState(*schedule[2:], slot, state)

    def send(self, requests: Sequence[Request], outputs: Any, final: bool) -> None:
        """Check the outputs once, and give each request its share."""
        if not final and not self._streams:
            raise RuntimeError("only a streaming model can send several replies")
        senders = cast(Sequence[OpenRequest], requests)
        tensors = conform_outputs(
            _ANY_OUTPUTS if senders[0].http else self._signature, outputs, wanted_outputs(senders)
        )
        first, last = senders[0].rows, senders[-1].rows
        if first is not _UNBATCHED and self._rows_matter(senders):
            check_rows(tensors, last.stop - first.start)
        if not final and threading.get_ident() != self._state.loop_thread:
            self._wait_for_credit(senders[0])
        blobs: list[Array] = []
        with self._lock:
            if not final:
                senders[0].unread.append(size := bytes_held(tensors) + _LEAST_REPLY_BYTES)
                senders[0].unread_bytes += size
            try:
                for request in senders:
                    share = tensors if len(senders) == 1 else _rows_of(request, tensors)
                    self._reply(request, pack(share, blobs), final)
            finally:
                # A blob is the model's own array: it must leave before the model runs again.
                if blobs or not self._holding:
                    self._flush(blobs)

    def _rows_matter(self, senders: Sequence[Request]) -> bool:
        """Even a model whose outputs are not checked needs the right rows, to be cut or joined."""
        is_cut = len(senders) > 1 or self._settings.oversize == "split"
        return not self._streams and (self._signature.check_outputs or is_cut)

    def end(self, request: Request, error: BaseException | None) -> None:
        sender = cast(OpenRequest, request)
        if error is None and not self._streams:
            error = ServingError("the model ended the request without an answer")
        with self._lock:
            if error is None:
                self._reply(sender, None, final=True)
            else:
                self._fail(sender, error)
            if not self._holding:
                self._flush()

    def returned(self, error: BaseException | None) -> None:
        """The model's method has ended. If it raised, that ends the requests still open."""
        if self._answer:
            for request in self._requests or ():  # Another thread built them just as it answered.
                self.cancel(request)
            self._state.channel.send(*self._answer)
            return
        raised = None
        with self._lock:
            self._holding, self.interrupt = False, None
            if error is not None:
                raised = self._report(error, merged=len(self.requests) > 1)
                for request in self.requests:
                    self._abandon(request)
            self._flush(returned=True, raised=raised)
            if not any(request.ticket in self._open for request in self.requests):
                # Break the cycle, so that inputs are freed now and not by the collector.
                self._requests, self._inputs = [], []

    def cancel(self, request: OpenRequest) -> None:
        with self._lock:
            self._abandon(request)
            if self.interrupt and not self.is_wanted:
                self.interrupt()

    def grant(self, request: OpenRequest) -> None:
        with self._lock:
            if request.unread:
                request.unread_bytes -= request.unread.popleft()
            self._wake()

    async def drain(self, request: Request) -> None:
        import asyncio  # Only async models pay for this import.

        loop, room = asyncio.get_running_loop(), asyncio.Event()
        await asyncio.sleep(0)  # A model that never awaits must not starve its other streams.
        while self._must_wait(request, lambda: loop.call_soon_threadsafe(room.set)):
            await room.wait()
            room.clear()

    async def follow_ups(self, request: Request) -> AsyncIterator[Request]:
        ticket = cast(OpenRequest, request).ticket
        while sent := await anext(Replies(self._state.client, NextRequest(ticket)), None):
            _, *fields = sent
            follow_up = Request(self, *fields, request._headers, b"", _UNBATCHED)  # type: ignore[call-arg]
            follow_up.streaming = True
            yield follow_up

    def _wait_for_credit(self, request: OpenRequest) -> None:
        room = threading.Event()
        timeout = FULL_BUFFER_SECONDS if self._state.dialect.stream_buffer_bytes else None
        while self._must_wait(request, room.set):
            if not room.wait(timeout):
                self.end(request, TimedOut(f"the stream was not read for {timeout} seconds"))
                request.closed, request.cancelled = False, True
            room.clear()

    def _must_wait(self, request: Request, wake: Callable[[], object]) -> bool:
        sender = cast(OpenRequest, request)
        with self._lock:
            if sender.cancelled or sender.closed or len(sender.unread) < STREAM_WINDOW:
                return False
            if sender.unread_bytes < self._state.dialect.stream_buffer_bytes:
                return False
            self._waiters.append(wake)
            return True

    def _wake(self) -> None:
        while self._waiters:
            self._waiters.pop()()

    def _abandon(self, request: OpenRequest) -> None:
        if self._open.pop(request.ticket, None):
            request.cancelled = True
            self._wake()

    def _reply(self, request: OpenRequest, packed: Packed | None, final: bool) -> None:
        if request.closed:
            raise RuntimeError("this request has already had its final reply")
        if request.cancelled:
            return
        try:
            reply = self._with_metadata(request, packed, final)
        except ServingError as error:
            self._fail(request, error)
            request.closed, request.cancelled = False, True  # The model may not know to stop.
            return
        self._replies.append(tuple(reply))
        if final:
            request.closed = True
            del self._open[request.ticket]

    def _with_metadata(self, request: OpenRequest, packed: Packed | None, final: bool) -> Reply:
        of_outputs, headers = request.response_output_parameters, request.response_headers
        if not (request.response_parameters or headers or of_outputs):
            return Reply(request.ticket, packed, final, {}, {}, None, None)
        nested = self._state.dialect.free_parameters
        parameters = clean_parameters(request.response_parameters, nested)
        headers = clean_headers(headers)
        of_outputs = {str(n): clean_parameters(p, nested) for n, p in of_outputs.items() if p}
        return Reply(request.ticket, packed, final, parameters, headers, of_outputs, None)

    def _fail(self, request: OpenRequest, error: BaseException) -> None:
        if self._open.pop(request.ticket, None):
            request.closed = True
            reply = Reply(request.ticket, None, True, {}, {}, None, self._report(error))
            self._replies.append(tuple(reply))

    def _flush(
        self,
        blobs: Sequence[Array] = (),
        returned: bool = False,
        raised: ErrorArguments | None = None,
    ) -> None:
        replies, self._replies = self._replies, []
        if replies or returned:
            self._state.channel.send(Replied(self.message.call, replies, returned, raised), blobs)

    def _report(self, error: BaseException, merged: bool = False) -> ErrorArguments:
        if isinstance(error, ServingError):
            message, (status, code) = str(error), error.codes
        else:
            message = f"{type(error).__name__}: {error}".removesuffix(": ")
            status, code = 500, ""
        for listener in failure_listeners:
            listener((message, error))
        if status >= 500 and self.is_wanted:
            if merged and self._settings.retry_failed_batches:
                log.warning("a batch failed, and runs again in smaller groups: %s", message)
            else:
                trace = error.__cause__ if isinstance(error, ServingError) else error
                ids = [each.headers.get("x-request-id") or each.id for each in self.requests]
                known = ", ".join(repr(each[:128]) for each in ids[:16] if each)
                log.error(
                    "the model failed%s: %s", known and f" on {known}", message, exc_info=trace
                )
        return message.encode(errors="backslashreplace").decode(), status, code


def _rows_of(request: OpenRequest, tensors: Tensors) -> Tensors:
    rows = request.rows
    return {name: tensors[name][rows] for name in request.outputs or tensors if name in tensors}


def decode_text(inputs: Tensors, names: list[str]) -> None:
    for name in names:
        array = inputs.get(name)
        if array is not None and array.dtype.hasobject:
            try:
                inputs[name] = object_array(as_texts(array), array.shape)
            except UnicodeDecodeError:
                raise bad_input(name, "the model takes text, but this is not UTF-8") from None
