"""Each runtime's container, called as KServe's users call it."""

import json
import re
import subprocess
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path

import pytest

from adapters.servers.kserve.controller import EXAMPLES, OURS, render, service
from adapters.servers.kserve.models import INPUT, LABELS, ROWS, only_output, save, save_onnx
from harness import Client, tensor, tool, wait_for

KSERVE_SIDE = Path(__file__).parent / "kserve_side"
PROTOCOLS = ("v1", "v2", "grpc-v2")


@pytest.fixture(scope="module")
def iris(image):
    with image.start(render(EXAMPLES["rest"]), save(image.folder())) as server:
        yield server


def call_with_kserves_clients(server):
    arguments = [server.http, server.grpc, "iris", json.dumps(ROWS.tolist())]
    command = [tool("kserve-python"), "-I", KSERVE_SIDE / "clients.py", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    got = json.loads(done.stdout.splitlines()[-1])
    assert got.pop("v1 health") + got.pop("v2 health") + got.pop("grpc health") == [True] * 8
    return got


def test_kserves_clients_get_kserves_answers(iris):
    got = call_with_kserves_clients(iris)
    assert got.pop("v1") == {"predictions": LABELS}
    assert len({reply.pop("id") for reply in got.values()} - {"", None}) == 4
    assert got == {wire: {"output-0": LABELS} for wire in ("json", "binary", "typed", "raw")}


def assert_acts_as_kserve_needs(server, model, given):
    """Its ports opened after the load, and a payload logger can read its replies."""
    assert server.log.index("Loading") < server.log.index("  REST")
    reply = server.post(model, given, headers={"accept-encoding": "gzip"})
    assert "content-encoding" not in reply.headers and reply.json["outputs"]


def test_no_reply_is_compressed(iris):
    assert_acts_as_kserve_needs(iris, "iris", INPUT)


EVENT = {"specversion": "1.0", "id": "7", "source": "shop", "type": "order", "region": "north"}
ANSWER = {"type": "io.kserve.inference.response", "source": "io.kserve.inference.iris"}


def predict(server, body, headers):
    return server.request("POST", "/v1/models/iris:predict", body, headers)


@pytest.mark.parametrize("copies", [1, 20_000])
def test_a_cloud_event_is_answered_in_its_own_mode(iris, copies):
    data, wanted = {"instances": ROWS.tolist() * copies}, {"predictions": LABELS * copies}
    reply = predict(iris, data, {f"ce-{name}": value for name, value in EVENT.items()})
    assert (reply.json, reply.headers["content-type"]) == (wanted, "application/json")
    binary = {name[3:]: value for name, value in reply.headers.items() if name[:3] == "ce-"}
    kind = "application/cloudevents+json"
    reply = predict(
        iris,
        EVENT | {"data": data},
        {"content-type": kind + "; charset=utf-8", "accept": "text/csv"},
    )
    structured = reply.json
    assert (structured.pop("data"), reply.headers["content-type"]) == (wanted, kind)
    for event in (binary, structured):
        assert event.pop("id") != "7" and datetime.fromisoformat(event.pop("time")).tzinfo
        assert event == ANSWER | {"specversion": "1.0"}


def test_an_event_sent_as_plain_json_gets_plain_json_and_a_broken_one_is_named(iris):
    event = EVENT | {"data": {"instances": ROWS.tolist()}}
    assert predict(iris, event, {}).json == {"predictions": LABELS}
    reply = predict(iris, EVENT, {"content-type": "application/cloudevents+json"})
    assert (reply.status, 'lacks "data"' in reply.error) == (400, True)


@contextmanager
def transformer(predictor, protocol, log):
    host = predictor.grpc if protocol == "grpc-v2" else predictor.http
    command = [tool("kserve-python"), "-I", KSERVE_SIDE / "transformer.py", "--model_name", "iris"]
    command += ["--predictor_host", host, "--http_port", "0", "--predictor_protocol", protocol]
    with log.open("w") as stream:
        process = subprocess.Popen(
            [*command, "--enable_predictor_health_check"], stdout=stream, stderr=stream
        )

    def port():
        assert process.poll() is None, log.read_text()
        return re.search(r"running on http://127\.0\.0\.1:(\d+)", log.read_text())

    try:
        yield lambda: Client(int(wait_for(port, "the transformer")[1]), 0)
    finally:
        process.kill()
        process.wait()


def test_a_transformer_reaches_the_predictor_by_each_protocol(iris, tmp_path):
    millimetres = (ROWS * 10).tolist()
    with ExitStack() as stack:
        starting = [stack.enter_context(transformer(iris, p, tmp_path / p)) for p in PROTOCOLS]
        v1, *v2 = [client() for client in starting]
        reply = v1.request("POST", "/v1/models/iris:predict", {"instances": millimetres})
        assert reply.json == {"predictions": LABELS}
        assert v1.get("/v1/models/iris").json["ready"]
        for client in v2:
            assert client.get("/v2/health/ready").status == 200
            assert client.get("/v2/models/iris/ready").status == 200
            headers = {"content-type": "application/json"}
            reply = client.post("iris", tensor("x", "FP64", millimetres), id="7", headers=headers)
            assert only_output(reply) == ("output-0", "INT64", [3], LABELS)
            assert reply.json["id"] == "7"


def test_the_metrics_are_where_the_runtime_says(iris):
    spec = OURS["kserve-v2"]["spec"]
    assert spec["annotations"]["prometheus.kserve.io/port"] == "8080"
    page = iris.get(spec["annotations"]["prometheus.kserve.io/path"]).body
    assert b'request_predict_seconds_count{model_name="iris"}' in page


@pytest.mark.parametrize("example", ["canary", "grpc"])
def test_an_example_differs_from_the_rest_one_only_in_name(example):
    name = EXAMPLES[example]["metadata"]["name"]
    assert render(EXAMPLES[example]) == render(service("kserve-v2", "sklearn", name))


def test_the_autoscalers_query_finds_its_series(image):
    example = EXAMPLES["autoscaling"]
    query = example["spec"]["predictor"]["autoScaling"]["metrics"][0]["external"]["metric"]["query"]
    series, model = re.search(r'(\w+)\{model="(.*?)"\}', query).groups()
    with image.start(render(example), save(image.folder())) as server:
        assert server.post(model, INPUT).status == 200
        assert Client(0, 0, server.http_port).metric(series, model=model) > 0
        # With KServe's own switch on, its webhook would replace the port with 9091.
        notes = example["metadata"]["annotations"]
        assert notes["serving.kserve.io/enable-prometheus-scraping"] == "false"
        assert f"--http_port={notes['prometheus.io/port']}" in render(example).args
        assert series.encode() in server.get(notes["prometheus.io/path"]).body


@pytest.mark.parametrize("runtime", ["kserve-mlserver", "kserve-v2-mlserver"])
def test_a_service_from_mlserver_keeps_its_answers(image, runtime):
    with image.start(render(service(runtime, "sklearn")), save(image.folder())) as server:
        assert only_output(server.post("iris", INPUT)) == ("predict", "INT64", [3, 1], LABELS)
        assert server.get("/metrics").status == 200
        assert_acts_as_kserve_needs(server, "iris", INPUT)
        if runtime in OURS:
            got = call_with_kserves_clients(server)
            for wire in ("json", "binary", "typed", "raw"):
                assert got[wire]["predict"] == [[label] for label in LABELS]


@pytest.mark.parametrize("runtime", ["kserve-tritonserver", "kserve-v2-tritonserver"])
def test_a_service_from_triton_keeps_its_names(image, runtime):
    models = image.folder()
    save_onnx(models / "double/1")
    with image.start(render(service(runtime, "onnx")), models) as server:
        rows = ROWS.astype("f4")
        assert (server.infer("double", {"x": rows})["y"] == rows * 2).all()
        assert server.metric("kserve_v2_requests_total", model="double") == 1
        assert_acts_as_kserve_needs(server, "double", tensor("x", "FP32", [[1]]))
