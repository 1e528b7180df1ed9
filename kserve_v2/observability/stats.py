"""A model version's running totals. Plain numbers, because they change on every request."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from kserve_v2.ipc.description import Description
from kserve_v2.protocol.datatypes import Array

# Why a request failed: the queue turned it away, the model failed it, or it was not valid.
REJECTED, BACKEND, OTHER = "REJECTED", "BACKEND", "OTHER"
SECOND_BUCKETS = [1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5]
SECOND_BUCKETS += [1.0, 2.5, 5.0, 10.0, 30.0, 60.0]


_MOST_UNSUMMED = 1024
Answer: TypeAlias = tuple[int, float, float]  # its rows, and the seconds that it waited and ran


def _counted(counts: list[int], seconds: Array) -> list[int]:
    more = np.bincount(np.searchsorted(SECOND_BUCKETS, seconds), minlength=len(counts))
    return list((more + counts).tolist())


def _no_counts() -> list[int]:
    return [0] * (len(SECOND_BUCKETS) + 1)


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
    queue_counts: list[int] = field(default_factory=_no_counts)  # by bucket
    latency_counts: list[int] = field(default_factory=_no_counts)
    last_arrival: float = 0.0  # on the monotonic clock
    batches: dict[int, Timed] = field(default_factory=dict)  # by rows
    cache_hits: Timed = field(default_factory=Timed)
    cache_misses: Timed = field(default_factory=Timed)
    _unsummed: list[Answer] = field(default_factory=list)

    def count_answers(self, answers: list[Answer]) -> None:
        self._unsummed += answers
        if len(self._unsummed) > _MOST_UNSUMMED:
            self.summed()

    def summed(self) -> "Stats":
        """Whoever reads the totals of answers calls this first. Adding in bulk is far cheaper."""
        if self._unsummed:
            rows, waited, ran = np.array(list(zip(*self._unsummed, strict=True)))
            self._unsummed = []
            self.succeeded += len(rows)
            self.rows += int(rows.sum())
            self.queue_seconds += float(waited.sum())
            self.compute_seconds += float(ran.sum())
            self.queue_counts = _counted(self.queue_counts, waited)
            self.latency_counts = _counted(self.latency_counts, waited + ran)
        return self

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


class Residency(NamedTuple):
    """The totals of a server that loads models on demand."""

    used_bytes: int
    limit_bytes: int
    waiting: int  # calls, for any model to load
    loads: Counter[str]  # by model
    evictions: Counter[str]


class MeasuredModel(Protocol):
    """A served model, as its metrics read it."""

    name: str
    version: str
    description: Description
    load_seconds: float
    memory_bytes: int

    @property
    def stats(self) -> Stats: ...

    @property
    def waiting(self) -> int: ...

    @property
    def restarts(self) -> int: ...
