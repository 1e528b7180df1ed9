"""The server's handle on one worker: it sends calls, routes replies and times them."""

import asyncio
import logging
import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from typing import Any

from kserve_v2.api.settings import KEYS, Settings
from kserve_v2.api.source import ModelSource
from kserve_v2.engine.supervision.channel import WorkerChannel
from kserve_v2.engine.supervision.handle_calls import HandleCalls, ServiceCalls
from kserve_v2.engine.supervision.hosts import ProcessHost, ThreadHost
from kserve_v2.engine.supervision.tasks import Owner, RunningCall, Task
from kserve_v2.ipc.arena import Arena, create_arena
from kserve_v2.ipc.description import Description
from kserve_v2.ipc.frames import Framer, unpack
from kserve_v2.ipc.messages import (
    STREAM_WINDOW,
    Answered,
    Cancel,
    Credit,
    LoadFailed,
    LoadTimeout,
    Message,
    Probe,
    ProbeResult,
    Replied,
    Reply,
)
from kserve_v2.ipc.start import encoding_for
from kserve_v2.protocol.datatypes import Array
from kserve_v2.protocol.errors import LoadError, ServingError, TimedOut, Unavailable, quoted
from kserve_v2.protocol.messages import InferRequest, InferResponse, Tensors

log = logging.getLogger("kserve_v2")

_CANCEL_GRACE = 2.0  # seconds for a cancelled call to end, before its worker is replaced
_UNLOAD_GRACE = 10.0
_PROBE_SECONDS = 5.0
_NO_TIMEOUTS = {key: 0 for key in KEYS if key.endswith(("timeout_ms", "idle_ms"))}


