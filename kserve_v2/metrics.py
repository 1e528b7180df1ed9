"""The metrics page. Labels are only the names of served models, so callers cannot grow them."""

from collections.abc import Callable, Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kserve_v2.repository.catalog import Catalog
from kserve_v2.repository.served import ServedModel

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_LABELS = ["model", "version"]
_COUNTERS: dict[str, tuple[str, Callable[[ServedModel], float]]] = {
    "rows": ("Rows answered; a request to an unbatched model is one.", lambda m: m.stats.rows),
    "executions": ("Calls into the model.", lambda m: m.stats.executions),
    "queue_seconds": ("Time that answered requests waited.", lambda m: m.stats.queue_seconds),
    "compute_seconds": ("Time that answered requests ran.", lambda m: m.stats.compute_seconds),
    "worker_restarts": ("Workers started as replacements.", lambda m: m.scheduler.pool.restarts),
}


class _Models(Collector):
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily(
            "kserve_v2_requests", "Inference requests that ended.", labels=[*_LABELS, "outcome"]
        )
        waiting = GaugeMetricFamily("kserve_v2_queue_depth", "Requests waiting.", labels=_LABELS)
        for model in self._catalog:
            labels, stats = [model.name, model.version], model.stats
            requests.add_metric([*labels, "success"], stats.succeeded)
            requests.add_metric([*labels, "failure"], stats.failed)
            requests.add_metric([*labels, "cancelled"], stats.cancelled)
            waiting.add_metric(labels, model.scheduler.waiting)
        yield requests
        yield waiting
        for name, (meaning, read) in _COUNTERS.items():
            counter = CounterMetricFamily(f"kserve_v2_{name}", meaning, labels=_LABELS)
            for model in self._catalog:
                counter.add_metric([model.name, model.version], read(model))
            yield counter


def metrics_page(catalog: Catalog) -> bytes:
    return generate_latest(_Models(catalog))
