"""Metrics of calls, by route and by model, under the names that MLServer's dashboards ask for.

They cost time on each request, so only servers and models that ask for them have them.
"""

from time import monotonic

from kserve_v2.observability.model_metrics import ModelMetrics
from kserve_v2.observability.stats import MeasuredModel
from kserve_v2.protocol.errors import ServingError
from kserve_v2.protocol.messages import InferResponse, Listener

_SERVER = ""  # the owner of what no unload removes


class RouteMetrics:
    def __init__(self, metrics: ModelMetrics, http_prefix: str, app_name: str) -> None:
        self._record = metrics.record
        self._prefix = http_prefix
        self._app = ("app_name", app_name)

    def http_began(self, method: str) -> float:
        self._in_progress(method, 1)
        return monotonic()

    def http_ended(self, began: float, method: str, route: str | None, status: int) -> None:
        """`route` is a template, or None if there was no such route, or no reply."""
        self._in_progress(method, -1)
        if route and not route.startswith("/v2/health/"):
            path = route.replace("{name}", "{model_name}").replace("{version}", "{model_version}")
            labels = self._app, ("method", method), ("path", path), ("status_code", str(status))
            self._record(_SERVER, f"{self._prefix}_requests_total", "counter", labels, 1)
            name = f"{self._prefix}_request_duration_seconds"
            self._record(_SERVER, name, "histogram", labels, monotonic() - began)

    def grpc_event(self, path: str, streams: bool, code: str = "") -> None:
        """With no code, the call has begun."""
        _, service, method = path.split("/")
        kind = "BIDI_STREAMING" if streams else "UNARY"
        labels = [("grpc_method", method), ("grpc_service", service), ("grpc_type", kind)]
        name = "grpc_server_handled_total" if code else "grpc_server_started_total"
        self._record(_SERVER, name, "counter", (*[("grpc_code", code)] * bool(code), *labels), 1)

    def _in_progress(self, method: str, change: int) -> None:
        name = f"{self._prefix}_requests_in_progress"
        self._record(_SERVER, name, "gauge", (self._app, ("method", method)), change)


class CountedRequest:
    """Listens in on one inference. Its label is the version as the caller named it."""

    def __init__(
        self, metrics: ModelMetrics, model: MeasuredModel, version: str, listener: Listener
    ) -> None:
        self._record = metrics.record
        self._name = name = model.name
        self._labels = ("model", name), ("version", version)
        self._listener = listener
        self._began = monotonic()
        waiting = model.waiting
        self._record(_SERVER, "parallel_request_queue", "histogram", (), waiting)
        if model.description.settings.max_batch_size:
            labels = ("model_name", name), ("model_version", model.version)
            self._record(name, "batch_request_queue", "histogram", labels, waiting)

    def on_response(self, response: InferResponse) -> None:
        self._listener.on_response(response)
        if response.final:
            self.count(failed=False)

    def on_error(self, error: ServingError) -> None:
        self.count(failed=True)
        self._listener.on_error(error)

    def count(self, failed: bool) -> None:
        name, labels, seconds = self._name, self._labels, monotonic() - self._began
        self._record(name, "model_infer_request_success_total", "counter", labels, not failed)
        self._record(name, "model_infer_request_failure_total", "counter", labels, failed)
        self._record(name, "model_infer_request_duration", "summary", labels, seconds)
