"""The same valid requests go to real Triton and to us, and the answers must be the same.

Triton's answers come from a recording, unless KSERVE_V2_PEERS is set.
"""

import json
import random
from contextlib import nullcontext
from pathlib import Path

import grpc
import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import triton_to_np_dtype

from adapters.servers.triton.servers import MODELS, add_model, control, ints, stream
from harness import tensor, triton_inputs
from recordings import both, get_json, open_peer

RECORDING = Path(__file__).parent / "recorded" / "triton.json"
NAMES = sorted(each.name for each in MODELS.iterdir())
WIRES = ["json", "binary", "grpc"]
PLAIN = ["add_sub", "completed", "echo", "twice", "twice_whole"]
ENSEMBLES = ["chain", "nested", "maybe", "branches", "wrapped"]
ROUNDS = 20


@pytest.fixture(scope="module")
def triton(servers):
    with open_peer(RECORDING, nullcontext, servers["triton"]) as peer:
        yield peer


@pytest.fixture(scope="module")
def patient(servers, repository):
    """`forgetful` without its idle limit of 0.2 s, which a busy machine passes between steps."""
    add_model(repository, "patient", "forgetful", ("200000", "60000000"))
    for server in filter(None, servers.values()):
        assert control(server, "load", "patient").status == 200


