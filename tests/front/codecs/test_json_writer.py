"""A tensor that is written in pieces reads the same as one that is written at once."""

from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kserve_v2 import InvalidRequest
from kserve_v2.front.codecs import json_writer, v1
from kserve_v2.protocol.messages import InferResponse
from protocol.samples import tensors


def texts(array, spelling):
    response = InferResponse({"a": array, "b": array}, {}, {})
    bodies = [
        json_writer.write_json({"x": json_writer.nested("x", array)}, spelling),
        v1.encode_predictions(False, spelling, response)[2],
    ]
    try:
        bodies.append(json_writer.write_json([json_writer.flat("x", array)], spelling))
    except InvalidRequest:
        assert array.dtype.hasobject
    return [body if isinstance(body, bytes) else b"".join(body) for body in bodies]


@pytest.mark.parametrize("datatype", ["BOOL", "INT64", "FP16", "BF16", "FP32", "BYTES"])
@settings(max_examples=40)
@given(st.data(), st.sampled_from(["strict", "tokens", "null"]), st.integers(1, 5))
def test_pieces_join_to_the_whole(datatype, data, spelling, most):
    array = data.draw(tensors(datatype)).T
    whole = texts(array, spelling)
    with mock.patch.multiple(json_writer, LONG_VALUES=most, _PIECE_VALUES=most):
        assert texts(array, spelling) == whole
