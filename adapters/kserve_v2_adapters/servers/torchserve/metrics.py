"""`context.metrics`: TorchServe's own cache, with its values sent to our metrics page."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ts
from ts.metrics.caching_metric import CachingMetric
from ts.metrics.metric_cache_yaml_impl import MetricsCacheYamlImpl
from ts.metrics.metric_type_enum import MetricTypes

from kserve_v2 import ServerHandle, ServingError

log = logging.getLogger("kserve_v2")
_METHODS = {"counter": "add", "gauge": "set", "histogram": "observe"}


class _Metric(CachingMetric):  # type: ignore[misc]
    def __init__(self, server: ServerHandle, *definition: Any) -> None:
        super().__init__(*definition)
        self._server = server
        self._series: dict[tuple[str, ...], Any] = {}
        self._has_warned = False

    def add_or_update(
        self, value: float, dimension_values: Sequence[Any] = (), request_id: str = ""
    ) -> None:
        kind, key = self.metric_type.value, tuple(map(str, dimension_values))
        try:
            if key not in self._series:
                labels = dict(zip(map(_plain, self.dimension_names), key, strict=True))
                self._series[key] = self._server.metric(_plain(self.metric_name), kind, "", labels)
            getattr(self._series[key], _METHODS[kind])(value)
        except (ValueError, TypeError, ServingError) as error:
            # As in TorchServe, a bad metric does not fail the request.
            if not self._has_warned:
                log.warning("the metric %r was not recorded: %s", self.metric_name, error)
            self._has_warned = True


class Metrics(MetricsCacheYamlImpl):  # type: ignore[misc]
    def __init__(self, server: ServerHandle, model_name: str) -> None:
        super().__init__(str(Path(ts.__file__).with_name("configs") / "metrics.yaml"))
        self._server = server
        self.model_name = model_name
        self.initialize_cache()

    def add_metric_to_cache(
        self,
        metric_name: str,
        unit: str,
        dimension_names: Sequence[str] = (),
        metric_type: Any = MetricTypes.COUNTER,
    ) -> _Metric:
        metric = _Metric(self._server, metric_name, unit, list(dimension_names), metric_type)
        self.cache.setdefault(metric_type, {})[metric_name] = metric
        return metric


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)
