"""Traces, as an OTLP collector receives them."""

import secrets
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from harness import ROOT, run, serve, tensor, wait_for, write_model
from kserve_v2.observability import tracing
from operated import ask, call, message, seen, write_witness

PARENT = "00f067aa0ba902b7"
ERROR = 2


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.spans, self.services = [], set()

    def Export(self, request, context=None):
        for group in request.resource_spans:
            self.services.add(attributes(group.resource)["service.name"])
            self.spans += [span for scope in group.scope_spans for span in scope.spans]
        return trace_service_pb2.ExportTraceServiceResponse()

    def trace(self, header):
        """The spans of a trace, and the outermost of them, which ends last."""

        def found():
            return [span for span in self.spans if span.trace_id.hex() in header]

        outer = wait_for(lambda: [s for s in found() if s.parent_span_id.hex() == PARENT], "a span")
        return found(), outer[0]


def attributes(holder):
    return {each.key: each.value.string_value for each in holder.attributes}


def traceparent(flags="01"):
    return f"00-{secrets.token_hex(16)}-{PARENT}-{flags}"


def children(spans, parent):
    return [span for span in spans if span.parent_span_id == parent.span_id]


@pytest.fixture(scope="module")
def collector():
    received = Collector()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            body = self.rfile.read(int(self.headers["content-length"]))
            received.Export(trace_service_pb2.ExportTraceServiceRequest.FromString(body))
            self.send_response_only(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        received.url = f"http://127.0.0.1:{http.server_port}"
        yield received
        http.shutdown()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    write_witness(root)
    for name in ("chain", "add_sub"):
        shutil.copytree(ROOT / "tests/adapters/servers/triton/models" / name, root / name)
    (root / "chain/1").mkdir()
    return root


@pytest.fixture(scope="module")
def server(collector, models):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "20"}
    env |= {
        "OTEL_SERVICE_NAME": "scoring",
        "OTEL_PROPAGATORS": "tracecontext,baggage, B3multi,xray",
    }
    with serve(models, env=env) as running:
        yield running


def test_a_request_continues_its_callers_trace_and_hands_it_to_the_model(server, collector):
    header = traceparent()
    reply = ask(server, "sleep:0.05", id="order-1", headers={"traceparent": header})
    spans, outer = collector.trace(header)
    assert (outer.name, outer.status.code, collector.services) == ("infer witness", 0, {"scoring"})
    assert attributes(outer)["request.id"] == "order-1"
    assert seen(reply)["headers"]["traceparent"] == header.replace(PARENT, outer.span_id.hex())
    queue, compute = children(spans, outer)
    assert (queue.name, compute.name) == ("queue", "compute")
    assert outer.start_time_unix_nano <= queue.end_time_unix_nano <= compute.start_time_unix_nano
    assert compute.start_time_unix_nano + 50e6 <= compute.end_time_unix_nano
    assert compute.end_time_unix_nano <= outer.end_time_unix_nano


def test_the_propagators_are_used_and_a_missing_one_names_its_package(server, collector):
    trace = secrets.token_hex(16)
    given = {"X-B3-TraceId": trace, "X-B3-SpanId": PARENT, "X-B3-Sampled": "1", "baggage": "a=b c"}
    headers = seen(ask(server, headers=given))["headers"]
    span = collector.trace(trace)[1].span_id.hex()
    assert (headers["x-b3-spanid"], headers["traceparent"]) == (span, f"00-{trace}-{span}-01")
    assert headers["baggage"] == "a=b c"
    assert "pip install opentelemetry-propagator-aws-xray" in server.log


@pytest.mark.parametrize(
    ("port", "protocol", "expected"),
    [
        (4317, "", "grpc"),
        (4318, "", "http"),
        (4317, "http/protobuf", "http"),
        (4318, " GRPC", "grpc"),
        (4318, "http/json", "http"),
    ],
)
def test_the_variable_names_the_protocol_or_else_the_port_does(
    port, protocol, expected, monkeypatch, caplog
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url := f"http://127.0.0.1:{port}")
    for endpoint in (url, "environment"):
        exporter = tracing._exporter(endpoint)  # It connects only when it has spans.
        exporter.shutdown()
        assert f".proto.{expected}." in type(exporter).__module__
    assert ("cannot be sent" in caplog.text) == (protocol == "http/json")


