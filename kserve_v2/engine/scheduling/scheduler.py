"""Drives one model version: admits requests, and feeds batches to its free instances."""

import asyncio
import math
from collections import Counter, deque
from collections.abc import Callable, Hashable
from time import monotonic
from typing import NamedTuple, TypeAlias

from kserve_v2.engine.scheduling.job import Job, Part
from kserve_v2.engine.scheduling.merging import BatchKeys
from kserve_v2.engine.scheduling.policy import Batch, BatchQueue
from kserve_v2.engine.scheduling.timer import Timer
from kserve_v2.engine.supervision.instance import Instance
from kserve_v2.engine.supervision.pool import Pool
from kserve_v2.engine.supervision.tasks import RunningCall
from kserve_v2.observability.stats import BACKEND, REJECTED, Answer, Stats
from kserve_v2.protocol.checks import count_rows
from kserve_v2.protocol.errors import (
    InvalidRequest,
    ServingError,
    TimedOut,
    Unavailable,
    as_serving_error,
    of_kind,
    quoted,
)
from kserve_v2.protocol.messages import Form, InferRequest, Listener
from kserve_v2.protocol.schedule import UNSCHEDULED, Schedule
from kserve_v2.protocol.tensors import bad_input, bytes_held

MAX_QUEUE_BYTES = 512 << 20
_SURELY_ALONE = 16  # requests in a row that met no other
_MOST_EMPTY_PARTS = 64


Work: TypeAlias = list[Job | Part]


class _Measures(NamedTuple):
    """The same for all requests of one form."""

    scheduler: "Scheduler"  # A sequence may stay with the copy that this one replaces.
    rows: int
    batch_key: Hashable
    nbytes: int


