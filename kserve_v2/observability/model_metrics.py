"""The metrics that models make for themselves. They outlive a worker, but not an unload."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from typing import TypeAlias

from kserve_v2.api.handle import BUCKETS
from kserve_v2.protocol.errors import ServingError

MAX_SERIES = 10_000
_OBSERVED = ("histogram", "summary")
_RESERVED = ("kserve_v2_", "nv_inference_", "nv_cache_", "nv_cpu_", "nv_model_")

Labels: TypeAlias = tuple[tuple[str, str], ...]
Sample: TypeAlias = tuple[str, dict[str, str], float]


@dataclass
class _Series:
    bounds: tuple[float, ...]
    counts: list[int]
    short_bounds: bool
    value: float = 0.0  # of a histogram, the sum
    owners: set[str] = field(default_factory=set)


@dataclass
class Family:
    name: str
    kind: str
    description: str
    series: dict[Labels, _Series] = field(default_factory=dict)

    def samples(self) -> Iterator[Sample]:
        for pairs, series in self.series.items():
            labels = dict(pairs)
            if self.kind in _OBSERVED:
                samples = histogram_samples(
                    self.name,
                    labels,
                    series.bounds,
                    series.counts,
                    series.value,
                    series.short_bounds,
                )
                yield from samples if self.kind == "histogram" else samples[-2:]
            else:
                yield self.name, labels, series.value


def histogram_samples(
    name: str,
    labels: dict[str, str],
    bounds: Sequence[float],
    counts: Sequence[int],
    total: float,
    short: bool = False,
) -> list[Sample]:
    written = [repr(bound).removesuffix(".0" if short else "") for bound in bounds]
    buckets = zip([*written, "+Inf"], accumulate(counts), strict=True)
    return [
        *((f"{name}_bucket", labels | {"le": bound}, count) for bound, count in buckets),
        (f"{name}_count", labels, sum(counts)),
        (f"{name}_sum", labels, total),
    ]


class ModelMetrics:
    def __init__(self) -> None:
        self.families: dict[str, Family] = {}

    def make(
        self,
        owner: str,
        series: tuple[str, Labels],
        kind: str,
        description: str,
        bounds: tuple[float, ...],
        short_bounds: bool = False,
    ) -> None:
        name, labels = series
        family = self.families.get(name) or Family(name, kind, description)
        if name.startswith(_RESERVED):
            raise ServingError(f"the metric name {name} is the server's own; choose another")
        if family.kind != kind:
            raise ServingError(f"the metric {name} is a {family.kind} already; choose another name")
        if labels not in family.series:
            if len(family.series) >= MAX_SERIES:
                raise ServingError(f"the metric {name} has {MAX_SERIES} series; use fewer labels")
            family.series[labels] = _Series(bounds, [0] * (len(bounds) + 1), short_bounds)
        family.series[labels].owners.add(owner)
        self.families[name] = family

    def update(self, key: tuple[str, Labels], how: str, value: float, times: int = 1) -> None:
        if series := self._find(*key):
            series.value = value if how == "set" else series.value + value * times
            if how == "observe":
                series.counts[bisect_left(series.bounds, value)] += times

    def record(self, owner: str, name: str, kind: str, labels: Labels, value: float) -> None:
        """Add to a series of the server's own, or observe in it. It is made if it is new."""
        if self._find(name, labels) is None:
            with suppress(ServingError):  # A model has taken the name.
                self.make(owner, (name, labels), kind, name.replace("_", " "), BUCKETS)
        self.update((name, labels), "observe" if kind in _OBSERVED else "add", value)

    def read(self, key: tuple[str, Labels]) -> float:
        series = self._find(*key)
        return series.value if series else 0.0

    def forget(self, owner: str) -> None:
        for name, family in list(self.families.items()):
            for labels, series in list(family.series.items()):
                series.owners.discard(owner)
                if not series.owners:
                    del family.series[labels]
            if not family.series:
                del self.families[name]

    def _find(self, name: str, labels: Labels) -> _Series | None:
        family = self.families.get(name)
        return family.series.get(labels) if family else None
