"""The metrics page. Labels come only from the served models, so callers cannot grow them."""

import asyncio
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from kserve_v2.observability.host_metrics import gauges
from kserve_v2.observability.log_writer import dropped_lines
from kserve_v2.observability.model_metrics import ModelMetrics, Sample, histogram_samples
from kserve_v2.observability.stats import (
    BACKEND,
    OTHER,
    REJECTED,
    SECOND_BUCKETS,
    MeasuredModel,
    Residency,
    Stats,
)

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_MICRO = 1e6


@dataclass(frozen=True)
class _Series:
    """One for each model version; or with a `label`, one for each key of what `read` gives."""

    name: str
    kind: str
    meaning: str
    read: Callable[[MeasuredModel], float | dict[str, int]]
    label: str = ""


def _outcomes(model: MeasuredModel) -> dict[str, int]:
    stats = model.stats
    failed = stats.failures.total()
    return {"success": stats.answered.count, "failure": failed, "cancelled": stats.cancelled}


def _failures(model: MeasuredModel) -> dict[str, int]:
    counts = {reason: model.stats.failures[reason] for reason in (REJECTED, BACKEND, OTHER)}
    return counts | {"CANCELED": model.stats.cancelled}


def _counter(name: str, meaning: str, read: Callable[[MeasuredModel], float]) -> _Series:
    return _Series(name, "counter", meaning, read)


def _micro(name: str, meaning: str, read: Callable[[MeasuredModel], float]) -> _Series:
    return _counter(name, f"{meaning}, in microseconds.", lambda model: int(read(model) * _MICRO))


_ROWS = "Rows answered; a request to an unbatched model is one."
_CALLS = "Calls into the model."
_WAITED, _RAN = "Time that answered requests waited", "Time that answered requests ran"
_UNTIMED = "Always 0: the copies are timed with the call"
_OWN = (
    _Series("kserve_v2_requests_total", "counter", "Requests that ended.", _outcomes, "outcome"),
    _Series("kserve_v2_queue_depth", "gauge", "Requests waiting.", lambda m: m.waiting),
    _counter("kserve_v2_rows_total", _ROWS, lambda m: m.stats.rows),
    _counter("kserve_v2_executions_total", _CALLS, lambda m: m.stats.executions),
    _counter("kserve_v2_queue_seconds_total", f"{_WAITED}.", lambda m: m.stats.queue_seconds),
    _counter("kserve_v2_compute_seconds_total", f"{_RAN}.", lambda m: m.stats.compute_seconds),
    _counter(
        "kserve_v2_worker_restarts_total",
        "Workers started as replacements.",
        lambda m: m.restarts,
    ),
)
# The names that dashboards and autoscalers made for Triton ask for.
_NV = (
    _counter(
        "nv_inference_request_success", "Requests answered.", lambda m: m.stats.answered.count
    ),
    _Series("nv_inference_request_failure", "counter", "Requests failed.", _failures, "reason"),
    _counter("nv_inference_count", _ROWS, lambda m: m.stats.rows),
    _counter("nv_inference_exec_count", _CALLS, lambda m: m.stats.executions),
    _micro(
        "nv_inference_request_duration_us",
        "Time that answered requests took",
        lambda m: m.stats.answered.seconds,
    ),
    _micro("nv_inference_queue_duration_us", _WAITED, lambda m: m.stats.queue_seconds),
    _micro("nv_inference_compute_input_duration_us", _UNTIMED, lambda m: 0),
    _micro("nv_inference_compute_infer_duration_us", _RAN, lambda m: m.stats.compute_seconds),
    _micro("nv_inference_compute_output_duration_us", _UNTIMED, lambda m: 0),
    _Series(
        "nv_inference_pending_request_count",
        "gauge",
        "Requests waiting.",
        lambda m: m.waiting,
    ),
    _Series("nv_model_load_duration_secs", "gauge", "Time to load.", lambda m: m.load_seconds),
)
_NV_CACHE = (
    _counter("nv_cache_num_hits_per_model", "Cache hits.", lambda m: m.stats.cache_hits.count),
    _counter(
        "nv_cache_num_misses_per_model", "Cache misses.", lambda m: m.stats.cache_misses.count
    ),
    _micro("nv_cache_hit_duration_per_model", "Time on hits", lambda m: m.stats.cache_hits.seconds),
    _micro(
        "nv_cache_miss_duration_per_model", "Time on misses", lambda m: m.stats.cache_misses.seconds
    ),
)


_Histogram = tuple[
    Sequence[float], Sequence[int], float
]  # bounds, a count for each and one more, sum
_ROW_BUCKETS = [float(1 << power) for power in range(11)]


