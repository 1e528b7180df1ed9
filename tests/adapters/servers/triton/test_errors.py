"""Clients and models match on Triton's errors, so the same faults go to real Triton and to us."""

import re
import struct
from contextlib import nullcontext
from pathlib import Path

import grpc
import ml_dtypes
import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from adapters.servers.triton.servers import add_model, control, post_probe, probe
from harness import tensor
from recordings import both, open_peer

RECORDING = Path(__file__).parent / "recorded" / "errors.json"


@pytest.fixture(scope="module")
def triton(servers):
    with open_peer(RECORDING, nullcontext, servers["triton"]) as peer:
        yield peer


def key_phrase(message):
    """Without what names the request before it, and the advice or the cause after it."""
    message = re.sub(r"^\[request id: .*?\] ", "", message)
    return message.partition(" NOTE: ")[0].strip()


def refusal(server, model, inputs, fields):
    """Over gRPC. An input is its name, datatype, shape and raw bytes, or only their number."""
    request = service_pb2.ModelInferRequest(model_name=model, **fields)
    for name, datatype, shape, raw in inputs:
        request.inputs.add(name=name, datatype=datatype, shape=shape)
        request.raw_input_contents.append(bytes(raw))
    with grpc.insecure_channel(server.grpc) as channel, pytest.raises(grpc.RpcError) as raised:
        service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request, 60)
    return raised.value.details()


def floats(name, rows=1, width=3):
    return name, "FP32", [rows, width], 4 * rows * width


def strings(declared, sent):
    return "STRING", "BYTES", [1, declared], (struct.pack("<I", 1) + b"a") * sent


A, B, X = floats("A"), floats("B"), ("X", "INT32", [1, 1], 4)
REFUSALS = {
    "unknown model": ("absent", [], {}),
    "unknown version": ("add_sub", [A, B], {"model_version": "7"}),
    "no inputs": ("add_sub", [], {}),
    "too few inputs": ("add_sub", [B], {}),
    "too many inputs": ("add_sub", [A, B, floats("C")], {}),
    "unequal rows": ("add_sub", [A, floats("B", 2)], {}),
    "too few with optional inputs": ("completed", [], {}),
    "unknown input": ("add_sub", [A, floats("C")], {}),
    "unknown output": ("add_sub", [A, B], {"outputs": [{"name": "C"}]}),
    "datatype": ("add_sub", [A, ("B", "INT32", [1, 3], 12)], {}),
    "shape": ("add_sub", [A, floats("B", width=4)], {}),
    "shape with no batch": ("echo", [("FP32", "FP32", [2], 8)], {}),
    "shape for an ensemble": ("chain", [A, floats("B", width=4)], {}),
    "byte size": ("add_sub", [A, ("B", "FP32", [1, 3], 16)], {}),
    "too few strings": ("echo", [strings(3, 2)], {}),
    "too many strings": ("echo", [strings(2, 3)], {}),
    "too many rows": ("add_sub", [floats("A", 9), floats("B", 9)], {}),
    "no sequence": ("direct", [X], {}),
    "no start": ("direct", [X], {"parameters": {"sequence_id": {"int64_param": 909}}}),
    "decoupled": ("count", [("N", "INT32", [1], 4)], {}),
}


@pytest.mark.parametrize("fault", REFUSALS)
def test_a_refusal_has_tritons_phrase_and_then_our_hint(ours, triton, fault):
    mine, theirs = both(ours, triton, refusal, *REFUSALS[fault])
    phrase = key_phrase(theirs)
    if fault == "too many inputs":  # Triton lists them in no fixed order.
        phrase = phrase.partition(" Got")[0]
    if fault == "unequal rows":  # It names either input.
        phrase = phrase.replace("'A'", "'B'")
    assert mine.startswith(phrase) and len(mine) > len(phrase) + 20


def rest_error(server, method, path, body=None):
    return server.request(method, f"/v2/{path}", body).error


def infer(model, *inputs):
    return "POST", f"models/{model}/infer", {"inputs": list(inputs)}


@pytest.mark.parametrize(
    "call",
    [
        ("GET", "models/absent"),
        ("GET", "models/absent/config"),
        ("GET", "models/add_sub/versions/7"),
        ("POST", "repository/models/absent/load"),
        infer("absent", tensor("X", "INT32", [1])),
        infer("count", tensor("N", "INT32", [1])),
        infer("twice", tensor("X", "INT32", [[1, 2]])),
        infer("twice", tensor("X", "INT32", [1, 2, 3], [2, 1])),
    ],
    ids=lambda call: call[1],
)
def test_so_has_an_error_over_rest(ours, triton, call):
    mine, theirs = both(ours, triton, rest_error, *call)
    assert mine.startswith(key_phrase(theirs))


