"""Every way to call a model gets the same checks, limits, cache, metrics, traces and errors."""

import json
from contextlib import contextmanager
from itertools import count

import numpy as np
import pytest
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from faults.callers import depth, grpc_answer
from front.grpc.calls import open_channel, raw_request
from front.http.raw_http import Wire, post
from gates import GATED, held, rows
from harness import serve, tensor, wait_for, write_model

RELAY = """
class Relay(Model):
    async def predict(self, inputs, context):
        return (await self.server.infer_async("m", inputs, outputs=["y"])).outputs
"""
ENSEMBLE = """
platform: "ensemble"
input { name: "x" data_type: TYPE_%s dims: [%s] }
output { name: "y" data_type: TYPE_INT64 dims: [%s] }
ensemble_scheduling { step {
  model_name: "m" model_version: -1
  input_map { key: "x" value: "x" } output_map { key: "y" value: "y" }
} }
"""
IN_A_THREAD = 'isolation = "thread"\n'
NEW_VALUES = count(1000)


def v2(x):
    return {"inputs": [tensor("x", "INT64", x)]}


# The path, the body, and where the reply has the output y.
HTTP = {
    "infer": ("/v2/models/m/infer", v2, lambda r: r["outputs"][0]["data"][0]),
    "v1": (
        "/v1/models/m:predict",
        lambda x: {"instances": x},
        lambda r: r["predictions"][0]["y"][0],
    ),
    "predictions": ("/predictions/m", lambda x: {"x": x}, lambda r: r["y"][0][0]),
    "generate": ("/v2/models/m/generate", lambda x: {"x": x}, lambda r: r["y"]),
    "generate_stream": ("/v2/models/m/generate_stream", lambda x: {"x": x}, lambda r: r["y"]),
    "ensemble": ("/v2/models/chain/infer", v2, lambda r: r["outputs"][0]["data"][0]),
    "model": ("/v2/models/relay/infer", v2, lambda r: r["outputs"][0]["data"][0]),
}
pytestmark = pytest.mark.parametrize("way", [*HTTP, "grpc", "grpc_stream"])


def write_ensemble(folder, datatype="INT64", dims="-1, -1"):
    (folder / "1").mkdir(parents=True)
    (folder / "config.pbtxt").write_text(ENSEMBLE % (datatype, dims, dims))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    write_model(root / "m", GATED, IN_A_THREAD + "max_queue_size = 1\nresponse_cache = true")
    write_model(root / "relay", RELAY, IN_A_THREAD)
    write_ensemble(root / "chain")
    env = {"OTEL_TRACES_EXPORTER": "console", "OTEL_BSP_SCHEDULE_DELAY": "10"}
    with serve(root, env=env) as running:
        yield running
        assert "internal error" not in running.log


@contextmanager
def sent(server, way, x):
    """Gives a function that waits for the status, and y or the error. Leaving gives up."""
    if way in HTTP:
        path, body, y_of = HTTP[way]

        def result():
            reply = wire.reply()
            document = json.loads(reply.body.removeprefix(b"data: "))
            return reply.status, y_of(document) if reply.status == 200 else document["error"]

        with Wire(server) as wire:
            wire.send(
                post(json.dumps(body(x)).encode(), "Content-Type: application/json", path=path)
            )
            yield result
        return

    def result():
        answer = grpc_answer(call.result if way == "grpc" else lambda: next(call).infer_response)
        return answer.status, answer.error or answer["y"][0]

    with open_channel(server) as channel:
        stub, request = GRPCInferenceServiceStub(channel), raw_request("m", {"x": np.array(x)})
        if way == "grpc":
            call = stub.ModelInfer.future(request)
        else:
            call = stub.ModelStreamInfer(iter([request]), metadata=[("triton_grpc_error", "true")])
        yield result
        call.cancel()


def ask(server, way, x):
    with sent(server, way, x) as result:
        return result()


def total(server, outcome):
    return server.metric("kserve_v2_requests_total", model="m", outcome=outcome)


def test_an_answer_is_counted_and_then_cached(server, way):
    value, answered = next(NEW_VALUES), total(server, "success")
    calls = server.metric("kserve_v2_executions_total", model="m")
    assert [ask(server, way, [[value]]) for _ in range(2)] == [(200, 2 * value)] * 2
    assert total(server, "success") == answered + 2
    assert server.metric("kserve_v2_executions_total", model="m") == calls + 1


def test_inputs_are_checked(server, way):
    status, error = ask(server, way, np.ones((2, 2, 2), int).tolist())
    assert (status, 'input "x"' in error) == (400, True)


def test_a_models_error_is_counted_and_traced(server, way):
    value, failed = next(NEW_VALUES), total(server, "failure")
    status, error = ask(server, way, [[-1, value]])
    fault = f"ValueError: poison in [[-1, {value}]]"
    assert (status, fault in error) == (500, True)
    assert total(server, "failure") == failed + 1
    wait_for(lambda: f'"description": "{fault}"' in server.log, "the span")


def test_a_full_queue_refuses(server, way, tmp_path):
    with held(server, "m", tmp_path) as model:
        model.queue(rows(next(NEW_VALUES)))
        status, error = ask(server, way, [[next(NEW_VALUES)]])
    assert (status, "queue" in error) == (503, True)


def test_a_caller_who_leaves_is_taken_out_of_the_queue(server, way, tmp_path):
    cancelled = total(server, "cancelled")
    with held(server, "m", tmp_path):
        with sent(server, way, [[next(NEW_VALUES)]]):
            wait_for(lambda: depth(server, "m") == 1, "the request to queue")
        wait_for(lambda: depth(server, "m") == 0, "the request to leave")
    assert total(server, "cancelled") == cancelled + 1
