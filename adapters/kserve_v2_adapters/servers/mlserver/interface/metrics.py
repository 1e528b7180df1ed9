"""Histograms that a runtime adds to the server's metrics page."""

from kserve_v2 import ServerHandle
from kserve_v2.plugins import Metric


class _Worker:
    """The model that this worker runs."""

    server: ServerHandle
    name: str
    version: str


class Histogram:
    """The part of Prometheus's class that fits a metric kept in the front process."""

    def __init__(self, name: str, description: str) -> None:
        self._name = name
        self._description = description
        self._series: dict[tuple[str, str], Metric] = {}

    def labels(self, model_name: str, model_version: str) -> Metric:
        key = (model_name, model_version)
        if key not in self._series:
            labels = {"model_name": model_name, "model_version": model_version}
            self._series[key] = _Worker.server.metric(
                self._name, "histogram", self._description, labels
            )
        return self._series[key]


_histograms: dict[str, Histogram] = {}


def attach(server: ServerHandle, name: str, version: str) -> None:
    _Worker.server, _Worker.name, _Worker.version = server, name, version


def register(name: str, description: str) -> Histogram:
    """The histogram of this name, made if it is new."""
    if name not in _histograms:
        _histograms[name] = Histogram(name, description)
    return _histograms[name]


def log(**metrics: float) -> None:
    """Observe each value in the histogram that its keyword names."""
    for name, value in metrics.items():
        register(name, "").labels(_Worker.name, _Worker.version).observe(value)
