"""Started as Seldon Core starts MLServer and Triton, and called as its agent and executor call."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from tritonclient.grpc import service_pb2 as messages
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from adapters.servers.kserve.controller import DEPLOY, Container, documents, variables
from adapters.servers.kserve.image import set_writable
from adapters.servers.kserve.models import INPUT, LABELS, ROWS, only_output, save, save_onnx
from front.grpc.calls import failure, open_channel, raw_request, typed_request
from harness import tensor, wait_for

SKLEARN = "mlserver_sklearn.SKLearnModel"
CORE_2_MLSERVER = Container(
    env={
        "MLSERVER_HTTP_PORT": "9000",
        "MLSERVER_GRPC_PORT": "9500",
        "MLSERVER_MODELS_DIR": "/mnt/agent/models",
        "MLSERVER_LOAD_MODELS_AT_STARTUP": "false",
        "MLSERVER_PARALLEL_WORKERS": "1",
        "MLSERVER_GRPC_MAX_MESSAGE_LENGTH": "1048576000",
        "MLSERVER_DEBUG": "false",
    }
)
CORE_2_TRITON = Container(
    command=["bash"],
    args=[
        "-c",
        "tritonserver --model-repository=/mnt/agent/models --http-port=9000 --grpc-port=9500 "
        "--log-verbose=1 --model-control-mode=explicit "
        "--backend-config=python,shm-default-byte-size=16777216",
    ],
)
CORE_2_OURS = Container(
    env=variables(documents(DEPLOY / "seldon/server.yaml")[0]["spec"]["podSpec"]["containers"][2])
)
CORE_1_TRITON = Container(
    [
        "/opt/tritonserver/bin/tritonserver",
        "--grpc-port=9500",
        "--http-port=9000",
        "--model-repository=/mnt/models",
        "--strict-model-config=false",
    ]
)
SLOW_TO_LOAD = """
import asyncio, os
from mlserver import MLModel
from mlserver.codecs import NumpyRequestCodec

class Tens(MLModel):
    async def load(self):
        while not os.path.exists(os.environ["GATE"]):
            await asyncio.sleep(0.01)
        return True

    async def predict(self, payload):
        rows = NumpyRequestCodec.decode_request(payload)
        return NumpyRequestCodec.encode_response(self.name, rows * 10)
"""


def core_1_mlserver(node, implementation, **more):
    settings = {"HTTP_PORT": "9000", "GRPC_PORT": "9500", "METRICS_PORT": "6000"}
    settings |= {"METRICS_ENDPOINT": "/prometheus", "MODEL_NAME": node, "MODEL_VERSION": "v1"}
    settings |= {"MODEL_URI": "/mnt/models", "MODEL_IMPLEMENTATION": implementation}
    return Container(env={f"MLSERVER_{key}": value for key, value in settings.items()} | more)


def mlserver_style(folder):
    settings = {"name": folder.name, "implementation": SKLEARN, "parameters": {"version": "1"}}
    save(folder / "1", LinearRegression().fit([[0], [1]], [0, 2]))
    (folder / "1/model-settings.json").write_text(json.dumps(settings))


def triton_style(folder):
    save_onnx(folder / "1")
    (folder / "config.pbtxt").write_text(f'name: "{folder.name}"')


@contextmanager
def stub_of(server):
    with open_channel(server) as channel:
        yield GRPCInferenceServiceStub(channel)


def chained(reply, model):
    """As Core 1's executor: only typed contents are passed on."""
    request = messages.ModelInferRequest(model_name=model)
    for each in reply.outputs:
        fields = {"datatype": each.datatype, "shape": each.shape, "contents": each.contents}
        request.inputs.add(name=each.name, **fields)
    return request


def values(reply):
    (output,) = reply.outputs
    if reply.raw_output_contents:
        dtype = {"FP32": "f4", "FP64": "f8"}[output.datatype]
        return np.frombuffer(reply.raw_output_contents[0], dtype).tolist()
    ((_, typed),) = output.contents.ListFields()
    return list(typed)


