"""OpenTelemetry traces. The library is imported only if they are turned on."""

import os
import threading
import time
from importlib import import_module
from typing import Any

from kserve_v2.protocol.errors import LoadError, ServingError, log
from kserve_v2.protocol.messages import Handle, InferRequest, InferResponse, Listener
from kserve_v2.protocol.version import __version__

_HEADERS = (b"traceparent", b"tracestate")
_FLUSH_SECONDS = 3


def start_tracing(endpoint: str) -> "Tracing | None":
    """With no endpoint, the OTEL_* variables decide."""
    if endpoint:
        return Tracing(endpoint)
    variable = os.environ.get
    exporter = variable("OTEL_TRACES_EXPORTER")
    is_set = any(variable(f"OTEL_EXPORTER_OTLP_{scope}ENDPOINT") for scope in ("TRACES_", ""))
    is_off = exporter == "none" or variable("OTEL_SDK_DISABLED", "").lower() == "true"
    if is_off or not (is_set or exporter == "console"):
        return None
    try:
        return Tracing("console" if exporter == "console" else "environment")
    except LoadError as error:
        log.warning("%s", error)  # A platform may set the variables for every container.
        return None


class Tracing:
    """The sampler, the resource and the rest of the exporter follow the usual OTEL_* variables."""

    def __init__(self, endpoint: str) -> None:
        try:
            from opentelemetry import trace
            from opentelemetry.sdk.resources import OTELResourceDetector, Resource
            from opentelemetry.sdk.trace import TracerProvider
            from opentelemetry.sdk.trace.export import BatchSpanProcessor
            from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

            exporter = _exporter(endpoint)
        except ImportError as error:
            raise LoadError(
                f"traces need the otel extra: pip install 'kserve-v2[otel]' ({error})"
            ) from None
        named = Resource.create({"service.name": "kserve-v2"}).merge(
            OTELResourceDetector().detect()
        )
        self._provider = TracerProvider(resource=named, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self.api = trace
        self.tracer = self._provider.get_tracer("kserve_v2", __version__)
        self.propagator = TraceContextTextMapPropagator()

    def flush(self) -> None:
        """Send the last spans, and stop. The library would wait far longer for a mute collector."""
        stopping = threading.Thread(target=self._provider.shutdown, daemon=True)
        stopping.start()
        stopping.join(_FLUSH_SECONDS)


def _exporter(endpoint: str) -> Any:
    if endpoint == "console":
        return import_module("opentelemetry.sdk.trace.export").ConsoleSpanExporter()
    variables = (f"OTEL_EXPORTER_OTLP_{scope}PROTOCOL" for scope in ("TRACES_", ""))
    wants_grpc = next(filter(None, map(os.environ.get, variables)), "") == "grpc"
    is_grpc = endpoint.startswith("grpc://") or wants_grpc
    module = import_module(
        f"opentelemetry.exporter.otlp.proto.{'grpc' if is_grpc else 'http'}.trace_exporter"
    )
    if endpoint == "environment":
        return module.OTLPSpanExporter()
    if is_grpc:
        return module.OTLPSpanExporter(endpoint.replace("grpc://", "http://", 1))
    return module.OTLPSpanExporter(endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces")


class TracedRequest:
    """Stands between a request and its caller, as both listener and handle."""

    handle: Handle
    _is_answered = False

    def __init__(
        self, tracing: Tracing, name: str, version: str, request: InferRequest, listener: Listener
    ) -> None:
        self._tracing = tracing
        self._listener = listener
        carrier = {k.decode(): v.decode("latin-1") for k, v in request.headers if k in _HEADERS}
        facts = {"model.name": name, "model.version": version, "request.id": request.id[:128]}
        parent, kind = tracing.propagator.extract(carrier), tracing.api.SpanKind.SERVER
        self._began = time.time_ns()
        self._span = tracing.tracer.start_span(
            f"infer {name}", parent, kind, facts, None, self._began
        )
        self._context = tracing.api.set_span_in_context(self._span)
        # The model, and an ensemble's steps, carry on from this span.
        tracing.propagator.inject(carrier, self._context)
        others = [each for each in request.headers if each[0] not in _HEADERS]
        request.headers = others + [(k.encode(), v.encode("latin-1")) for k, v in carrier.items()]

    def on_response(self, response: InferResponse) -> None:
        self._is_answered = response.final  # The listener may let go of the handle at once.
        self._listener.on_response(response)
        if response.final and self._span.is_recording():
            start = self._began
            for name, seconds in (
                ("queue", response.queue_seconds),
                ("compute", response.compute_seconds),
            ):
                span = self._tracing.tracer.start_span(name, self._context, start_time=start)
                span.end(start := start + int(seconds * 1e9))
            self._span.end()

    def on_error(self, error: ServingError) -> None:
        self.fail(str(error), error.status)
        self._listener.on_error(error)

    def fail(self, message: str, status: int) -> None:
        if self._span.is_recording():
            self._span.set_attribute("error.type", str(status))
            self._span.set_status(self._tracing.api.StatusCode.ERROR, message[:500])
            self._span.end()

    def cancel(self) -> None:
        self.handle.cancel()
        if not self._is_answered:
            self.fail("the caller left", 499)

    def acknowledge(self) -> None:
        self.handle.acknowledge()
