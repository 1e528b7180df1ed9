"""Every public method of tritonclient's clients either works or is refused with a reason."""

import json
import queue

import numpy as np
import pytest
from tritonclient.http import InferenceServerClientPlugin
from tritonclient.utils import InferenceServerException

from engine.extensions.clients import MODULES, connect
from harness import triton_inputs

ROW = np.array([[1, 2, 3, 4]], np.int32)
SCENARIOS = {}


def covers(methods):
    def register(scenario):
        SCENARIOS[scenario] = set(methods.split())
        return scenario

    return register


def public_methods(kind):
    return {name for name in dir(MODULES[kind].InferenceServerClient) if name[0] != "_"}


def scenarios_of(kind):
    return [each for each, methods in SCENARIOS.items() if methods <= public_methods(kind)]


def addends(client):
    return triton_inputs(client.module, {"INPUT0": ROW, "INPUT1": ROW})


def sentence(client):
    return triton_inputs(client.module, {"text_input": np.array([b"one two"], object)})


def assert_added(result):
    assert result.as_numpy("OUTPUT0").tolist() == [[2, 4, 6, 8]]


@covers("is_server_live is_server_ready is_model_ready")
def health(client, **_):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("add_sub", "1")
    assert not client.is_model_ready("add_sub", "2") and not client.is_model_ready("nosuch")


@covers("get_server_metadata get_model_metadata get_model_config")
def metadata(client, **_):
    extensions = set(client.get_server_metadata()["extensions"])
    assert {"statistics", "system_shared_memory"} <= extensions
    assert not {"trace", "cuda_shared_memory"} & extensions
    assert list(map(int, client.get_model_metadata("add_sub")["inputs"][0]["shape"])) == [-1, 4]
    assert client.get_model_metadata("words")["name"] == "words"  # Only REST has its task.
    config = client.get_model_config("add_sub", "1")
    assert config.get("config", config)["max_batch_size"] == 8
    with pytest.raises(InferenceServerException, match="nosuch"):
        client.get_model_config("nosuch")


@covers("infer get_inference_statistics")
def inference(client, **_):
    def rows():
        (stats,) = client.get_inference_statistics("add_sub")["model_stats"]
        return int(stats.get("inference_count", 0))

    before = rows()
    assert_added(client.infer("add_sub", addends(client), "1", request_id="a", priority=1))
    assert rows() == before + 1
    assert "words" in [each["name"] for each in client.get_inference_statistics()["model_stats"]]


@covers("infer")
def classification(client, **_):
    inputs = triton_inputs(client.module, {"features": np.array([[1, 3.5, 3.5, 2]], np.float32)})
    outputs = [client.module.InferRequestedOutput("scores", class_count=3)]
    top = client.infer("classify", inputs, outputs=outputs).as_numpy("scores")
    assert top.tolist() == [[b"3.500000:1:bee", b"3.500000:2:cat", b"2.000000:3:dog"]]


@covers("infer")
def parameters(client, **_):
    inputs = triton_inputs(client.module, {"value": np.array([1], np.int32)})
    given = {"a": 1, "b": True, "c": "1", "d": 0.5}
    seen = client.infer("params", inputs, parameters=given, timeout=10**8).as_numpy("seen")
    assert seen.tolist() == [b"a=1", b"b=true", b'c="1"', b"d=0.5"]


@covers("async_infer")
def background_inference(client, **_):
    if client.is_grpc:
        results = queue.Queue()
        client.async_infer("add_sub", addends(client), lambda result, error: results.put(result))
        assert_added(results.get(timeout=60))
    else:
        assert_added(client.async_infer("add_sub", addends(client)).get_result())


@covers("start_stream async_stream_infer stop_stream")
def stream(client, **_):
    results = []
    client.start_stream(lambda result, error: results.append(result))
    client.async_stream_infer("words", sentence(client))
    client.stop_stream()
    assert [each.as_numpy("text_output").item() for each in results] == [b"one", b"two"]


@covers("stream_infer")
def async_stream(client, **_):
    async def requests():
        yield {"model_name": "words", "inputs": sentence(client)}

    async def words():
        replies = client.stream_infer(requests())
        return [result.as_numpy("text_output").item() async for result, _ in replies]

    assert client.run(words()) == [b"one", b"two"]


@covers("generate_request_body parse_response_body")
def bare_bodies(client, server, **_):
    body, size = client.generate_request_body(addends(client))
    header = "inference-header-content-length"
    reply = server.request("POST", "/v2/models/add_sub/infer", body, {header: size})
    assert_added(client.parse_response_body(reply.body, header_length=int(reply.headers[header])))


