"""What the server tells of its models: configuration, classes, statistics and metrics."""

import re
import time

import pytest

from engine.extensions.clients import connect
from gates import held, rows
from harness import tensor

# As on Triton 2.51's page, less the pinned-memory pool.
TRITON_METRICS = {
    "nv_inference_request_success": "counter",
    "nv_inference_request_failure": "counter",
    "nv_inference_count": "counter",
    "nv_inference_exec_count": "counter",
    "nv_inference_request_duration_us": "counter",
    "nv_inference_queue_duration_us": "counter",
    "nv_inference_compute_input_duration_us": "counter",
    "nv_inference_compute_infer_duration_us": "counter",
    "nv_inference_compute_output_duration_us": "counter",
    "nv_inference_pending_request_count": "gauge",
    "nv_cpu_utilization": "gauge",
    "nv_cpu_memory_total_bytes": "gauge",
    "nv_cpu_memory_used_bytes": "gauge",
}


def page_of(server):
    return server.request("GET", "/metrics", port=server.metrics_port).body.decode()


def sample(server, name, labels='model="gated",version="1"'):
    """By the page's own text: a parser would add `_total` to a counter's name."""
    series = f"{name}{{{labels}}}" if labels else name
    return float(re.search(f"^{re.escape(series)} (.*)", page_of(server), re.M)[1])


def statistics(server):
    (stats,) = server.get("/v2/models/gated/versions/1/stats").json["model_stats"]
    counts = {key: each["count"] for key, each in stats["inference_stats"].items()}
    threes = [each for each in stats["batch_stats"] if each["batch_size"] == 3]
    return stats, {
        "rows": stats["inference_count"],
        "calls": stats["execution_count"],
        "batches of three": sum(each["compute_infer"]["count"] for each in threes),
        **{key: counts[key] for key in ("success", "fail", "queue", "compute_infer")},
    }


def test_our_own_layout_has_a_configuration_too(server):
    config = server.get("/v2/models/gated/config").json
    assert (config["name"], config["max_batch_size"]) == ("gated", 8)
    assert config["input"][0].items() >= {"data_type": "TYPE_INT64", "dims": [-1]}.items()
    assert "dynamic_batching" in config
    with connect(server, "grpc") as client:
        streaming = client.get_model_config("ticker")["config"]
    assert streaming["model_transaction_policy"] == {"decoupled": True}
    assert streaming["output"][1] == {"name": "padding", "data_type": "TYPE_STRING", "dims": ["1"]}


@pytest.mark.parametrize("path", ["nosuch/config", "nosuch/stats", "gated/versions/2/stats"])
def test_an_unknown_model_has_nothing_to_report(server, path):
    assert server.get(f"/v2/models/{path}").status == 404


def test_each_row_is_classified_on_its_own(server):
    x = tensor("x", "INT64", [[1, 5, -9], [7, 0, 7]])
    outputs = [{"name": "y", "parameters": {"classification": 2}}]
    (y,) = server.post("gated", x, outputs=outputs).json["outputs"]
    assert y == tensor("y", "BYTES", ["10:1", "2:0", "14:0", "14:2"], [2, 2])


@pytest.mark.parametrize("count", [-1, "2", 1.5, True, 1])
def test_classification_needs_a_count_and_numbers(server, count):
    outputs = [{"name": "word", "parameters": {"classification": count}}]
    reply = server.post("chatty", tensor("word", "BYTES", ["a"]), outputs=outputs)
    assert reply.status == 400 and "classification" in reply.error


def test_statistics_count_requests_rows_and_calls(server, tmp_path):
    _, before = statistics(server)
    began = time.time()
    with held(server, "gated", tmp_path) as busy:
        busy.queue(rows(1))
        busy.queue(rows(2, 3))
        assert sample(server, "nv_inference_pending_request_count") == 2
    assert server.post("gated", rows(-1)).status == 500
    stats, after = statistics(server)
    change = {key: after[key] - before[key] for key in after}
    each_success = dict.fromkeys(("success", "queue", "compute_infer"), 3)
    assert change == {"rows": 4, "calls": 3, "batches of three": 1, "fail": 1, **each_success}
    assert began - 1 < stats["last_inference"] / 1000 < time.time() + 1

    assert sample(server, "nv_inference_request_success") == after["success"]
    assert sample(server, "nv_inference_count") == after["rows"]
    assert sample(server, "nv_inference_exec_count") == after["calls"]
    waited = stats["inference_stats"]["queue"]["ns"] / 1000
    assert sample(server, "nv_inference_queue_duration_us") == pytest.approx(waited, abs=1) != 0
    assert sample(
        server, "nv_inference_request_failure", 'model="gated",reason="BACKEND",version="1"'
    )


def test_metrics_have_tritons_names_and_types(server):
    page = page_of(server)
    assert dict(re.findall(r"^# TYPE (\S+) (\S+)", page, re.M)).items() >= TRITON_METRICS.items()
    assert set(re.findall(r"^\w+", page, re.M)) >= TRITON_METRICS.keys()
    assert 0 <= sample(server, "nv_cpu_utilization", "") <= 1
    used, total = (sample(server, f"nv_cpu_memory_{key}_bytes", "") for key in ("used", "total"))
    assert 0 < used < total
