"""Drives a model whose requests come in sequences."""

import asyncio
import math
from time import monotonic
from typing import cast
from weakref import WeakSet

from kserve_v2.engine.scheduling.job import Job
from kserve_v2.engine.scheduling.scheduler import Scheduler, Work
from kserve_v2.engine.scheduling.sequences import Sequence, SequenceQueue
from kserve_v2.engine.scheduling.timer import Timer
from kserve_v2.engine.supervision.instance import Instance
from kserve_v2.engine.supervision.pool import Pool
from kserve_v2.engine.supervision.tasks import RunningCall
from kserve_v2.ipc.messages import (
    DropSequence,
)
from kserve_v2.observability.stats import Stats
from kserve_v2.protocol.errors import InvalidRequest, ServingError, TimedOut, of_kind, quoted
from kserve_v2.protocol.messages import Form, InferRequest, Listener


class SequenceScheduler(Scheduler):
    """A sequence that misses a request is broken off: the rest would run on the wrong state."""

    def __init__(self, pool: Pool, stats: Stats) -> None:
        super().__init__(pool, stats)
        self._replaced: WeakSet[SequenceScheduler] = WeakSet()
        settings = self._settings
        idle = settings.sequence_idle_ms / 1000 or math.inf
        self._sequences = SequenceQueue(settings.max_sequences, idle, self._new_queue, self._drop)
        self._calls: dict[RunningCall, list[Sequence[Job]]] = {}
        self._enqueue = lambda job: self._sequences.add(job, job.request.schedule)
        self._idle_timer = Timer(self._dispatch)
        self.instances_changed()

    def follow(self, old: "SequenceScheduler") -> None:
        """This copy replaces that one, whose open sequences still go there."""
        self._replaced |= {old, *old._replaced}

    def holds(self, id: int | str) -> bool:
        """Whether that sequence is open here, or on a copy that this one has replaced."""
        return any(each._sequences.is_open(id) for each in (self, *self._replaced))

    def submit(self, request: InferRequest, listener: Listener) -> Job:
        id = request.schedule.sequence_id
        if not id:
            error = InvalidRequest(
                f'model {self._name} takes sequences; send the parameter "sequence_id", '
                'and "sequence_start": true with the first request'
            )
            raise of_kind(error, "no_sequence")
        if not request.schedule.sequence_start and not self._sequences.is_open(id):
            for old in self._replaced:
                if old._sequences.is_open(id):
                    return old.submit(request, listener)
            error = InvalidRequest(
                f"sequence {quoted(id)} of model {self._name} has not started, has ended, was idle "
                f"for {self._settings.sequence_idle_ms:g} ms or lost a request; "
                'begin again with "sequence_start": true'
            )
            raise of_kind(error, "no_sequence_start", id=id)
        job = super().submit(request, listener)
        for old in self._replaced if request.schedule.sequence_start else ():
            old._sequences.close(id, monotonic())
            old._dispatch_soon()
        return job

    @property
    def is_idle(self) -> bool:
        return super().is_idle and not self._sequences

    async def stop(self) -> None:
        await super().stop()
        self.instances_changed()
        self._idle_timer.clear()

    def forget(self, job: Job, error: ServingError | None) -> None:
        sequence = job.sequence
        _, _, _, started, ended = job.request.schedule
        # A start that the model refuses begins nothing, and must not hold a slot.
        refused = started and error is not None and error.status == InvalidRequest.status
        if sequence and not ended and (error is None or refused or isinstance(error, TimedOut)):
            self._fail_soon(self._sequences.break_off(sequence, monotonic()), "lost a request")
        super().forget(job, error)
        self._dispatch_soon()

    def instances_changed(self) -> None:
        alive = self.pool.instances
        for instance in [each for each in self._sequences.lanes if each not in alive]:
            self._fail_soon(self._sequences.close_lane(instance), "lost its state with its worker")
        self._calls = {call: each for call, each in self._calls.items() if call.instance in alive}
        for instance in alive:
            if instance not in self._sequences.lanes:
                self._sequences.open_lane(instance)
        self._dispatch()

    def call_returned(self, call: RunningCall, seconds: float) -> None:
        for sequence in self._calls.pop(call, ()):
            self._sequences.returned(sequence, monotonic())
        self.stats.count_batch(call.rows or 1, seconds)
        self._dispatch()

    def call_never_started(self, work: Work, error: ServingError) -> None:
        for task in work:
            task.fail(error)

    def _count_rows(self, form: Form) -> int:
        rows = super()._count_rows(form)
        if rows > 1:
            raise InvalidRequest(f"a request of a sequence has one row, but this has {rows}")
        return rows

    def _dequeue(self, job: Job) -> None:
        self._fail_soon(self._sequences.remove(job, monotonic()), "lost a request")

    def _queued_jobs(self) -> list[Job]:
        return self._sequences.entries()

    def _demote(self, job: Job) -> None:
        """Its place is its sequence's."""

    def _dispatch(self) -> None:
        self._dispatch_due = False
        now = monotonic()
        self._idle_timer.set(self._sequences.expire(now))
        for lane in list(self._sequences.lanes.values()):
            instance = cast(Instance, lane.owner)
            while lane.queue and instance.is_free:
                batch = lane.queue.take(now)
                if not isinstance(batch, list):
                    self._delay_timer.set(batch)
                    break
                self._run_next(instance, self._start(batch, now)[0], now)

    def _run_next(self, instance: Instance, work: Work, now: float) -> None:
        sequences = [self._sequences.started(task.job) for task in work]
        for task, sequence in zip(work, sequences, strict=True):
            task.sequence_slot = sequence.slot, sequence.serial
            task.job.sequence = sequence
            if not self._may_run(task.job, now) and not task.request.schedule.sequence_end:
                self._fail_soon(self._sequences.break_off(sequence, now), "lost a request")
        if call := self._run(instance, [task for task in work if not task.job.over]):
            self._calls[call] = sequences
        else:
            for sequence in sequences:
                self._sequences.returned(sequence, now)

    def _fail_soon(self, jobs: list[Job], fault: str) -> None:
        """Not at once, because a caller who hears may act on the queue that is being changed."""
        for job in jobs:
            id = quoted(job.request.schedule.sequence_id)
            error = ServingError(f"sequence {id} of model {self._name} {fault}; start it again")
            asyncio.get_running_loop().call_soon(job.fail, error)

    def _drop(self, sequence: Sequence[Job]) -> None:
        assert sequence.lane is not None
        cast(Instance, sequence.lane.owner).tell(DropSequence(sequence.slot, sequence.serial))
