"""Reading long arrays in pieces gives what reading the whole body gives."""

import json
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kserve_v2 import InvalidRequest
from kserve_v2.front.codecs import json_numbers, json_text
from kserve_v2.front.codecs import v2_requests as requests
from kserve_v2.protocol.specs import Signature
from kserve_v2.protocol.target import Target

ELEMENTS = st.one_of(
    st.integers(-3, 3),
    st.integers(-(2**65), 2**65),
    st.floats(),
    st.floats(width=32),
    st.sampled_from([None, True, "NaN", 2.0, 1e39]),
)


def outcome(body, long_bytes, simdjson=json_numbers.simdjson):
    with (
        mock.patch.object(requests, "LONG_BYTES", long_bytes),
        mock.patch.multiple(json_numbers, LONG_BYTES=long_bytes, _PIECE_BYTES=9, simdjson=simdjson),
    ):
        try:
            request, _ = requests.decode_request(body, {}, Target(Signature("", (), ())))
        except InvalidRequest:
            return "refused"
    return {name: (each.shape, (each + 0).tobytes()) for name, each in request.inputs.items()}


@st.composite
def bodies(draw):
    shape = draw(st.lists(st.integers(0, 3), min_size=1, max_size=4))
    size, kind = int(np.prod(shape)), draw(st.sampled_from([st.integers(0, 1), ELEMENTS]))
    data = np.array(draw(st.lists(kind, min_size=size, max_size=size)), object)
    datatype = draw(st.sampled_from(["FP32", "FP64", "FP16", "INT8", "INT64", "UINT64", "BOOL"]))
    nested = data.reshape(shape) if draw(st.booleans()) else data
    text = json.dumps(nested.tolist(), indent=draw(st.sampled_from([None, 1])))
    for _ in range(draw(st.sampled_from([0, 0, 1, 2]))):
        at = draw(st.integers(0, len(text)))
        text = (
            text[:at]
            + draw(st.sampled_from([*'[],1 {}"', ""]))
            + text[at + draw(st.integers(0, 1)) :]
        )
    fields = [f'"data": {text}', f'"name": "x", "datatype": "{datatype}", "shape": {shape}']
    return b'{"inputs": [{%b}]}' % ", ".join(draw(st.permutations(fields))).encode()


@settings(max_examples=1500)
@given(bodies())
def test_pieces_agree_with_the_whole(body):
    assert outcome(body, 1) == outcome(body, 1, simdjson=None) == outcome(body, 1 << 30)


def long_body(data, **more):
    entry = {"name": "x", "datatype": "INT8", "shape": list(np.shape(data)), "data": data}
    return json.dumps({"inputs": [entry], **more}).encode()


def test_a_long_array_is_really_read_in_pieces():
    for data in ([1] * 9000, [[[1] * 30] * 20] * 10):
        document = json_numbers.parse_request(long_body(data))
        assert document["inputs"][0]["data"].nesting == np.shape(data)


def test_an_array_that_is_not_a_tensors_stays_a_list():
    body = long_body([1], other={"data": [1] * 9000})
    assert json_numbers.parse_request(body) == json.loads(body)


def test_a_bad_element_is_named_by_its_place_in_the_whole():
    with pytest.raises(InvalidRequest, match="element 200000 is 300"):
        requests.decode_request(long_body([1] * 200_000 + [300]), {}, Target(Signature("", (), ())))


def test_only_real_values_count_towards_the_limits():
    many = json_text.MAX_CONTAINERS + 1
    assert json_text.parse_object(json.dumps({"a": '\\"[[' * many}).encode())
    with pytest.raises(InvalidRequest, match="lists and objects"):
        json_text.parse_object(json.dumps({"a\\": [[]] * many}).encode())
