"""The batching rules, as a caller sees them."""

import json
import socket

import numpy as np
import pytest
import tritonclient.grpc

from gates import GATED, held, rows
from harness import serve, triton_inputs, wait_for, write_model


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    write_model(root / "plain", GATED)
    write_model(root / "patient", GATED, "max_delay_ms = 600_000")
    write_model(root / "pair", GATED, "instances = 2")
    write_model(root / "short", GATED, "max_queue_size = 2")
    write_model(root / "hasty", GATED, "queue_timeout_ms = 1500")
    with serve(root) as running:
        yield running


def test_requests_merge_while_the_model_is_busy(server, tmp_path):
    with held(server, "plain", tmp_path) as model:
        fits = [model.queue(rows(1)), model.queue(rows(2, 3))]
        wider = model.queue(rows(4, width=2))
        other = model.queue(rows(5), parameters={"times": 10})
        fits.append(model.queue(rows(6)))
    assert [call.result().data["y"] for call in fits] == [[2], [4, 6], [12]]
    assert [call.result().data["batch"] for call in fits] == [[4], [4, 4], [4]]
    assert (wider.result().data["y"], other.result().data["y"]) == ([8, 8], [50])


def test_only_the_guilty_request_fails(server, tmp_path):
    with held(server, "plain", tmp_path) as model:
        calls = {value: model.queue(rows(value)) for value in (1, 2, -1, 4, 5)}
    guilty = calls.pop(-1).result()
    assert (guilty.status, guilty.error) == (500, "ValueError: poison in [[-1]]")
    assert [call.result().data["y"] for call in calls.values()] == [[2], [4], [8], [10]]


@pytest.mark.parametrize("over", ["http", "grpc"])
def test_a_large_request_is_split_over_instances_and_rejoined(server, over):
    x = np.arange(30 * 500).reshape(30, 500)
    outputs = server.infer("pair", {"x": x}, over=over)
    np.testing.assert_array_equal(outputs["y"], x * 2)
    assert outputs["batch"].tolist() == [8] * 24 + [6] * 6
    assert len(set(outputs["pid"])) == 2


def test_a_free_instance_takes_the_work(server, tmp_path):
    with held(server, "pair", tmp_path) as model:
        assert server.post("pair", rows(1)).data["pid"] != [model.pid]


def test_a_lone_caller_does_not_pay_the_delay(server):
    assert [server.post("patient", rows(n)).data["y"] for n in range(3)] == [[0], [2], [4]]


def test_a_full_queue_refuses_at_once_and_a_split_request_counts_once(server, tmp_path):
    with held(server, "short", tmp_path) as model:
        accepted = [model.queue(rows(*range(100))), model.queue(rows(1))]
        refused = server.post("short", rows(1))
    assert (refused.status, refused.headers["retry-after"]) == (503, "1")
    assert "queue" in refused.error
    assert [call.result().status for call in accepted] == [200, 200]


def test_a_request_that_waits_too_long_never_runs(server, tmp_path):
    with held(server, "hasty", tmp_path):
        reply = server.post("hasty", rows(-2))
    assert reply.status == 503
    assert "queue_timeout_ms" in reply.error
    assert server.post("hasty", rows(1)).status == 200
    assert server.metric("kserve_v2_executions_total", model="hasty") == 2


def test_a_request_whose_caller_left_never_runs(server, tmp_path):
    before = server.metric("kserve_v2_executions_total", model="plain")
    with held(server, "plain", tmp_path) as model:
        body = json.dumps({"inputs": [rows(-2)]})
        head = f"POST /v2/models/plain/infer HTTP/1.1\r\ncontent-length: {len(body)}\r\n\r\n"
        with (
            socket.create_connection(("127.0.0.1", server.http_port)) as connection,
            tritonclient.grpc.InferenceServerClient(server.grpc) as client,
        ):
            connection.sendall((head + body).encode())
            inputs = triton_inputs(tritonclient.grpc, {"x": np.array([[-2]])})
            call = client.async_infer("plain", inputs, lambda result, error: None)
            wait_for(lambda: model.depth == 2)
            call.cancel()
        wait_for(lambda: model.depth == 0)
    assert server.post("plain", rows(1)).data["pid"] == [model.pid]
    assert server.metric("kserve_v2_executions_total", model="plain") == before + 2