@pytest.mark.parametrize(
    "container, write, output",
    [
        (CORE_2_MLSERVER, mlserver_style, "predict"),
        (CORE_2_OURS, mlserver_style, "predict"),
        (CORE_2_TRITON, triton_style, "y"),
    ],
    ids=["mlserver", "ours", "triton"],
)
def test_core_2_loads_calls_and_unloads(image, container, write, output):
    models, rows = image.folder(), {"x": np.array([[1], [3]], "f4")}
    load = messages.RepositoryModelLoadRequest(model_name="double_3")
    headers = {"seldon-model": "double", "seldon-internal-model": "double_3"}
    with image.start(container, models) as server, stub_of(server) as stub:

        def ready():
            index = stub.RepositoryIndex(messages.RepositoryIndexRequest()).models
            return [each.name for each in index if each.state == "READY"]

        assert server.get("/v2/health/live").status == 200
        assert stub.ServerLive(messages.ServerLiveRequest()).live and not ready()
        set_writable(models, True)
        write(models / "double_3")
        set_writable(models, False)
        # These statuses make the agent load the model, and try again.
        assert server.post("double_3", tensor("x", "FP32", [[1]])).status in (400, 404)
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(stub.RepositoryModelLoad, [load] * 3))
        assert ready() == ["double_3"]
        for build in (typed_request, raw_request):
            reply = stub.ModelInfer(build("double_3", rows), metadata=tuple(headers.items()))
            assert (reply.outputs[0].name, reply.outputs[0].shape) == (output, [2, 1])
            assert values(reply) == pytest.approx([2, 6])

        assert server.post("double_3", tensor("x", "BYTES", [["a"]])).status == 400
        again = stub.RepositoryModelLoad.future(load)

        def answers_until_loaded_again():
            is_done = again.done()
            reply = server.post("double_3", tensor("x", "FP32", [[4]]), headers=headers)
            assert reply.data == {output: pytest.approx([8])}
            return is_done

        wait_for(answers_until_loaded_again)
        assert again.exception() is None
        assert server.request("GET", "/metrics", port=server.metrics_port).status == 200

        stub.RepositoryModelUnload(messages.RepositoryModelUnloadRequest(model_name="double_3"))
        wait_for(lambda: not ready(), "the unload")
        code, _ = failure(stub.ModelInfer, raw_request("double_3", rows))
        assert code in ("NOT_FOUND", "UNAVAILABLE")
        # With over-commit, the agent unloads to make room, and loads again for the next request.
        assert server.post("double_3", tensor("x", "FP32", [[4]])).status in (400, 404)
        stub.RepositoryModelLoad(load)
        assert values(stub.ModelInfer(raw_request("double_3", rows))) == pytest.approx([2, 6])
        assert server.get("/v2/health/live").status == 200


def test_core_1_chains_two_mlserver_nodes(image):
    custom = image.folder()
    (custom / "tens.py").write_text(SLOW_TO_LOAD)
    (custom / "model-settings.json").write_text('{"implementation": "tens.Tens"}')
    gate = custom.with_name("gate")
    with (
        image.start(core_1_mlserver("tens", "", GATE=str(gate)), custom, ready=False) as second,
        image.start(core_1_mlserver("classifier", SKLEARN), save(image.folder())) as first,
        stub_of(first) as classifier,
        stub_of(second) as tens,
    ):
        assert second.get("/v2/health/live").status == 200
        assert second.get("/v2/health/ready").status != 200
        gate.touch()
        wait_for(lambda: second.get("/v2/health/ready").status == 200, "the second node")
        expected = [label * 10 for label in LABELS]

        reply = classifier.ModelInfer(typed_request("classifier", {"x": ROWS}))
        assert reply.model_version == "v1"
        assert values(tens.ModelInfer(chained(reply, "tens"))) == expected
        outputs = first.post("classifier", INPUT).json["outputs"]
        assert only_output(second.post("tens", *outputs)) == ("output-1", "INT64", [3, 1], expected)
        page = first.request("GET", "/prometheus", port=first.metrics_port).body
        assert b"model_infer_request_success_total" in page


def test_core_1_starts_triton_by_its_path(image):
    triton_style((models := image.folder()) / "double")
    with image.start(CORE_1_TRITON, models) as server, stub_of(server) as stub:
        assert {server.get(f"/v2/health/{each}").status for each in ("live", "ready")} == {200}
        assert server.post("double", tensor("x", "FP32", [[1]])).data == {"y": [2]}
        request = typed_request("double", {"x": np.array([[3]], "f4")})
        assert values(stub.ModelInfer(request)) == [6]