@covers("get_model_repository_index load_model unload_model")
def repository(client, **_):
    def state():
        index = client.get_model_repository_index()
        entries = index["models"] if client.is_grpc else index
        return next(each["state"] for each in entries if each["name"] == "spare")

    config = client.get_model_config("spare")
    config = config.get("config", config) | {"parameters": {"k": {"string_value": "v"}}}
    client.unload_model("spare", unload_dependents=True)
    assert state() == "UNAVAILABLE"
    with pytest.raises(InferenceServerException, match="cannot be uploaded"):
        client.load_model("spare", config=json.dumps(config), files={"file:1/model.py": b"pass"})
    client.load_model("spare", config=json.dumps(config))
    assert state() == "READY"
    loaded = client.get_model_config("spare")
    assert loaded.get("config", loaded)["parameters"] == config["parameters"]


@covers("get_log_settings update_log_settings")
def logging(client, **_):
    def level(reply):
        if client.is_grpc:
            return reply["settings"]["log_verbose_level"]["uint32_param"]
        return reply["log_verbose_level"]

    assert level(client.update_log_settings({"log_verbose_level": 2, "log_info": None})) == 2
    assert level(client.get_log_settings()) == 2
    assert level(client.update_log_settings({"log_verbose_level": 0})) == 0


@covers("get_trace_settings update_trace_settings")
def tracing_is_refused(client, **_):
    for model in (None, "add_sub"):
        with pytest.raises(InferenceServerException, match="trace extension is not supported"):
            client.get_trace_settings(model)
        with pytest.raises(InferenceServerException, match="trace extension is not supported"):
            client.update_trace_settings(model, {"trace_rate": "1"})


@covers(
    "register_system_shared_memory get_system_shared_memory_status unregister_system_shared_memory"
)
def system_memory(client, segment, **_):
    client.register_system_shared_memory("r", segment.name, 128, offset=64)
    status = client.get_system_shared_memory_status("r")
    region = status["regions"]["r"] if client.is_grpc else status[0]
    assert (region["key"], int(region["offset"])) == (segment.name, 64)

    # Tensors in the region come first, so that those in the message must keep their places.
    segment.buf[80:96] = (10 * ROW).tobytes()
    inputs = addends(client)
    inputs[0].set_shared_memory("r", 16, offset=16)
    outputs = [client.module.InferRequestedOutput(f"OUTPUT{n}") for n in (0, 1)]
    outputs[0].set_shared_memory("r", 32, offset=48)
    result = client.infer("add_sub", inputs, outputs=outputs)
    assert bytes(segment.buf[112:128]) == (11 * ROW).tobytes()
    assert result.as_numpy("OUTPUT1").tolist() == (9 * ROW).tolist()

    client.unregister_system_shared_memory("r")
    assert not client.get_system_shared_memory_status()


@covers("register_cuda_shared_memory get_cuda_shared_memory_status unregister_cuda_shared_memory")
def cuda_memory_is_refused(client, **_):
    with pytest.raises(InferenceServerException, match="CUDA shared memory is not supported"):
        client.register_cuda_shared_memory("r", b"AAAA", 0, 16)
    assert not client.get_cuda_shared_memory_status()
    with pytest.raises(InferenceServerException, match="no CUDA shared memory region"):
        client.get_cuda_shared_memory_status("r")
    client.unregister_cuda_shared_memory()
    client.unregister_cuda_shared_memory("r")


@covers("register_plugin plugin unregister_plugin close")
def plugins(client, **_):
    class Signer(InferenceServerClientPlugin):
        calls = 0

        def __call__(self, request):
            self.calls += 1
            request.headers["authorization"] = "Basic abc"

    client.register_plugin(Signer())
    assert_added(client.infer("add_sub", addends(client)))
    assert client.plugin().calls == 1
    client.unregister_plugin()


@pytest.mark.parametrize(
    ("kind", "scenario"), [(kind, each) for kind in MODULES for each in scenarios_of(kind)]
)
def test_client(server, segment, kind, scenario):
    with connect(server, kind) as client:
        scenario(client, server=server, segment=segment)
    assert SCENARIOS[scenario] <= client.called


@pytest.mark.parametrize("kind", MODULES)
def test_no_public_method_is_left_out(kind):
    assert set().union(*(SCENARIOS[each] for each in scenarios_of(kind))) == public_methods(kind)
