"""What the server does for a model: logs, metrics and model control."""

import logging
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

from kserve_v2_adapters.servers.triton.pb_utils import worker
from kserve_v2_adapters.servers.triton.pb_utils.arguments import (
    text,
)
from kserve_v2_adapters.servers.triton.pb_utils.errors import (
    TritonModelException,
    as_model_exceptions,
)

_log = logging.getLogger("kserve_v2.api.model")


class _LogLevel(Enum):
    INFO, WARNING, ERROR, VERBOSE = logging.INFO, logging.WARNING, logging.ERROR, logging.DEBUG


class Logger:
    LogLevel = _LogLevel
    INFO, WARNING, ERROR, VERBOSE = _LogLevel

    @staticmethod
    def log(message: str, level: _LogLevel = _LogLevel.INFO) -> None:
        if not isinstance(level, _LogLevel):
            raise TypeError(f"level must be one of Logger's, like Logger.INFO; got {level!r}")
        _log.log(level.value, "%s", text("message", message))

    @staticmethod
    def log_info(message: str) -> None:
        Logger.log(message)

    @staticmethod
    def log_warn(message: str) -> None:
        Logger.log(message, Logger.WARNING)

    @staticmethod
    def log_error(message: str) -> None:
        Logger.log(message, Logger.ERROR)

    @staticmethod
    def log_verbose(message: str) -> None:
        Logger.log(message, Logger.VERBOSE)


class Metric:
    def __init__(self, series: Any) -> None:
        self._series = series

    def increment(self, value: float) -> None:
        with as_model_exceptions():
            self._series.add(value)

    def set(self, value: float) -> None:
        with as_model_exceptions():
            self._series.set(value)

    def observe(self, value: float) -> None:
        with as_model_exceptions():
            self._series.observe(value)

    def value(self) -> float:
        with as_model_exceptions():
            return float(self._series.value())


class MetricFamily:
    COUNTER, GAUGE, HISTOGRAM = "counter", "gauge", "histogram"

    def __init__(self, name: str, description: str, kind: Any) -> None:
        if kind not in (self.COUNTER, self.GAUGE, self.HISTOGRAM):
            raise TypeError(f"kind must be one of MetricFamily's, like COUNTER; got {kind!r}")
        self._family = text("name", name), kind, text("description", description)

    def Metric(
        self, labels: Mapping[str, str] | None = None, buckets: Sequence[float] | None = None
    ) -> Metric:
        if (buckets is None) == (self._family[1] == self.HISTOGRAM):
            raise TritonModelException("a histogram needs buckets, and no other metric takes them")
        with as_model_exceptions():
            return Metric(worker.server.metric(*self._family, labels, buckets or ()))


def get_model_dir() -> str:
    return worker.model_dir


def load_model(model_name: str, config: str = "", files: Mapping[str, bytes] | None = None) -> None:
    if files:
        raise TritonModelException("files cannot come with a load; put them in the repository")
    with as_model_exceptions():
        worker.server.load_model(text("model_name", model_name), text("config", config))


def unload_model(model_name: str, unload_dependents: bool = False) -> None:
    with as_model_exceptions():
        worker.server.unload_model(text("model_name", model_name), unload_dependents)


def is_model_ready(model_name: str, model_version: str = "") -> bool:
    name, version = text("model_name", model_name), text("model_version", model_version)
    return worker.server.is_model_ready(name, version)