@pytest.mark.parametrize("method", ["ModelInfer", "ModelStreamInfer"])
def test_grpc_calls_are_traced(server, collector, method):
    call(server, method, message(), [("traceparent", header := traceparent())])
    spans, outer = collector.trace(header)
    assert outer.status.code == 0 and len(children(spans, outer)) == 2


@pytest.mark.parametrize(
    ("given", "status", "words"),
    [
        (tensor("x", "BYTES", ["fail:broken"]), "500", "broken"),
        (tensor("z", "FP32", [1]), "400", "no such input"),
    ],
)
def test_a_failure_marks_its_span(server, collector, given, status, words):
    server.post("witness", given, headers={"traceparent": (header := traceparent())})
    _, outer = collector.trace(header)
    assert (outer.status.code, attributes(outer)["error.type"]) == (ERROR, status)
    assert words in outer.status.message


def test_an_ensembles_steps_are_spans_inside_its_own(server, collector):
    inputs = [tensor(name, "FP32", [[1, 2, 3]]) for name in "AB"]
    reply = server.post("chain", *inputs, headers={"traceparent": (header := traceparent())})
    assert reply.status == 200
    _, outer = collector.trace(header)

    def steps():
        return [span for span in children(collector.spans, outer) if span.name == "infer add_sub"]

    wait_for(lambda: len(steps()) == 2, "both steps")
    assert [span.status.code for span in (outer, *steps())] == [0, 0, 0]


def test_unsampled_and_malformed_parents_do_no_harm(server, collector):
    unsampled, last = traceparent("00"), traceparent()
    for header in (unsampled, "nonsense\xff", last):
        assert ask(server, headers={"traceparent": header, "tracestate": "a=b"}).status == 200
    collector.trace(last)
    assert not [span for span in collector.spans if span.trace_id.hex() in unsampled]


def test_the_last_spans_reach_a_grpc_collector_as_the_server_stops(models):
    collector, listener = Collector(), grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, listener)
    flag = f"--otlp-endpoint=grpc://127.0.0.1:{listener.add_insecure_port('127.0.0.1:0')}"
    listener.start()
    try:
        with serve(models / "witness", flag, env={"OTEL_BSP_SCHEDULE_DELAY": "600000"}) as server:
            ask(server, headers={"traceparent": (header := traceparent())})
        assert len(collector.trace(header)[0]) == 3 and collector.services == {"kserve-v2"}
    finally:
        listener.stop(0)


def test_a_mute_collector_holds_up_neither_requests_nor_the_exit(models):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        flag = f"--otlp-endpoint=http://127.0.0.1:{mute.getsockname()[1]}"
        with serve(models / "witness", flag, env={"OTEL_EXPORTER_OTLP_TIMEOUT": "600"}) as server:
            assert ask(server).status == 200
    assert server.process.returncode == 0


def test_an_endpoint_needs_its_scheme():
    result = run("serve", ".", "--otlp-endpoint=127.0.0.1:4318")
    assert result.returncode and "like http://host:4318" in result.stdout


def test_with_traces_off_the_sdk_is_not_imported(tmp_path):
    source = """
        import sys

        class Modules(Model):
            def predict(self, inputs, context):
                return {"names": list(sys.modules)}
    """
    model = write_model(tmp_path / "modules", source, 'isolation = "thread"')
    with serve(model, env={"OTEL_PROPAGATORS": "jaeger"}) as server:  # It is not installed.
        names = server.post("modules").data["names"]
    assert "kserve_v2.front.http.app" in names
    # FastAPI itself imports the API package.
    assert not [n for n in names if n.startswith(("opentelemetry.sdk", "opentelemetry.exporter"))]