def in_common(ours, theirs):
    """Our config, less the fields that are newer than this Triton and hold their defaults."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return {k: in_common(v, theirs.get(k)) for k, v in ours.items() if v or k in theirs}
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        return list(map(in_common, ours, theirs))
    return ours


def random_array(rng, datatype, shape):
    size = int(np.prod(shape))
    if datatype == "BYTES":
        values = ["".join(rng.choices('aé"\n ', k=rng.randrange(5))).encode() for _ in range(size)]
        return np.array(values, object).reshape(shape)
    dtype = ml_dtypes.bfloat16 if datatype == "BF16" else triton_to_np_dtype(datatype)
    if datatype.startswith(("FP", "BF")):
        return np.array([rng.randrange(5000, 9999) / 100 for _ in range(size)], dtype).reshape(
            shape
        )
    least, most = (0, 1) if datatype == "BOOL" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array([rng.randint(least, most) for _ in range(size)], dtype).reshape(shape)


def random_request(rng, config, model, wire):
    """Inputs, and the options of `answer`."""
    rows = [rng.randint(1, config["max_batch_size"])] if config["max_batch_size"] else []
    arrays = {}
    for index, entry in enumerate(config["input"]):
        datatype = entry["data_type"].removeprefix("TYPE_").replace("STRING", "BYTES")
        skipped = index and entry["optional"] and rng.random() < 0.5
        if not skipped and not (wire == "json" and datatype.endswith("16") and "F" in datatype):
            shape = rows + [rng.randint(1, 3) if size < 0 else size for size in entry["dims"]]
            arrays[entry["name"]] = random_array(rng, datatype, shape)
    names = [entry["name"] for entry in config["output"]]
    if model == "echo":
        names = [f"{name}_OUT" for name in arrays]
    options = {"outputs": rng.sample(names, rng.randint(0, len(names)))}
    if options["outputs"] == ["MIDDLE"]:  # Triton 2.51 reports a deadlock.
        options["outputs"] = []
    if model in ("add_sub", "chain") and rng.random() < 0.5:
        options["classes"] = rng.randint(1, 4)
    return arrays, options | {"request_id": rng.choice(["", "an id"])}


def answer(server, wire, model, arrays, outputs=(), classes=0, **options):
    """The whole reply, with its outputs by name."""
    module = tritonclient.grpc if wire == "grpc" else tritonclient.http
    inputs, form = triton_inputs(module, arrays), {}
    if wire == "json":
        form = {"binary_data": False}
        for each, array in zip(inputs, arrays.values(), strict=True):
            each.set_data_from_numpy(array, **form)
    wanted = [module.InferRequestedOutput(name, class_count=classes, **form) for name in outputs]
    with module.InferenceServerClient(server.grpc if wire == "grpc" else server.http) as client:
        result = client.infer(model, inputs, outputs=wanted or None, **options)
    reply = result.get_response(as_json=True) if wire == "grpc" else result.get_response()
    reply.pop("raw_output_contents", None)
    reply["outputs"] = {
        each["name"]: {**each, "data": result.as_numpy(each["name"]).tolist()}
        for each in reply["outputs"]
    }
    return reply


def describe_over_grpc(server, model):
    with tritonclient.grpc.InferenceServerClient(server.grpc) as client:
        return {
            "metadata": client.get_model_metadata(model, as_json=True),
            "config": client.get_model_config(model, as_json=True),
        }


def sequence(server, wire, model, id, steps):
    replies = []
    for step, x in enumerate(steps):
        flags = {"sequence_start": step == 0, "sequence_end": step == len(steps) - 1}
        reply = answer(server, wire, model, ints("X", x), sequence_id=id, **flags)
        if facts := reply["outputs"].pop("FACTS", None):
            reply["facts"] = json.loads(np.ravel(facts["data"])[0])
            # Which slot and instance a sequence gets is the server's choice.
            del reply["facts"]["ready"], reply["facts"]["instance"]
        replies.append(reply)
    return replies


def stream_over_grpc(server, model, arrays, parameters):
    with stream(server) as opened:
        opened.send(model, arrays, parameters=parameters)
        return opened.read_to_end()


def stream_over_http(server, model, body):
    reply = server.request("POST", f"/v2/models/{model}/generate_stream", body)
    events = reply.body.decode().split("data: ")[1:]
    return {"status": reply.status, "events": list(map(json.loads, events))}


@pytest.mark.parametrize("model", NAMES)
def test_metadata_and_config(ours, triton, model):
    path = f"/v2/models/{model}"
    assert get_json(ours, path) == triton.ask(get_json, path)
    config = triton.ask(get_json, f"{path}/config")
    for state in config.get("sequence_batching", {}).get("state", ()):
        for first in state["initial_state"]:  # Only here does Triton write numbers as strings.
            first["dims"] = list(map(int, first["dims"]))
    assert in_common(ours.get(f"{path}/config").json, config) == config


@pytest.mark.parametrize("model", NAMES)
def test_metadata_and_config_over_grpc(ours, triton, model):
    mine, theirs = both(ours, triton, describe_over_grpc, model)
    assert mine == theirs


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize("model", PLAIN + ENSEMBLES)
def test_single_answers(ours, triton, model, wire):
    rng = random.Random(f"{model} {wire}")
    config = triton.ask(get_json, f"/v2/models/{model}/config")
    for _ in range(ROUNDS):
        arrays, options = random_request(rng, config, model, wire)
        mine, theirs = both(ours, triton, answer, wire, model, arrays, **options)
        assert mine == theirs


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize("model", ["direct", "oldest", "stateful", "running_sum", "patient"])
@pytest.mark.usefixtures("patient")
def test_sequences(ours, triton, model, wire):
    rng = random.Random(f"{model} {wire}")
    for number in range(1, 6):
        length, id = rng.randint(1, 6), f"id {number}" if model == "oldest" else number
        if model == "stateful":  # Triton 2.51 never updates the state of a Python model.
            length = 1
        steps = [
            random_array(rng, "INT16", [1] if model == "patient" else [1, 1]) for _ in range(length)
        ]
        mine, theirs = both(ours, triton, sequence, wire, model, id, steps)
        assert mine == theirs


STREAMS = [
    *((model, {}) for model in ("count", "relay", "count_twice", "iterative")),
    ("count", {"end": "response"}),
    ("count_twice", {"end": "response"}),
]


@pytest.mark.parametrize("n", [0, 1, 2, 30])
@pytest.mark.parametrize(("model", "parameters"), STREAMS)
def test_streams(ours, triton, model, parameters, n):
    arrays = ints("N", [[n]] if model == "iterative" else [n])
    mine, theirs = both(ours, triton, stream_over_grpc, model, arrays, parameters)
    assert mine == theirs
    mine, theirs = both(ours, triton, stream_over_http, model, {"N": n, **parameters})
    assert mine == theirs


@pytest.mark.parametrize("n", [0, 2])
def test_a_stream_that_fails(ours, triton, n):
    mine, theirs = both(ours, triton, stream_over_http, "count", {"N": n, "end": "error"})
    assert mine == theirs


def test_non_finite_numbers_in_json(ours, triton):
    def echo_as_json(server, numbers):
        reply = server.post(
            "echo", tensor("FP32", "FP32", [numbers]), outputs=[{"name": "FP32_OUT"}]
        )
        assert reply.status == 200, reply.body
        return json.loads(reply.body, parse_constant="bare {}".format)

    mine, theirs = both(ours, triton, echo_as_json, [np.nan, np.inf, -np.inf, 1.5])
    assert mine == theirs


def test_the_reply_to_typed_grpc_contents(ours, triton):
    def send_typed(server, model, numbers):
        request = service_pb2.ModelInferRequest(model_name=model, outputs=[{"name": "Y"}])
        sent = request.inputs.add(name="X", datatype="INT32", shape=[len(numbers), 1])
        sent.contents.int_contents.extend(numbers)
        with grpc.insecure_channel(server.grpc) as channel:
            reply = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request, 60)
        return tritonclient.grpc.InferResult(reply).get_response(as_json=True)

    mine, theirs = both(ours, triton, send_typed, "twice", [1, 2])
    assert mine == theirs