def _latency(stats: Stats) -> _Histogram:
    return SECOND_BUCKETS, stats.latency_counts, stats.queue_seconds + stats.compute_seconds


def _batch_sizes(stats: Stats) -> _Histogram:
    counts = [0] * (len(_ROW_BUCKETS) + 1)
    for rows, calls in stats.batches.items():
        counts[bisect_left(_ROW_BUCKETS, rows)] += calls.count
    return _ROW_BUCKETS, counts, sum(rows * calls.count for rows, calls in stats.batches.items())


_HISTOGRAMS: dict[str, tuple[str, Callable[[Stats], _Histogram]]] = {
    "kserve_v2_request_duration_seconds": ("Time from the queue to the answer.", _latency),
    "kserve_v2_queue_duration_seconds": (
        f"{_WAITED}.",
        lambda stats: (SECOND_BUCKETS, stats.queue_counts, stats.queue_seconds),
    ),
    "kserve_v2_batch_size": ("Rows in each call into the model.", _batch_sizes),
}


_MEMORY = _Series(
    "kserve_v2_model_memory_bytes", "gauge", "Its workers' own memory.", lambda m: m.memory_bytes
)
_Family = tuple[str, str, str, Iterable[Sample]]  # its name, kind and meaning


def _families(
    served: Iterable[MeasuredModel], own: ModelMetrics, residency: Residency | None
) -> Iterator[_Family]:
    models = {model: _labels(model) for model in served}
    cached = {m: labels for m, labels in models.items() if m.description.settings.response_cache}
    for_all = _OWN + _NV + (_MEMORY,) * bool(residency)
    for table, subjects in ((for_all, models), (_NV_CACHE if cached else (), cached)):
        for series in table:
            yield series.name, series.kind, series.meaning, _samples(series, subjects)
    for name, meaning, value in chain(gauges(), _memory_gauges(residency) if residency else ()):
        yield name, "gauge", meaning, [(name, {}, value)]
    if residency:
        for what, counts in (("loads", residency.loads), ("evictions", residency.evictions)):
            name = f"kserve_v2_model_{what}_total"
            samples = [(name, {"model": model}, counts[model]) for model in residency.loads]
            yield name, "counter", f"The model's {what}.", samples
    name, meaning = "kserve_v2_log_lines_dropped_total", "Log lines that nobody read in time."
    yield name, "counter", meaning, [(name, {}, dropped_lines())]
    for name, (meaning, read) in _HISTOGRAMS.items():
        each_model = (histogram_samples(name, models[m], *read(m.stats)) for m in models)
        yield name, "histogram", meaning, chain.from_iterable(each_model)
    for family in own.families.values():
        yield family.name, family.kind, family.description, family.samples()


def _memory_gauges(residency: Residency) -> Iterator[tuple[str, str, float]]:
    yield "kserve_v2_memory_used_bytes", "The memory of all workers.", residency.used_bytes
    yield "kserve_v2_memory_limit_bytes", "The bound on that memory.", residency.limit_bytes
    yield "kserve_v2_load_queue_depth", "Requests waiting for a model to load.", residency.waiting


@dataclass
class _Page(Collector):
    families: list[_Family]

    def collect(self) -> Iterator[Metric]:
        for name, kind, meaning, samples in self.families:
            family = Metric(name, meaning, kind)
            for sample in samples:
                family.add_sample(*sample)
            yield family


def _labels(model: MeasuredModel) -> dict[str, str]:
    tags = (model.description.config or {}).get("metric_tags", {})
    extra = {"_" + re.sub(r"\W", "_", key, flags=re.A): value for key, value in tags.items()}
    return {"model": model.name, "version": model.version, **extra}


def _samples(
    series: _Series, models: dict[MeasuredModel, dict[str, str]]
) -> Iterator[tuple[str, dict[str, str], float]]:
    for model, labels in models.items():
        value = series.read(model)
        if isinstance(value, dict):
            yield from ((series.name, labels | {series.label: k}, v) for k, v in value.items())
        else:
            yield series.name, labels, value


async def metrics_page(
    models: Iterable[MeasuredModel], own: ModelMetrics, residency: Residency | None
) -> bytes:
    """The values are read at one moment. Writing them takes far longer, so a thread does that."""
    families = _families(models, own, residency)
    read: list[_Family] = [(name, kind, about, list(each)) for name, kind, about, each in families]
    page = await asyncio.to_thread(generate_latest, _Page(read))
    # The library adds `_total` to each counter's heading; ours are named in full already.
    return re.sub(
        rb"(?m)^(# HELP \S+)_total( .*\n# TYPE \S+)_total counter$", rb"\1\2 counter", page
    )
