import tracemalloc

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from tritonclient.grpc import service_pb2

from front.grpc.calls import raw_request, typed_request
from kserve_v2 import InvalidRequest
from kserve_v2.front.codecs.v2_grpc import (
    ModelInferRequest,
    ModelInferResponse,
    decode_request,
    encode_response,
    serialize_response,
    split_raw,
)
from kserve_v2.front.grpc.inference import parse
from kserve_v2.protocol.messages import InferResponse
from kserve_v2.protocol.specs import Signature
from kserve_v2.protocol.target import Target
from protocol.samples import DTYPES, TYPED_FIELDS, assert_same, extremes, raw_bytes, tensors

ANYTHING = Target(Signature("python", (), ()))


def decode(payload):
    return decode_request(parse(ModelInferRequest, payload), ANYTHING)[0].inputs


def encode(array, typed):
    response, message = InferResponse({"x": array}, {}, {}), ModelInferResponse()
    encode_response(response, typed, message)
    assert serialize_response(response, typed) == message.SerializeToString()
    return service_pb2.ModelInferResponse.FromString(message.SerializeToString())


@pytest.mark.parametrize("datatype", DTYPES)
@settings(max_examples=20)
@given(data=st.data())
def test_raw_keeps_every_bit(datatype, data):
    array = data.draw(tensors(datatype)).T
    assert_same(decode(raw_request("m", {"x": array}).SerializeToString())["x"], array)
    reply = encode(array, typed=False)
    assert reply.raw_output_contents == [raw_bytes(array)]
    assert (reply.outputs[0].datatype, reply.outputs[0].shape) == (datatype, list(array.shape))


@given(data=st.data())
def test_a_reply_takes_nothing_from_an_earlier_one(data):
    words = st.sampled_from(["", "a", "b", "é" * 100])
    arrays = st.sampled_from(["FP32", "INT32", "BYTES"]).flatmap(tensors)
    for outputs in data.draw(st.lists(st.dictionaries(words, arrays, max_size=3), max_size=4)):
        names = {field: data.draw(words) for field in ("model_name", "model_version", "id")}
        response, message = InferResponse(outputs, {}, {}, **names), ModelInferResponse()
        encode_response(response, False, message)
        joined = serialize_response(response, False)
        assert joined == message.SerializeToString()


@pytest.mark.parametrize("datatype", DTYPES)
def test_a_large_raw_output_is_row_major_however_it_lies(datatype):
    array = np.tile(extremes(datatype).ravel(), (3, 10_000))
    for view in (array, array.T, array[:, ::2], array[0, ::-1], array[0, ::2]):
        assert encode(view, typed=False).raw_output_contents == [raw_bytes(view)]


@pytest.mark.parametrize("datatype", TYPED_FIELDS)
@settings(max_examples=20)
@given(data=st.data())
def test_typed_is_exact(datatype, data):
    array = data.draw(tensors(datatype)).T
    request = typed_request("m", {"x": array})
    assert_same(decode(request.SerializeToString())["x"], array, any_nan=True)
    (output,) = encode(array, typed=True).outputs
    values = getattr(output.contents, TYPED_FIELDS[datatype])[:]
    assert_same(np.array(values, array.dtype).reshape(output.shape), array, any_nan=True)


def test_unpacked_floats_and_unknown_fields_are_read():
    request = typed_request("m", {"x": np.array([1, 2], np.float32)})
    request.inputs[0].shape[0] = 3
    request.inputs[0].contents.MergeFromString(b"\x35" + np.float32(3).tobytes() + b"\x78\x01")
    assert decode(request.SerializeToString())["x"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_typed_floats_cost_no_object_each(dtype):
    array = np.arange(100_000, dtype=dtype)
    payload = typed_request("m", {"x": array}).SerializeToString()
    tracemalloc.start()
    try:
        decoded = decode(payload)["x"]
        encode_response(InferResponse({"x": decoded}, {}, {}), True, ModelInferResponse())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_same(decoded, array)
    assert peak < 3.5 * array.nbytes


SOUND = [raw_request("m", {"x": extremes(name)}).SerializeToString() for name in DTYPES] + [
    typed_request("m", {"x": extremes(name)}).SerializeToString() for name in TYPED_FIELDS
]


@settings(max_examples=500)
@given(st.sampled_from(SOUND), st.integers(0, 60), st.binary(min_size=1, max_size=2))
def test_any_bytes_are_understood_or_refused(sound, position, damage):
    position %= len(sound)
    payload = sound[:position] + damage + sound[position + len(damage) :]
    try:
        inputs = decode(payload)
    except InvalidRequest as error:
        assert 0 < len(str(error).encode()) < 1000
    else:
        declared = service_pb2.ModelInferRequest.FromString(payload).inputs
        assert [list(array.shape) for array in inputs.values()] == [e.shape for e in declared]


@given(st.lists(st.binary(max_size=300), max_size=4), st.integers(0, 999), st.binary(max_size=2))
def test_splitting_off_raw_contents_changes_nothing(raw, cut, junk):
    whole = ModelInferRequest(model_name="m", id="i" * 200, raw_input_contents=raw)
    for payload in (whole.SerializeToString(), whole.SerializeToString()[:cut] + junk):
        try:
            expected = ModelInferRequest.FromString(payload)
        except DecodeError:
            with pytest.raises((DecodeError, InvalidRequest)):
                ModelInferRequest.FromString(split_raw(payload)[0])
        else:
            rest, views = split_raw(payload)
            message = ModelInferRequest.FromString(rest)
            message.raw_input_contents.extend(map(bytes, views))
            assert message == expected
    assert len(split_raw(whole.SerializeToString())[1]) == len(raw)
