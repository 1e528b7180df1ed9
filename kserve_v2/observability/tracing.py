"""OpenTelemetry traces. The library is imported only if they are turned on."""

import os
import threading
import time
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

from kserve_v2.protocol.errors import LoadError, ServingError, log, quoted
from kserve_v2.protocol.messages import Handle, InferRequest, InferResponse, Listener
from kserve_v2.protocol.version import __version__

_PROPAGATOR_PACKAGES = {
    "b3": "opentelemetry-propagator-b3",
    "b3multi": "opentelemetry-propagator-b3",
    "jaeger": "opentelemetry-propagator-jaeger",
    "ottrace": "opentelemetry-propagator-ot-trace",
    "xray": "opentelemetry-propagator-aws-xray",
}
_GRPC_PORT = 4317
_FLUSH_SECONDS = 3


def start_tracing(endpoint: str) -> "Tracing | None":
    """With no endpoint, the OTEL_* variables decide."""
    _drop_missing_propagators()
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


def _drop_missing_propagators() -> None:
    """With one of them, FastAPI cannot be imported, here or in a worker, even with traces off."""
    if not (given := os.environ.get("OTEL_PROPAGATORS")):
        return
    installed = {"tracecontext", "baggage", "none"}
    installed |= entry_points(group="opentelemetry_propagator").names
    names = [
        name if name in installed else name.lower() for name in given.replace(",", " ").split()
    ]
    for name in names:
        if name not in installed:
            package = _PROPAGATOR_PACKAGES.get(name)
            fix = f"pip install {package}" if package else "check the name, or install its package"
            log.warning("OTEL_PROPAGATORS: %s is not installed, so not used; %s", quoted(name), fix)
    usable = [name for name in names if name in installed]
    os.environ["OTEL_PROPAGATORS"] = ",".join(usable) or "tracecontext,baggage"


class Tracing:
    """The sampler, the resource and the rest of the exporter follow the usual OTEL_* variables."""

    def __init__(self, endpoint: str) -> None:
        try:
            from opentelemetry import propagate, trace
            from opentelemetry.sdk.resources import OTELResourceDetector, Resource
            from opentelemetry.sdk.trace import TracerProvider
            from opentelemetry.sdk.trace.export import BatchSpanProcessor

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
        self.propagator = propagate.get_global_textmap()

    def flush(self) -> None:
        """Send the last spans, and stop. The library would wait far longer for a mute collector."""
        stopping = threading.Thread(target=self._provider.shutdown, daemon=True)
        stopping.start()
        stopping.join(_FLUSH_SECONDS)


def _exporter(endpoint: str) -> Any:
    if endpoint == "console":
        return import_module("opentelemetry.sdk.trace.export").ConsoleSpanExporter()
    is_grpc = _is_grpc(endpoint)
    module = import_module(
        f"opentelemetry.exporter.otlp.proto.{'grpc' if is_grpc else 'http'}.trace_exporter"
    )
    if endpoint == "environment":
        return module.OTLPSpanExporter()
    if is_grpc:
        return module.OTLPSpanExporter(endpoint.replace("grpc://", "http://", 1))
    return module.OTLPSpanExporter(endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces")


def _is_grpc(endpoint: str) -> bool:
    address = _setting("ENDPOINT") if endpoint == "environment" else endpoint
    protocol = _setting("PROTOCOL").lower()
    if protocol not in ("", "grpc", "http/protobuf"):
        fault = "OTEL_EXPORTER_OTLP_PROTOCOL: %s cannot be sent; set grpc or http/protobuf"
        log.warning(fault + ". Traces are sent as http/protobuf", quoted(protocol))
    if address.startswith("grpc://") or protocol:
        return address.startswith("grpc://") or protocol == "grpc"
    return address.split("://")[-1].partition("/")[0].endswith(f":{_GRPC_PORT}")


def _setting(name: str) -> str:
    variables = (f"OTEL_EXPORTER_OTLP_{scope}{name}" for scope in ("TRACES_", ""))
    return next(filter(None, map(os.environ.get, variables)), "").strip()


class _Headers(dict[str, str]):
    """By lower-case name, which is not how every propagator asks."""

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name.lower(), default)


class TracedRequest:
    """Stands between a request and its caller, as both listener and handle."""

    handle: Handle
    _is_answered = False

    def __init__(
        self, tracing: Tracing, name: str, version: str, request: InferRequest, listener: Listener
    ) -> None:
        self._tracing = tracing
        self._listener = listener
        carrier = _Headers({k.decode("latin-1"): v.decode("latin-1") for k, v in request.headers})
        carrier.pop(
            "baggage", None
        )  # It is no part of a span, and goes on to the model as it came.
        facts = {"model.name": name, "model.version": version, "request.id": request.id[:128]}
        parent, kind = tracing.propagator.extract(carrier), tracing.api.SpanKind.SERVER
        self._began = time.time_ns()
        self._span = tracing.tracer.start_span(
            f"infer {name}", parent, kind, facts, None, self._began
        )
        self._context = tracing.api.set_span_in_context(self._span)
        # The model, and an ensemble's steps, carry on from this span.
        tracing.propagator.inject(onward := dict[str, str](), self._context)
        new = {k.lower().encode(): v.encode("latin-1") for k, v in onward.items()}
        request.headers = [*(each for each in request.headers if each[0] not in new), *new.items()]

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