def test_so_have_failed_loads_and_an_unloaded_model(ours, triton, repository):
    def fail_to_load(server, name):
        errors = [control(server, "load", name).error.partition(": version 1 is at")[0]]
        control(server, "unload", name)
        return [*errors, server.get(f"/v2/models/{name}").error]

    add_model(repository, "misspelt", "twice_whole", ("backend", "back_end"))
    (add_model(repository, "raising", "twice_whole") / "1/model.py").write_text("1 / 0")
    for name in ("misspelt", "raising"):
        for mine, theirs in zip(*both(ours, triton, fail_to_load, name), strict=True):
            assert mine.startswith(key_phrase(theirs))


def fault_in_execute(server, expression):
    return post_probe(server, expression).error.partition("\n")[0]


@pytest.mark.parametrize(
    "expression",
    [
        'throw(ValueError("bad"))',
        "Returned(3)",
        "Returned([3])",
        "Returned([])",
        "request.set_release_flags(2) or pb_utils.InferenceResponse([])",
    ],
)
def test_so_has_a_fault_in_execute(ours, triton, expression):
    mine, theirs = both(ours, triton, fault_in_execute, expression)
    assert mine.startswith(key_phrase(theirs))


def request_with(argument):
    given = f"dict(model_name='m', inputs=[], requested_output_names=[]) | dict({argument})"
    return f"pb_utils.InferenceRequest(**{given})"


REQUEST_ARGUMENTS = """
    model_name=b'm' model_name=3 model_name=None inputs=[None] inputs=None inputs=()
    requested_output_names=[None] requested_output_names=[b'a'] requested_output_names='a'
    requested_output_names=None request_id=None request_id=b'a' request_id=1
    correlation_id=None correlation_id=1.5 correlation_id='a' model_version=None
    model_version='1' model_version=np.int64(1) flags=None flags=1.0 timeout=None timeout=-1
    preferred_memory=1 trace=1 parameters={1:1} parameters={'a':[]} parameters=1
"""
USES = [
    *map(request_with, REQUEST_ARGUMENTS.split()),
    "pb_utils.InferenceResponse(None)",
    "pb_utils.InferenceResponse([], 3)",
    "pb_utils.InferenceResponse([], 'text')",
    "pb_utils.Tensor(None, np.ones(1))",
    "pb_utils.Tensor(b't', np.ones(1))",
    "pb_utils.Tensor('', None)",
    "pb_utils.Tensor.from_dlpack('t', None)",
    "pb_utils.Tensor.from_dlpack('', None)",
    "pb_utils.TritonError(None)",
    "pb_utils.TritonError(ValueError('no'))",
    "pb_utils.TritonError(b'no')",
    "pb_utils.Logger.log('m', None)",
    "pb_utils.Logger.log('m', 1)",
    "pb_utils.Logger.log_info(None)",
    "pb_utils.Logger.log_verbose(3)",
    "pb_utils.Logger.log_verbose(b'm')",
    "pb_utils.is_model_ready(None)",
    "pb_utils.is_model_ready('echo', 1)",
    "pb_utils.load_model(None)",
    "pb_utils.unload_model(None)",
    "pb_utils.MetricFamily(None, 'd', pb_utils.MetricFamily.GAUGE)",
    "pb_utils.MetricFamily('m', 'd', None)",
]


def outcome(server, use):
    return probe(server, f"raises(lambda: {use})")


@pytest.mark.parametrize("use", USES)
def test_an_argument_is_taken_or_refused_as_in_triton(ours, triton, use):
    mine, theirs = both(ours, triton, outcome, use)
    assert mine == theirs


def test_bf16_is_not_for_numpy(ours, triton):
    def as_numpy(server):
        arrays = {"BF16": np.ones((1, 1), ml_dtypes.bfloat16)}
        with pytest.raises(InferenceServerException) as raised:
            server.infer("echo", arrays, parameters={"by": "as_numpy"})
        return raised.value.message().partition("\n")[0]

    mine, theirs = both(ours, triton, as_numpy)
    assert mine.startswith(key_phrase(theirs))


def test_the_bounds_of_a_histogram_are_written_as_in_triton(ours, triton):
    def bounds(server, buckets):
        family = "pb_utils.MetricFamily('spelt', 'd', pb_utils.MetricFamily.HISTOGRAM)"
        probe(server, f"kept.update(spelt={family})")
        probe(server, f"kept.update(one=kept['spelt'].Metric(labels={{}}, buckets={buckets}))")
        page = server.request("GET", "/metrics", port=server.metrics_port).body.decode()
        return re.findall(r'spelt_bucket{le="(.*)"}', page)

    buckets = [0, 1e-5, 0.0001, 0.001, 0.1, 1.0, 2.5, 50, 1e4, 1e5, 1200000, 1e6 + 1e9, 1e20]
    mine, theirs = both(ours, triton, bounds, buckets)
    assert mine == theirs
