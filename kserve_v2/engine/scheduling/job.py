"""One accepted request, from the queue to its last reply."""

from collections.abc import Hashable
from time import monotonic
from typing import Protocol

from kserve_v2.api.source import ModelSource
from kserve_v2.engine.scheduling.merging import rejoin
from kserve_v2.engine.scheduling.policy import Entry
from kserve_v2.engine.supervision.tasks import Task
from kserve_v2.observability.stats import Stats
from kserve_v2.protocol.errors import ServingError, as_serving_error
from kserve_v2.protocol.messages import InferRequest, InferResponse, Listener


class JobOwner(Protocol):
    source: ModelSource
    stats: Stats

    def forget(self, job: "Job", error: ServingError | None, cancelled: bool) -> None: ...


class Job(Entry):
    __slots__ = (
        "_listener",
        "_parts",
        "_pieces",
        "_scheduler",
        "expires",
        "over",
        "queued",
        "request",
        "started",
        "weight",
    )
    expires: float

    def __init__(
        self,
        scheduler: JobOwner,
        request: InferRequest,
        listener: Listener,
        key: Hashable,
        rows: int,
        level: int,
        weight: int,
    ) -> None:
        super().__init__(key, rows, monotonic(), level)
        self.request = request
        self.weight = weight
        self.started = 0.0
        self.queued = True
        self.over = False
        self._scheduler = scheduler
        self._listener = listener
        self._parts: list[Part] = []  # those not yet answered
        self._pieces: dict[int, InferResponse] | None = None

    def cancel(self) -> None:
        self._end(None, True)

    def acknowledge(self) -> None:
        for part in self._parts:
            if part.call:
                part.call.instance.acknowledge(part)

    def fail(self, error: ServingError) -> None:
        if self._end(error, False):
            self._listener.on_error(error)

    def cut(self, start: int, stop: int) -> "Part":
        part = Part(self, start, stop)
        self._parts.append(part)
        return part

    def respond(self, part: "Part", response: InferResponse) -> None:
        if self.over:
            return
        try:
            if response.final:
                self._parts.remove(part)
            if part.rows < self.rows:
                pieces = self._pieces = self._pieces or {}
                pieces[part.start] = response
                if self.queued or self._parts:
                    return
                response = rejoin([pieces[start] for start in sorted(pieces)])
                response.compute_seconds = monotonic() - self.started
            source = self._scheduler.source
            response.model_name, response.model_version = source.name, source.version
            response.id = self.request.id
            response.queue_seconds = self.started - self.arrived
            self._listener.on_response(response)
        except Exception as error:
            self.fail(as_serving_error(error))
            return
        if response.final and self._end(None, False):
            self._scheduler.stats.count_success(self.rows or 1, response)

    def _end(self, error: ServingError | None, cancelled: bool) -> bool:
        if self.over:
            return False
        self.over = True
        self._pieces = None
        while self._parts:
            part = self._parts.pop()
            if part.call:
                part.call.instance.cancel(part)
        self._scheduler.forget(self, error, cancelled)
        return True


class Part(Task):
    """The rows of a job that go into one call; usually all of them."""

    __slots__ = ("job", "resent", "start")

    def __init__(self, job: Job, start: int, stop: int) -> None:
        self.job = job
        self.start = start
        self.resent = False
        self.request = job.request
        self.rows = stop - start
        self.call = self.sequence_slot = None
        self.inputs = job.request.inputs
        if self.rows < job.rows:
            self.inputs = {name: array[start:stop] for name, array in self.inputs.items()}

    def respond(self, response: InferResponse) -> None:
        self.job.respond(self, response)

    def fail(self, error: ServingError) -> None:
        self.job.fail(error)
