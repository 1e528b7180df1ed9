import json

import numpy as np
import pytest
from tritonclient.grpc.service_pb2 import ModelInferRequest

from front.grpc.calls import failure, raw_request, typed_request
from harness import wait_for
from protocol.samples import DTYPES, TYPED_FIELDS, assert_same, extremes

A_AND_B = {"a": np.array([[5, 7]], np.int32), "b": np.array([[1, 2]], np.int32)}


@pytest.mark.parametrize("model", ["echo", "echo_thread"])
@pytest.mark.parametrize("coding", [None, "gzip", "deflate"])
def test_tritonclient_round_trips_every_datatype(server, model, coding):
    arrays = {name: extremes(name) for name in DTYPES}
    arrays |= {"jpeg": np.array([b"\xff\xd8\0"], object), "scalar": np.array(7.0)}
    arrays["empty"] = np.empty((2, 0), np.float32)
    got = server.infer(model, arrays, compression_algorithm=coding)
    for name, array in arrays.items():
        assert_same(got[name], array)


def test_a_typed_request_gets_a_typed_reply(stub):
    request = typed_request("echo", {name: extremes(name) for name in TYPED_FIELDS})
    reply = stub.ModelInfer(request)
    assert not reply.raw_output_contents
    assert [(each.name, each.datatype, each.shape, each.contents) for each in reply.outputs] == [
        (each.name, each.datatype, each.shape, each.contents) for each in request.inputs
    ]


def test_one_16_bit_float_makes_the_whole_reply_raw(stub):
    request = typed_request("add", A_AND_B)
    for name in ("half", "sum", "half"):
        request.outputs.add(name=name)
    reply = stub.ModelInfer(request)
    assert not any(output.HasField("contents") for output in reply.outputs)
    expected = [np.array([2.5, 3.5], "<f2").tobytes(), np.array([6, 9], "<i4").tobytes()]
    assert reply.raw_output_contents == expected


@pytest.mark.parametrize("datatype", ["FP32", "FP16", "BYTES"])
def test_an_empty_tensor_needs_no_contents(stub, datatype):
    entry = {"name": "x", "datatype": datatype, "shape": [0, 3]}
    (output,) = stub.ModelInfer(ModelInferRequest(model_name="echo", inputs=[entry])).outputs
    assert (output.datatype, output.shape) == (datatype, [0, 3])


def test_a_large_image_passes(server):
    image = np.resize(np.arange(251, dtype=np.uint8), 11 << 20)
    assert np.array_equal(server.infer("echo", {"x": image})["x"], image)


@pytest.mark.parametrize(
    ("datatype", "shape", "contents", "raw", "fault"),
    [
        ("INT8", [1], {"int_contents": [300]}, [], "-128 to 127, got 300"),
        ("INT16", [1], {"int_contents": [-40000]}, [], "got -40000"),
        ("UINT8", [1], {"uint_contents": [256]}, [], "0 to 255, got 256"),
        ("INT32", [2, 2], {"int_contents": [1, 2, 3]}, [], "needs 4 values, got 3"),
        ("INT64", [1], {"int_contents": [1]}, [], "belong in int64_contents"),
        ("FP16", [1], {"fp32_contents": [1]}, [], "raw_input_contents"),
        ("INT8", [1], {"int_contents": [1]}, [b"1"], "as well as raw_input_contents"),
        ("STRING", [1], None, [b"1"], "unknown datatype"),
        ("INT8", [-1], None, [b"1"], "shape holds -1"),
        ("FP32", [1], None, [b"123"], "needs 4 bytes, got 3"),
        ("FP32", [2**32, 2**32], None, [], f"needs {2**64} values"),
        ("FP32", [2**32, 2**32], None, [b""], f"needs {2**66} bytes"),
        ("BYTES", [1], None, [b"\xff\xff\xff\xff"], "claims 4294967295 bytes"),
    ],
)
def test_a_bad_tensor_is_named_with_its_fault(stub, datatype, shape, contents, raw, fault):
    entry = {"name": "x", "datatype": datatype, "shape": shape, "contents": contents}
    request = ModelInferRequest(model_name="echo", inputs=[entry], raw_input_contents=raw)
    code, details = failure(stub.ModelInfer, request)
    assert code == "INVALID_ARGUMENT"
    assert details.startswith('input "x": ') and fault in details


def test_a_request_is_held_against_the_specs(stub):
    missing = raw_request("add", {"a": A_AND_B["a"]})
    short, unknown = raw_request("add", A_AND_B), raw_request("add", A_AND_B)
    short.raw_input_contents.pop()
    unknown.outputs.add(name="product")
    for request, fault in [(missing, '"b"'), (short, "for 2 inputs"), (unknown, '"product"')]:
        code, details = failure(stub.ModelInfer, request)
        assert code == "INVALID_ARGUMENT" and fault in details


def test_a_models_failure_has_its_code_and_message(stub):
    crashed = failure(stub.ModelInfer, raw_request("mirror", crash=True))
    assert crashed == ("INTERNAL", "ValueError: the weights are damp")
    code, details = failure(stub.ModelInfer, raw_request("mirror", refuse=429, message="é" * 9000))
    assert (code, set(details)) == ("RESOURCE_EXHAUSTED", {"é"})
    code, details = failure(stub.ModelInfer, raw_request("count_sync"))
    assert code == "UNIMPLEMENTED" and "ModelStreamInfer" in details


def test_metadata_and_parameters_go_both_ways(stub):
    parameters = {"one": 1, "real": 1.0, "yes": True, "header": "a\r\nx-b: é"}
    request = raw_request("mirror", id="é🙂", **parameters)
    request.parameters["big"].uint64_param = 2**64 - 1
    metadata = [("x-tenant", "a"), ("x-trace-bin", b"\xff"), ("authorization", "secret" * 5000)]
    reply, call = stub.ModelInfer.with_call(request, metadata=metadata)
    seen = json.loads(reply.raw_output_contents[0][4:])
    assert (seen["headers"]["x-tenant"], seen["headers"]["x-trace-bin"]) == ("a", "/w==")
    assert "authorization" not in seen["headers"]
    assert repr(sorted(seen["parameters"].items())) == repr(
        sorted({**parameters, "big": 2**64 - 1}.items())
    )
    assert (reply.id, dict(reply.parameters)) == ("é🙂", dict(request.parameters))
    for sent in (call.initial_metadata(), call.trailing_metadata()):
        assert dict(sent)["x-answer"] == "a%0D%0Ax-b: %C3%A9"


def test_a_cancelled_call_stops_the_model(server, stub, tmp_path):
    def cancelled():
        return server.metric("kserve_v2_requests_total", model="gate", outcome="cancelled")

    before = cancelled()
    call = stub.ModelInfer.future(raw_request("gate", folder=str(tmp_path)))
    wait_for((tmp_path / "started").exists)
    call.cancel()
    wait_for((tmp_path / "ended").exists)
    assert cancelled() == before + 1


@pytest.mark.parametrize("isolation", ["process", "thread"])
def test_a_model_may_import_tritonclient(server, isolation):
    assert server.infer(f"tritonclient_{isolation}", {})["name"] == b"inference.ModelInferRequest"