class Instance:
    description: Description
    owner: Owner

    def __init__(self, source: ModelSource, service: ServiceCalls) -> None:
        if service.templates.debug:
            source = replace(source, settings={**source.settings, **_NO_TIMEOUTS})
        self.busy = 0  # calls that have not returned
        self.has_answered = False
        self.index = source.instance_index
        self._name = quoted(source.name)
        self._encoding = encoding_for(source)
        self._probes: dict[str, asyncio.Future[bool]] = {}  # by a held model's name, or none
        self._loop = asyncio.get_running_loop()
        self._born = self._loop.time()
        self._load_timeout_ms = source.settings.get("load_timeout_ms", Settings.load_timeout_ms)
        self._calls: dict[int, RunningCall] = {}
        self._next_ticket = 0
        self._timer: asyncio.TimerHandle | None = None
        self._accepting = False
        self._loaded: asyncio.Future[tuple[Any, list[Any]]] = self._loop.create_future()

        (work, their_work), (control, their_control) = socket.socketpair(), socket.socketpair()
        self._sockets = work, control
        arena = create_arena()
        try:
            framer = Framer(None if arena is None else Arena(arena, lane=0), self._encoding)
            given = source, their_work, their_control, arena
            self._host = (
                ThreadHost(*given)
                if source.in_thread
                else ProcessHost(*given, service.templates.for_model(source))
            )
        except OSError as error:
            work.close()
            control.close()
            raise LoadError(f"its worker could not be started: {error}") from None
        finally:
            their_work.close()
            their_control.close()
            if arena is not None:
                os.close(arena)
        self._work = WorkerChannel(framer, lambda *frame: self._loaded.set_result(frame))
        self._control = WorkerChannel(Framer(None, self._encoding), self._on_control)
        self._handle_calls = HandleCalls(service, source, self._control.send, self._request_of)

    async def load(self) -> None:
        """Wait until the model has loaded. Raises LoadError if it does not."""
        try:
            await self._until_it_has_tried()
            if not self._loaded.done():
                how = await self._ending()
                if not self._loaded.done():
                    raise LoadError(f"its worker {how} while loading")
            message, blobs = self._loaded.result()
            if isinstance(message, LoadFailed):
                raise LoadError(message.reason)
        except BaseException:
            await self._tear_down()
            raise
        self.description = Description.from_plain(message.description, blobs)
        self._concurrency = self.description.settings.max_concurrency
        self._timeout = self.description.settings.timeout_ms / 1000
        self._joins = not any(spec.ragged for spec in self.description.signature.inputs)
        self._work.on_message = self._on_replies
        self._accepting = True

    async def _until_it_has_tried(self) -> None:
        try:
            async with asyncio.timeout(None) as self._load_timeout:
                self._limit_load(self._load_timeout_ms)
                await self._work.open(self._sockets[0])
                await self._control.open(self._sockets[1])
                await _first_of(self._loaded, self._work.closed, self._host.ended)
        except TimeoutError:
            raise LoadError(
                f"it did not load within its load_timeout_ms ({self._load_timeout_ms:.0f}); "
                "find what it waits for, or raise that key in model.toml"
            ) from None

    def _limit_load(self, milliseconds: float) -> None:
        with suppress(RuntimeError):  # The load is over.
            self._load_timeout.reschedule(
                self._born + milliseconds / 1000 if milliseconds else None
            )
            self._load_timeout_ms = milliseconds

    @property
    def pid(self) -> int | None:
        return self._host.pid

    @property
    def has_calls(self) -> bool:
        return bool(self._calls)

    @property
    def is_free(self) -> bool:
        return self._accepting and self.busy < self._concurrency and self._work.is_open

    @property
    def can_serve(self) -> bool:
        hung = sum(call.overdue and not call.returned for call in self._calls.values())
        return self._accepting and self._work.is_open and hung < self._concurrency

    def run(self, tasks: Sequence[Task]) -> RunningCall:
        call = RunningCall(self, self._next_ticket, tasks)
        blobs: list[Array] = []
        work = call.message(
            self._joins, self.description.settings.forward_credentials, self._encoding, blobs
        )
        self._next_ticket += len(tasks)
        self._calls[call.id] = call
        self.busy += 1
        if self._timer is None and self._timeout:
            self._timer = self._loop.call_later(self._timeout, self._check_timeouts)
        self._work.send(work, blobs)
        return call

    def tell(self, message: Message) -> None:
        self._control.send(message)

    async def reports_ready(self, name: str = "") -> bool:
        """Ask the model itself. Probes that overlap share one question."""
        if name not in self._probes:
            self._probes[name] = self._loop.create_future()
            self.tell(Probe(name))
        done, _ = await asyncio.wait([self._probes[name]], timeout=_PROBE_SECONDS)
        return any(answer.result() for answer in done)

    def cancel(self, task: Task) -> None:
        """Nobody wants the answer any more."""
        self._release(task)
        self.tell(Cancel(task.ticket))

    def acknowledge(self, task: Task) -> None:
        """A stream's reader has taken one reply."""
        assert task.call is not None
        task.unread -= 1
        task.call.heard = monotonic()
        self.tell(Credit(task.ticket))

    async def until_dead(self) -> str:
        """Wait for the worker to die, then settle its calls. Returns how it died."""
        await _first_of(self._work.closed, self._host.ended)
        self._accepting = False
        how = await self._ending()
        error = ServingError(f"the worker of model {self._name} {how}; it is being replaced")
        if self._calls and self._work.closed.done() and self._work.closed.result():
            newest = self._calls[max(self._calls)]
            if newest.id + len(newest.tasks) == self._next_ticket:
                self.owner.call_never_started(self._release_all(newest), error)
        self._fail_all(error)
        await self._tear_down()
        return how

    async def stop(self) -> None:
        """Unload the model, and end the worker."""
        self._accepting = False
        self._fail_all(Unavailable(f"model {self._name} is being unloaded"))
        try:
            self._work.send_no_more()
            await asyncio.wait([self._host.ended], timeout=_CANCEL_GRACE)
            if not self.busy:  # A model that is stuck in a call will never get to unload.
                await asyncio.wait([self._host.ended], timeout=_UNLOAD_GRACE)
        finally:
            await self._tear_down()

    async def _ending(self) -> str:
        """Let the last replies in, and learn how the worker ended."""
        endings: list[asyncio.Future[Any]] = [self._work.closed, self._host.ended]
        await asyncio.wait(endings, timeout=0.5)
        return self._host.ended.result() if self._host.ended.done() else "stopped answering"

    async def _tear_down(self) -> None:
        self._host.kill()
        self._handle_calls.close()
        self._work.close()
        self._control.close()
        if self._timer:
            self._timer.cancel()
        if self._host.can_be_killed:
            await asyncio.wait([self._host.ended])

    def _request_of(self, ticket: int) -> InferRequest | None:
        tasks = (call.task_with(ticket) for call in self._calls.values())
        return next((task.request for task in tasks if task), None)

    def _on_control(self, message: Any, blobs: list[Any]) -> None:
        if isinstance(message, LoadTimeout):
            self._limit_load(message.milliseconds)
        elif not isinstance(message, ProbeResult):
            self._handle_calls.receive(message, blobs)
        elif probe := self._probes.pop(message.name, None):
            probe.set_result(message.ready)

    def _on_replies(self, message: Answered | Replied, blobs: list[Any]) -> None:
        if (call := self._calls.get(message.call)) is None:
            return
        now = monotonic()
        seconds = now - call.started
        if isinstance(message, Answered):
            call.returned = self.has_answered = True
            self.busy -= 1
            del self._calls[call.id]
            _cut(call, unpack(message.outputs, blobs), seconds)
            self.owner.count_answers(now)
            self.owner.call_returned(call, seconds)
            return
        if message.returned:
            call.returned = True
            self.busy -= 1
            self._forget_if_over(call)
        for reply in map(Reply._make, message.replies):
            self._reply(call, reply, blobs, now)
        self.owner.count_answers(now)
        if message.raised:
            error = ServingError(*message.raised)
            self.owner.call_raised(self._release_all(call), error, len(call.tasks) > 1)
        if message.returned:
            self.owner.call_returned(call, seconds)

    def _reply(self, call: RunningCall, reply: Reply, blobs: list[Any], now: float) -> None:
        if (task := call.task_with(reply.ticket)) is None:
            return
        if reply.final:
            self._release(task)
        else:
            call.heard = now
            task.unread += 1
        if reply.error:
            task.fail(ServingError(*reply.error))
            return
        self.has_answered = True
        outputs = None if reply.outputs is None else unpack(reply.outputs, blobs)
        response = InferResponse(outputs, reply.parameters, reply.headers, reply.final)
        response.compute_seconds = now - call.started
        response.output_parameters = reply.output_parameters
        task.respond(response)

    def _release(self, task: Task) -> None:
        call, task.call = task.call, None
        assert call is not None
        call.open -= 1
        if not call.open:
            self._forget_if_over(call)

    def _release_all(self, call: RunningCall) -> list[Task]:
        tasks = [task for task in call.tasks if task.call is call]
        for task in tasks:
            self._release(task)
        return tasks

    def _forget_if_over(self, call: RunningCall) -> None:
        if call.returned and not call.open:
            self._calls.pop(call.id, None)

    def _fail_all(self, error: ServingError) -> None:
        for call in list(self._calls.values()):
            for task in self._release_all(call):
                task.fail(error)

    def _check_timeouts(self) -> None:
        """One timer serves all calls: it is set for the one that has been silent longest."""
        now = monotonic()
        for call in list(self._calls.values()):
            if not call.overdue and now - call.heard >= self._timeout:
                self._time_out(call)
        heard = [call.heard for call in self._calls.values() if not call.overdue]
        self._timer = None
        if heard:
            delay = max(min(heard) + self._timeout - now, 0.001)
            self._timer = self._loop.call_later(delay, self._check_timeouts)

    def _time_out(self, call: RunningCall) -> None:
        call.overdue = True
        tasks = self._release_all(call)
        limit = f"timeout_ms ({self.description.settings.timeout_ms:g})"
        reader_stalled = any(task.unread >= STREAM_WINDOW for task in tasks)
        if reader_stalled:
            error = TimedOut(f"the stream from model {self._name} was not read for {limit}")
        else:
            error = TimedOut(f"model {self._name} gave no answer within its {limit}")
        log.warning("%s", error)
        if reader_stalled or self.description.is_async:
            self._loop.call_later(_CANCEL_GRACE, self._replace_if_stuck, call)
        else:
            self._replace_if_stuck(call)
        for task in tasks:
            self.tell(Cancel(task.ticket))
            task.fail(error)

    def _replace_if_stuck(self, call: RunningCall) -> None:
        if not call.returned and self._host.can_be_killed:
            self._accepting = False
            self._host.kill()


def _cut(call: RunningCall, outputs: Tensors, seconds: float) -> None:
    """The worker has checked that each output has a row for each row of the call."""
    stop, is_alone = 0, len(call.tasks) == 1
    for task in call.tasks:
        start, stop = stop, stop + task.rows
        if task.call is call:
            task.call, own = None, {}
            for name in task.request.form.outputs or outputs:
                own[name] = outputs[name] if is_alone else outputs[name][start:stop]
            task.respond(InferResponse(own, {}, {}, True, seconds))


async def _first_of(*futures: "asyncio.Future[Any]") -> None:
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
