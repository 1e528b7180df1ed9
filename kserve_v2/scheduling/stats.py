"""A model version's running totals. Plain numbers, because they change on every request."""

from collections import Counter
from dataclasses import dataclass, field

from kserve_v2.protocol.messages import InferResponse

# Why a request failed: the queue turned it away, the model failed it, or it was not valid.
REJECTED, BACKEND, OTHER = "REJECTED", "BACKEND", "OTHER"


@dataclass(slots=True)
class Timed:
    count: int = 0
    seconds: float = 0.0

    def add(self, seconds: float) -> None:
        self.count += 1
        self.seconds += seconds


@dataclass(slots=True)
class Stats:
    succeeded: int = 0  # not counting cache hits
    failures: Counter[str] = field(default_factory=Counter)
    failed_seconds: float = 0.0
    cancelled: int = 0
    rows: int = 0
    executions: int = 0
    queue_seconds: float = 0.0
    compute_seconds: float = 0.0
    last_arrival: float = 0.0  # on the monotonic clock
    batches: dict[int, Timed] = field(default_factory=dict)  # by rows
    cache_hits: Timed = field(default_factory=Timed)
    cache_misses: Timed = field(default_factory=Timed)

    def count_success(self, rows: int, response: InferResponse) -> None:
        self.succeeded += 1
        self.rows += rows
        self.queue_seconds += response.queue_seconds
        self.compute_seconds += response.compute_seconds

    def count_failure(self, reason: str, seconds: float = 0.0) -> None:
        self.failures[reason] += 1
        self.failed_seconds += seconds

    def count_batch(self, rows: int, seconds: float) -> None:
        if rows not in self.batches:
            self.batches[rows] = Timed()
        self.batches[rows].add(seconds)

    @property
    def answered(self) -> Timed:
        """Every success, with its whole time in the server."""
        seconds = self.queue_seconds + self.compute_seconds + self.cache_hits.seconds
        return Timed(self.succeeded + self.cache_hits.count, seconds)