class Scheduler:
    def __init__(self, pool: Pool, stats: Stats) -> None:
        """The pool has started."""
        self.pool = pool
        self.source = pool.source
        self.description = pool.description
        self.stats = stats
        self.waiting = 0
        self._signature = pool.description.signature
        self._settings = settings = pool.description.settings
        self._by_level = settings.by_level()
        self._waiting_by_level: Counter[int] = Counter()
        self._waiting_bytes = 0
        self._unanswered = self._lone_streak = 0
        self._name = quoted(self.source.name)
        self._loop = asyncio.get_running_loop()
        self._keys = BatchKeys(self._signature, settings.vary_headers)
        self.answers: list[Answer] = []
        self._queue = self._new_queue()
        self._enqueue: Callable[[Job], None] = self._queue.add
        self._usual_terms = self._terms_of(UNSCHEDULED)
        self._terms_vary = bool(settings.vary_headers)
        self._reruns: deque[Work] = deque()
        self._dispatch_due = False
        self._delay_timer = Timer(self._dispatch)
        self._expiry_timer = Timer(self._expire)
        pool.work_for(self)

    @property
    def is_idle(self) -> bool:
        """Whether every accepted request has been answered."""
        return not self._unanswered

    @property
    def fault(self) -> str:
        """Why the model cannot serve just now, if it cannot."""
        return "" if self.pool.can_serve else self.pool.failure or "its worker has died or hangs"

    async def stop(self) -> None:
        self.fail_waiting(Unavailable(f"model {self._name} is being unloaded"))
        self._delay_timer.clear()
        self._expiry_timer.clear()
        await self.pool.stop()

    def submit(self, request: InferRequest, listener: Listener) -> Job:
        """Queue a checked request. The listener hears nothing before this returns."""
        # While a dead worker is being replaced, requests wait for the new one.
        if self.pool.failure and (fault := self.fault):
            raise Unavailable(f"model {self._name} is not ready: {fault}")
        measures = request.form.measures
        if measures is None or measures[0] is not self:
            measures = request.form.measures = self._measure(request.form)
        _, rows, key, weight = measures
        level, most, timeout = self._usual_terms
        if self._terms_vary or request.schedule is not UNSCHEDULED:
            level, most, timeout = self._terms_of(request.schedule)
            if key and self._settings.vary_headers:
                key = self._keys.with_headers(key, request.headers)
        if request.streaming:
            rows, key = 0, None
        if request.wire_size > weight:
            weight = request.wire_size
        elif not request.wire_size:  # It comes from another model.
            weight = bytes_held(request.inputs)
        if self.waiting >= most or self._waiting_bytes + weight > MAX_QUEUE_BYTES:
            self._check_room(level, most, weight)
        job = Job(self, request, listener, key, rows, level, weight, timeout)
        if request.deadline and request.deadline < job.expires:
            job.expires = request.deadline
        if job.expires < self._expiry_timer.due:
            self._expiry_timer.set(job.expires)
        self._enqueue(job)
        self.stats.last_arrival = job.arrived
        self.waiting += 1
        self._waiting_bytes += weight
        if level:
            self._waiting_by_level[level] += 1
        self._unanswered += 1
        if self._dispatch_due:
            self._lone_streak = 0
            return job
        self._lone_streak = self._lone_streak + 1 if self._unanswered == 1 else 0
        if self._lone_streak > _SURELY_ALONE and job.expires - job.arrived > 1:
            self._dispatch()  # Nobody will join it, so it need not wait for the loop's turn to end.
        else:
            self._dispatch_soon()
        return job

    def _terms_of(self, schedule: Schedule) -> tuple[int, int, float]:
        """A request's level, how many may wait at that level, and how long it may wait."""
        level = self._settings.level_of(schedule.priority)
        settings = self._by_level.get(level, self._settings) if level else self._settings
        timeout = settings.queue_timeout_ms / 1000 or math.inf
        if schedule.timeout and settings.allow_timeout_override:
            timeout = min(timeout, schedule.timeout / 1e6)
        return level, settings.max_queue_size, timeout

    def count_answers(self, now: float) -> None:
        """Once for all that a message from a worker has answered."""
        if answers := self.answers:
            self._unanswered -= len(answers)
            self._queue.answered(now, len(answers))
            self.stats.count_answers(answers)
            answers.clear()

    def forget(self, job: Job, error: ServingError | None) -> None:
        now = monotonic()
        if job.queued:
            self._dequeue(job)
            self._left_the_queue(job)
        self._queue.answered(now)
        self._unanswered -= 1
        if error:
            self.stats.count_failure(BACKEND if job.started else REJECTED, now - job.arrived)
        else:
            self.stats.cancelled += 1

    def fail_waiting(self, error: ServingError) -> None:
        for job in self._queued_jobs() + [task.job for each in self._reruns for task in each]:
            job.fail(error)

    def instances_changed(self) -> None:
        self._dispatch()

    def call_returned(self, call: RunningCall, seconds: float) -> None:
        self.stats.count_batch(call.rows or 1, seconds)
        if 1 < len(call.tasks) >= self.waiting and not self._reruns and not self._dispatch_due:
            # Callers who have just been answered tend to be back at once. One look at the sockets
            # lets them join the few that wait; else two half batches would take turns for ever.
            self._dispatch_due = True
            self._loop.call_soon(self._loop.call_soon, self._dispatch)
        elif self.waiting or self._reruns:
            self._dispatch()

    def call_raised(self, work: Work, error: ServingError, merged: bool) -> None:
        settings = self._settings
        runs_once = self._signature.streaming or settings.sequences
        if merged and settings.retry_failed_batches and not runs_once:
            middle = len(work) // 2
            self._reruns.extendleft((work[middle:], work[:middle]))
            return
        if merged:  # The error may quote another caller's data.
            error = ServingError(
                f"model {self._name} failed on a batch that held this request; "
                "the server's log has the details"
            )
        for task in work:
            task.fail(error)

    def call_never_started(self, work: Work, error: ServingError) -> None:
        for task in work:
            if task.resent:  # Perhaps reading it is what kills the worker.
                task.fail(error)
            task.resent = True
        self._reruns.appendleft(work)
        self._dispatch()

    def _new_queue(self) -> BatchQueue[Job]:
        settings = self._settings
        return BatchQueue(
            settings.max_batch_size,
            settings.max_delay_ms / 1000,
            # A sequence's next request waits for its last, so arrivals say nothing of company.
            fixed_delay=self.source.dialect.fixed_delay or settings.sequences,
            preferred=settings.preferred_batch_sizes,
            merge=settings.merge_requests,
        )

    def _dequeue(self, job: Job) -> None:
        self._queue.remove(job)

    def _demote(self, job: Job) -> None:
        self._queue.demote(job)

    def _queued_jobs(self) -> list[Job]:
        return self._queue.entries()

    def _measure(self, form: Form) -> _Measures:
        rows = self._count_rows(form) if self._settings.max_batch_size else 0
        key = self._keys.of(form) if rows and self._settings.merge_requests else None
        nbytes = sum(math.prod(shape) * dtype.itemsize for _, dtype, shape in form.inputs)
        if not nbytes and rows > _MOST_EMPTY_PARTS * self._settings.max_batch_size:
            name, _, shape = form.inputs[0]
            fault = f"shape {list(shape)} has {rows} rows but no values; send fewer rows"
            raise bad_input(name, fault)
        return _Measures(self, rows, key, nbytes)

    def _count_rows(self, form: Form) -> int:
        """0 for a request that runs whole and alone."""
        try:
            rows = count_rows(form.inputs)
        except InvalidRequest:
            if self._signature.check_inputs:
                raise
            return 0  # The model judges its own inputs.
        settings = self._settings
        if rows <= settings.max_batch_size:
            return rows
        if settings.oversize == "whole":
            return 0
        if settings.oversize == "refuse" or self._signature.streaming:
            raise too_many_rows(self.source.name, form, rows, settings.max_batch_size)
        return rows

    def _check_room(self, level: int, most: int, weight: int) -> None:
        self._dispatch()  # An idle instance may be about to take some.
        waiting = self._waiting_by_level[level] if level else self.waiting
        if waiting >= most or (self.waiting and self._waiting_bytes + weight > MAX_QUEUE_BYTES):
            raise queue_full(self.source.name, waiting)

    def _left_the_queue(self, job: Job) -> None:
        job.queued = False
        self.waiting -= 1
        if job.level:
            self._waiting_by_level[job.level] -= 1
        self._waiting_bytes -= job.weight

    def _dispatch_soon(self) -> None:
        """After this turn of the loop, so that requests read in the same turn go together."""
        if not self._dispatch_due:
            self._dispatch_due = True
            self._loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._dispatch_due = False
        while (self._reruns or self._queue) and (instance := self.pool.free_instance()):
            now = monotonic()
            if self._reruns:
                work, is_late = self._reruns.popleft(), True
            else:
                batch = self._queue.take(now)
                if not isinstance(batch, list):
                    self._delay_timer.set(batch)
                    return
                work, is_late = self._start(batch, now)
            if is_late:
                for task in work:  # Failing one request may end another of the same caller's.
                    self._may_run(task.job, now)
                work = [task for task in work if not task.job.over]
            self._run(instance, work)

    def _start(self, batch: Batch[Job], now: float) -> tuple[Work, bool]:
        """The batch's tasks, and whether the time of any is up."""
        work: Work = []
        is_late = False
        for job, start, stop in batch:
            if stop == job.rows:
                self._left_the_queue(job)
            work.append(job.cut(start, stop) if start or job.queued else job)
            if now >= job.expires:
                is_late = True
            elif not job.started:
                job.started, job.expires = now, job.request.deadline or math.inf
        return work, is_late

    def _may_run(self, job: Job, now: float) -> bool:
        if now >= job.expires and (error := self._expiry_error(job, now)):
            job.fail(error)
        elif not job.started:
            job.started = now
            job.expires = job.request.deadline or math.inf
        return not job.over

    def _run(self, instance: Instance, work: Work) -> RunningCall | None:
        if not work:
            return None
        self.stats.executions += 1
        try:
            return instance.run(work)
        except Exception as fault:
            error = as_serving_error(fault)
            for task in work:
                task.fail(error)
            return None

    def _expire(self) -> None:
        now = monotonic()
        for job in self._queued_jobs():
            if now >= job.expires and job.queued:
                if error := self._expiry_error(job, now):
                    job.fail(error)
                    continue
                job.expires = job.request.deadline or math.inf
                self._demote(job)
            self._expiry_timer.set(job.expires)

    def _expiry_error(self, job: Job, now: float) -> ServingError | None:
        """None if a late request only loses its place."""
        if now >= (job.request.deadline or math.inf):
            return TimedOut(f"the deadline passed while waiting for model {self._name}")
        if self._by_level.get(job.level, self._settings).on_queue_timeout == "delay":
            return None
        return Unavailable(
            f"Request timeout expired: it waited for model {self._name} longer than its own "
            f"timeout or the model's queue_timeout_ms ({(job.expires - job.arrived) * 1000:.6g} "
            "ms), and did not run; try again later"
        )


def queue_full(model: str, waiting: int) -> Unavailable:
    return Unavailable(
        f"Exceeds maximum queue size: the queue of model {quoted(model)} is full, "
        f"with {waiting} requests; try again later"
    )


def too_many_rows(model: str, form: Form, rows: int, most: int) -> InvalidRequest:
    error = InvalidRequest(
        f"input {quoted(form.inputs[0][0])} has a batch of {rows} rows, but the "
        f"batch-size must be <= {most} for model {quoted(model)} (its max_batch_size); send fewer"
    )
    return of_kind(error, "too_many_rows", most=most)
