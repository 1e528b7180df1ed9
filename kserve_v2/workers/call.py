"""One call into a model, in the worker: its requests, and the replies that they send."""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any, cast

from kserve_v2.context import Request, wanted_outputs
from kserve_v2.protocol.datatypes import Array, object_array
from kserve_v2.protocol.errors import ServingError
from kserve_v2.protocol.messages import Tensors
from kserve_v2.protocol.outputs import check_rows, conform_outputs
from kserve_v2.protocol.tensors import bad_input
from kserve_v2.workers.description import Description
from kserve_v2.workers.extras import clean_headers, clean_parameters
from kserve_v2.workers.frames import STREAM_WINDOW, Packed, pack, unpack
from kserve_v2.workers.link import Link

log = logging.getLogger("kserve_v2")
_UNBATCHED = slice(None)


class OpenRequest(Request):
    __slots__ = ("call", "closed", "credit", "ticket")
    call: "Call"
    closed: bool
    credit: int
    ticket: int


class Call:
    """Sends `(replies, returned)`.

    A reply is `(ticket, outputs, parameters, headers, final, error)`. `returned` is None until the
    model's method has ended, and then `(call id, error)`. An error is `(message, status)`.
    """

    def __init__(
        self,
        link: Link,
        description: Description,
        open_requests: dict[int, OpenRequest],
        loop_thread: int | None,
        call_id: int,
    ) -> None:
        self.id = call_id
        self.requests: list[OpenRequest] = []
        self.interrupt: Callable[[], object] | None = None  # cancels an async call
        self._link = link
        self._description = description
        self._signature = description.signature
        self._open = open_requests
        self._loop_thread = loop_thread
        self._lock = threading.RLock()
        self._waiters: list[Callable[[], object]] = []
        self._replies: list[tuple[Any, ...]] = []
        # A plain model's small replies go in one message, when the call returns.
        self._holding = not self._signature.streaming

    @property
    def is_wanted(self) -> bool:
        return not all(request.cancelled for request in self.requests)

    def admit(self, entries: list[Any], blobs: list[Any]) -> None:
        """Build the requests. One whose text cannot be decoded fails here, alone."""
        texts = [spec.name for spec in self._signature.inputs if spec.text]
        start = 0
        for ticket, (id, parameters, packed, rows, *rest) in enumerate(entries, self.id):
            inputs = unpack(packed, blobs)
            span = slice(start, start + rows) if rows else _UNBATCHED
            request = OpenRequest(self, id, parameters, inputs, *rest, span)  # type: ignore[call-arg]
            request.call, request.ticket, request.closed = self, ticket, False
            request.credit = STREAM_WINDOW
            self._open[ticket] = request
            try:
                if texts:
                    _decode_text(inputs, texts)
            except ServingError as error:
                self.end(request, error)
            else:
                self.requests.append(request)
                start += rows

    def send(self, requests: Sequence[Request], outputs: Any, final: bool) -> None:
        """Check the outputs once, and give each request its share."""
        if not final and not self._signature.streaming:
            raise RuntimeError("only a streaming model can send several replies")
        senders = cast(Sequence[OpenRequest], requests)
        tensors = conform_outputs(self._signature, outputs, wanted_outputs(senders))
        first, last = senders[0].rows, senders[-1].rows
        if first is not _UNBATCHED and not self._signature.streaming:
            check_rows(tensors, last.stop - first.start)
        if not final and threading.get_ident() != self._loop_thread:
            self._wait_for_credit(senders[0])
        blobs: list[Array] = []
        with self._lock:
            try:
                for request in senders:
                    share = tensors if len(senders) == 1 else _rows_of(request, tensors)
                    self._reply(request, pack(share, blobs), final)
            finally:
                # A blob is the model's own array: it must leave before the model runs again.
                if blobs or not self._holding:
                    self._flush(blobs)

    def end(self, request: Request, error: BaseException | None) -> None:
        sender = cast(OpenRequest, request)
        if error is None and not self._signature.streaming:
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
        plain = None
        with self._lock:
            self._holding, self.interrupt = False, None
            if error is not None:
                plain = self._report(error, merged=len(self.requests) > 1)
                for request in self.requests:
                    self._abandon(request)
            self._flush(returned=(self.id, plain))
            if not any(request.ticket in self._open for request in self.requests):
                # Break the cycle, so that inputs are freed now and not by the collector.
                self.requests = []

    def cancel(self, request: OpenRequest) -> None:
        with self._lock:
            self._abandon(request)
            if self.interrupt and not self.is_wanted:
                self.interrupt()

    def grant(self, request: OpenRequest, credit: int) -> None:
        with self._lock:
            request.credit += credit
            self._wake()

    async def drain(self, request: Request) -> None:
        import asyncio  # Only async models pay for this import.

        loop, room = asyncio.get_running_loop(), asyncio.Event()
        await asyncio.sleep(0)  # A model that never awaits must not starve its other streams.
        while self._must_wait(request, lambda: loop.call_soon_threadsafe(room.set)):
            await room.wait()
            room.clear()

    def _wait_for_credit(self, request: OpenRequest) -> None:
        room = threading.Event()
        while self._must_wait(request, room.set):
            room.wait()
            room.clear()

    def _must_wait(self, request: Request, wake: Callable[[], object]) -> bool:
        with self._lock:
            if request.cancelled or cast(OpenRequest, request).credit > 0:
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
        parameters, headers = request.response_parameters, request.response_headers
        try:
            parameters = clean_parameters(parameters) if parameters else {}
            headers = clean_headers(headers) if headers else {}
        except ServingError as error:
            self._fail(request, error)
            request.closed, request.cancelled = False, True  # The model may not know to stop.
            return
        self._replies.append((request.ticket, packed, parameters, headers, final, None))
        request.credit -= 1
        if final:
            request.closed = True
            del self._open[request.ticket]

    def _fail(self, request: OpenRequest, error: BaseException) -> None:
        if self._open.pop(request.ticket, None):
            request.closed = True
            self._replies.append((request.ticket, None, None, None, True, self._report(error)))

    def _flush(self, blobs: Sequence[Array] = (), returned: Any = None) -> None:
        replies, self._replies = self._replies, []
        if replies or returned:
            self._link.send((replies, returned), blobs)

    def _report(self, error: BaseException, merged: bool = False) -> tuple[str, int]:
        if isinstance(error, ServingError):
            message, status = str(error), error.status
        else:
            message, status = f"{type(error).__name__}: {error}".removesuffix(": "), 500
        if status >= 500 and self.is_wanted:
            if merged and self._description.settings.retry_failed_batches:
                log.warning("a batch failed, and runs again in smaller groups: %s", message)
            else:
                trace = None if isinstance(error, ServingError) else error
                log.error("the model failed: %s", message, exc_info=trace)
        return message.encode(errors="backslashreplace").decode(), status


def _rows_of(request: OpenRequest, tensors: Tensors) -> Tensors:
    rows = request.rows
    return {name: tensors[name][rows] for name in request.outputs or tensors}


def _decode_text(inputs: Tensors, names: list[str]) -> None:
    for name in names:
        array = inputs.get(name)
        if array is not None and array.dtype.hasobject:
            try:
                inputs[name] = object_array(list(map(bytes.decode, array.flat)), array.shape)
            except UnicodeDecodeError:
                raise bad_input(name, "the model takes text, but this is not UTF-8") from None
