"""One accepted request, from the queue to its last reply."""

from collections.abc import Hashable
from time import monotonic
from typing import Any, Protocol

from kserve_v2.api.source import ModelSource
from kserve_v2.engine.scheduling.merging import rejoin
from kserve_v2.engine.scheduling.policy import Entry
from kserve_v2.engine.supervision.tasks import Task
from kserve_v2.observability.stats import Answer
from kserve_v2.protocol.errors import ServingError, as_serving_error
from kserve_v2.protocol.messages import InferRequest, InferResponse, Listener


class JobOwner(Protocol):
    source: ModelSource
    answers: list[Answer]  # those that it has yet to count

    def forget(self, job: "Job", error: ServingError | None) -> None:
        """The job has failed; or with no error, was cancelled."""


class Job(Entry, Task):
    """It is its own task, unless it has too many rows for one call."""

    # Few jobs use these, so they cost nothing to set up.
    resent = False
    unread = 0
    sequence: Any = None  # for a SequenceScheduler
    _parts: "dict[Part, InferResponse | None] | None" = None  # in the order of their rows

    def __init__(
        self,
        owner: JobOwner,
        request: InferRequest,
        listener: Listener,
        key: Hashable,
        rows: int,
        level: int,
        weight: int,
        timeout: float,
    ) -> None:
        self._owner = owner
        self.request = request
        self._listener = listener
        self.key = key
        self.rows = rows
        self.level = level
        self.weight = weight
        self.arrived = now = monotonic()
        self.expires = now + timeout
        self.inputs = request.inputs
        self.call = self.sequence_slot = None
        self.taken = 0
        self.started = 0.0
        self.queued = True
        self.over = False

    @property
    def job(self) -> "Job":
        return self

    def cancel(self) -> None:
        self._end(None)

    def acknowledge(self) -> None:
        if self.call:
            self.call.instance.acknowledge(self)

    def fail(self, error: ServingError) -> None:
        if self._end(error):
            self._listener.on_error(error)

    def respond(self, response: InferResponse) -> None:
        source = self._owner.source
        response.model_name, response.model_version = source.name, source.version
        response.id = self.request.id
        response.queue_seconds = waited = self.started - self.arrived
        try:
            self._listener.on_response(response)
        except Exception as error:
            self.fail(as_serving_error(error))
        if response.final and not self.over:
            self.over = True
            self._owner.answers.append((self.rows or 1, waited, response.compute_seconds))

    def cut(self, start: int, stop: int) -> "Part":
        self._parts = self._parts or {}
        self._parts[part := Part(self, start, stop)] = None
        return part

    def collect(self, part: "Part", response: InferResponse) -> None:
        assert self._parts is not None
        self._parts[part] = response
        if self.queued or not all(self._parts.values()):
            return
        pieces, self._parts = list(filter(None, self._parts.values())), None
        try:
            whole = rejoin(pieces)
        except Exception as error:
            self.fail(as_serving_error(error))
        else:
            whole.compute_seconds = monotonic() - self.started
            self.respond(whole)

    def _end(self, error: ServingError | None) -> bool:
        if self.over:
            return False
        tasks, self._parts, self.over = [self, *(self._parts or ())], None, True
        for task in tasks:
            if task.call:
                task.call.instance.cancel(task)
        self._owner.forget(self, error)
        return True


class Part(Task):
    """Some rows of a job."""

    def __init__(self, job: Job, start: int, stop: int) -> None:
        self.job, self.request, self.rows = job, job.request, stop - start
        self.inputs = {name: array[start:stop] for name, array in job.inputs.items()}
        self.call = self.sequence_slot = None
        self.unread, self.resent = 0, False

    def respond(self, response: InferResponse) -> None:
        self.job.collect(self, response)

    def fail(self, error: ServingError) -> None:
        self.job.fail(error)
