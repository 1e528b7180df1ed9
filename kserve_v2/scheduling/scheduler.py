"""Drives one model version: admits requests, and feeds batches to its free instances."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from time import monotonic

from kserve_v2.protocol.checks import count_rows
from kserve_v2.protocol.errors import (
    InvalidRequest,
    ServingError,
    TimedOut,
    Unavailable,
    as_serving_error,
    quoted,
)
from kserve_v2.protocol.messages import InferRequest
from kserve_v2.scheduling.job import Job, Listener, Part
from kserve_v2.scheduling.merging import batch_key
from kserve_v2.scheduling.policy import BatchQueue
from kserve_v2.scheduling.stats import Stats
from kserve_v2.source import ModelSource
from kserve_v2.workers.instance import Instance
from kserve_v2.workers.pool import Pool

MAX_QUEUE_BYTES = 512 << 20
_CREDENTIALS = frozenset({b"authorization", b"proxy-authorization", b"cookie"})


class _Alarm:
    """A timer that keeps the earliest of the times that it is given."""

    def __init__(self, ring: Callable[[], None]) -> None:
        self.due = math.inf
        self._ring = ring
        self._handle: asyncio.TimerHandle | None = None

    def set(self, due: float) -> None:
        if due < self.due:
            self.clear()
            self.due = due
            # uvloop counts in whole milliseconds, and would spin on less.
            delay = max(due - monotonic(), 0.001)
            self._handle = asyncio.get_running_loop().call_later(delay, self._go_off)

    def clear(self) -> None:
        self.due = math.inf
        if self._handle:
            self._handle.cancel()

    def _go_off(self) -> None:
        self.due = math.inf
        self._ring()


class Scheduler:
    def __init__(self, source: ModelSource, stats: Stats) -> None:
        self.source = source
        self.stats = stats
        self.pool = Pool(source, self)
        self.waiting = 0
        self._waiting_bytes = 0
        self._unanswered = 0
        self._all_answered: asyncio.Future[None] | None = None
        self._name = quoted(source.name)
        self._loop = asyncio.get_running_loop()
        self._queue: BatchQueue[Job] = BatchQueue(0)
        self._reruns: deque[list[Part]] = deque()
        self._dispatch_due = False
        self._delay_alarm = _Alarm(self._dispatch)
        self._expiry_alarm = _Alarm(self._expire)

    async def start(self) -> None:
        await self.pool.start()
        self._signature = self.pool.description.signature
        self._settings = settings = self.pool.description.settings
        self._queue = BatchQueue(settings.max_batch_size, settings.max_delay_ms / 1000)
        self._vary_headers = frozenset(name.encode() for name in settings.vary_headers)
        self._queue_timeout = settings.queue_timeout_ms / 1000 or math.inf

    async def drain(self) -> None:
        """Wait until every accepted request has been answered."""
        while self._unanswered:
            self._all_answered = self._loop.create_future()
            await self._all_answered

    async def stop(self) -> None:
        error = Unavailable(f"model {self._name} is being unloaded")
        for job in self._queue.entries() + [part.job for each in self._reruns for part in each]:
            job.fail(error)
        self._delay_alarm.clear()
        self._expiry_alarm.clear()
        await self.pool.stop()

    def submit(self, request: InferRequest, listener: Listener) -> Job:
        """Queue a checked request. The listener hears nothing before this returns."""
        settings = self._settings
        rows = self._count_rows(request) if settings.max_batch_size else 0
        # With no declared outputs, "all of them" cannot be joined with another caller's list.
        key = batch_key(request, self._vary_headers, not self._signature.outputs) if rows else None
        if not settings.forward_credentials and not _CREDENTIALS.isdisjoint(dict(request.headers)):
            request.headers = [each for each in request.headers if each[0] not in _CREDENTIALS]
        weight = 0
        for array in request.inputs.values():
            weight += array.nbytes
        weight = max(weight, request.wire_size)
        if self._has_no_room(weight):
            self._dispatch()  # An idle instance may be about to take some.
            if self._has_no_room(weight):
                raise Unavailable(
                    f"the queue of model {self._name} is full, with {self.waiting} requests; "
                    "try again later"
                )
        job = Job(self, request, listener, key, rows, weight)
        job.expires = min(job.arrived + self._queue_timeout, request.deadline or math.inf)
        if job.expires < self._expiry_alarm.due:
            self._expiry_alarm.set(job.expires)
        self._queue.add(job)
        self.waiting += 1
        self._waiting_bytes += weight
        self._unanswered += 1
        if not self._dispatch_due:
            # After this turn of the loop, so that requests read in the same turn go together.
            self._dispatch_due = True
            self._loop.call_soon(self._dispatch)
        return job

    def forget(self, job: Job) -> None:
        """A job has ended, in whatever way."""
        if job.queued:
            self._queue.remove(job)
            self._left_the_queue(job)
        self._queue.answered(monotonic())
        self._unanswered -= 1
        if self._all_answered and not self._unanswered and not self._all_answered.done():
            self._all_answered.set_result(None)

    def capacity_changed(self) -> None:
        self._dispatch()

    def call_raised(self, parts: list[Part], error: ServingError, merged: bool) -> None:
        if merged and self._settings.retry_failed_batches and not self._signature.streaming:
            middle = len(parts) // 2
            self._reruns.extendleft((parts[middle:], parts[:middle]))
            return
        if merged:  # The error may quote another caller's data.
            error = ServingError(
                f"model {self._name} failed on a batch that held this request; "
                "the server's log has the details"
            )
        for part in parts:
            part.fail(error)

    def call_never_started(self, parts: list[Part], error: ServingError) -> None:
        for part in parts:
            if part.resent:  # Perhaps reading it is what kills the worker.
                part.fail(error)
            part.resent = True
        self._reruns.appendleft(parts)
        self._dispatch()

    def _count_rows(self, request: InferRequest) -> int:
        try:
            return count_rows(request.inputs)
        except InvalidRequest:
            if self._signature.check_inputs:
                raise
            return 0  # The model judges its own inputs, and gets these alone.

    def _has_no_room(self, weight: int) -> bool:
        return self.waiting >= self._settings.max_queue_size or (
            self._waiting_bytes + weight > MAX_QUEUE_BYTES and self.waiting > 0
        )

    def _left_the_queue(self, job: Job) -> None:
        job.queued = False
        self.waiting -= 1
        self._waiting_bytes -= job.weight

    def _dispatch(self) -> None:
        self._dispatch_due = False
        while (self._reruns or self._queue) and (instance := self.pool.free_instance()):
            now = monotonic()
            if self._reruns:
                parts = self._reruns.popleft()
            else:
                batch = self._queue.take(now)
                if not isinstance(batch, list):
                    self._delay_alarm.set(batch)
                    return
                parts = []
                for job, start, stop in batch:
                    if stop == job.rows:
                        self._left_the_queue(job)
                    parts.append(job.cut(start, stop))
            self._run(instance, [part for part in parts if self._may_run(part.job, now)])

    def _may_run(self, job: Job, now: float) -> bool:
        if now >= job.expires:
            job.fail(self._expiry_error(job, now))
        elif not job.started:
            job.started = now
            job.expires = job.request.deadline or math.inf
        return not job.over

    def _run(self, instance: Instance, parts: list[Part]) -> None:
        if not parts:
            return
        self.stats.executions += 1
        try:
            instance.run(parts)
        except Exception as fault:
            error = as_serving_error(fault)
            for part in parts:
                part.fail(error)

    def _expire(self) -> None:
        now = monotonic()
        for job in self._queue.entries():
            if now >= job.expires:
                job.fail(self._expiry_error(job, now))
            else:
                self._expiry_alarm.set(job.expires)

    def _expiry_error(self, job: Job, now: float) -> ServingError:
        if now >= (job.request.deadline or math.inf):
            return TimedOut(f"the deadline passed while waiting for model {self._name}")
        return Unavailable(
            f"the request waited for model {self._name} longer than its queue_timeout_ms "
            f"({self._settings.queue_timeout_ms:g}), and did not run; try again later"
        )
