import gzip
import json
import zlib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import tensor
from kserve_v2 import InvalidRequest, TensorSpec
from kserve_v2.front.codecs.compression import inflate
from kserve_v2.front.codecs.v2_requests import decode_request
from kserve_v2.front.codecs.v2_responses import encode_response
from kserve_v2.protocol.errors import TooLarge
from kserve_v2.protocol.messages import InferResponse
from kserve_v2.protocol.specs import Signature
from kserve_v2.protocol.target import Target
from protocol.samples import DTYPES, INTEGERS, assert_same, from_plain, plain, raw_bytes, tensors

ANYTHING = Target(Signature("python", (), ()))
LENGTH = b"inference-header-content-length"


def decode(document, binary=None):
    text = json.dumps(document).encode()
    headers = {} if binary is None else {LENGTH: b"%d" % len(text)}
    return decode_request(text + (binary or b""), headers, ANYTHING)[0].inputs


def encode(array, binary=False, spelling="strict"):
    response = InferResponse({"x": array}, {}, {})
    body = encode_response({None: binary}, spelling, response)[2]
    return (body[0], body[1:]) if binary else (body, [])


def strictly(text):
    return json.loads(text, parse_constant=lambda token: pytest.fail(f"{token} is not JSON"))


@pytest.mark.parametrize("datatype", DTYPES)
@settings(max_examples=30)
@given(data=st.data())
def test_json_is_exact_flat_or_nested(datatype, data):
    array = data.draw(tensors(datatype, text=True))
    with np.errstate(invalid="ignore"):
        forms = [plain(array.ravel()), plain(array)]
        reply = strictly(encode(array)[0])["outputs"][0]
    for form in forms:
        entry = tensor("x", datatype, form, list(array.shape))
        assert_same(decode({"inputs": [entry]})["x"], array, any_nan=True)
    assert_same(from_plain(reply["datatype"], reply["data"], reply["shape"]), array, any_nan=True)
    assert_same(decode({"inputs": [reply]})["x"], array, any_nan=True)


@pytest.mark.parametrize("datatype", DTYPES)
@settings(max_examples=20)
@given(data=st.data())
def test_binary_keeps_every_bit(datatype, data):
    array = data.draw(tensors(datatype))
    text, parts = encode(array.T, binary=True)
    assert parts == [raw_bytes(array.T)]
    assert_same(decode({"inputs": json.loads(text)["outputs"]}, parts[0])["x"], array.T)


@pytest.mark.parametrize("datatype", ["FP16", "BF16"])
def test_every_16_bit_float_survives_json(datatype):
    array = np.arange(1 << 16, dtype=np.uint16).view(DTYPES[datatype])
    with np.errstate(invalid="ignore"):
        outputs = strictly(encode(array)[0])["outputs"]
    assert_same(decode({"inputs": outputs})["x"], array, any_nan=True)


def test_the_fp32_whose_shortest_digits_round_twice_survives_json():
    array = np.array([0x15AE43FC, 0x15AE43FD, 0x95AE43FD, 0x15AE43FE], np.uint32).view(np.float32)
    reply = strictly(encode(array)[0])["outputs"][0]
    assert_same(from_plain("FP32", reply["data"], [4]), array)


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        ("strict", b'[null,"Infinity","-Infinity",0.1]'),
        ("tokens", b"[NaN,Infinity,-Infinity,0.1]"),
        ("null", b"[null,null,null,0.1]"),
    ],
)
def test_a_dialect_spells_nan_and_infinity(spelling, expected):
    array = np.array([np.nan, np.inf, -np.inf, 0.1], np.float32)
    assert expected in encode(array, spelling=spelling)[0]


@pytest.mark.parametrize("datatype", INTEGERS)
@pytest.mark.parametrize("parser_choice", [0, float("nan")], ids=["orjson", "json"])
def test_an_integer_just_out_of_range_is_refused(datatype, parser_choice):
    info = np.iinfo(DTYPES[datatype])
    for value in (info.min - 1, info.max + 1, 10**30):
        with pytest.raises(InvalidRequest, match=f'"x": element 1 .* {info.min} to {info.max}'):
            decode({"inputs": [tensor("x", datatype, [0, value])], "other": parser_choice})


scalars = st.one_of(
    st.sampled_from([None, True, "NaN", "Infinity", "\ud800", 2**63, 2**64, 10**400, 1e39]),
    st.integers(-1, 3),
    st.floats(),
    st.text(max_size=3),
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=1), inner),
    max_leaves=6,
)


@st.composite
def damaged_requests(draw):
    """A sound request, with one part swapped for any JSON."""
    entry = tensor("x", draw(st.sampled_from(list(DTYPES))), [1, 0]) | {"parameters": {}}
    output = {"name": "y", "parameters": {}}
    document = {"inputs": [entry], "outputs": [output], "parameters": {}, "id": ""}
    places = [(holder, key) for holder in (entry, output, document) for key in holder]
    places += [(entry["data"], 0), (entry["data"], 1), (entry["shape"], 0)] * 2
    places += [
        (document["inputs"], 0),
        (document["outputs"], 0),
        (document["parameters"], "binary_data_output"),
        (entry["parameters"], "binary_data_size"),
        (output["parameters"], "binary_data"),
    ]
    holder, key = draw(st.sampled_from(places))
    holder[key] = draw(values)
    return document


@settings(max_examples=500)
@given(damaged_requests(), st.none() | st.binary(max_size=2))
def test_any_json_is_understood_or_refused(document, binary):
    try:
        inputs = decode(document, binary)
    except InvalidRequest as error:
        assert 0 < len(str(error).encode()) < 1000
    else:
        declared = [tuple(entry["shape"]) for entry in document["inputs"]]
        assert [array.shape for array in inputs.values()] == declared


@settings(max_examples=300)
@given(
    st.sampled_from(list(DTYPES)),
    st.lists(st.integers(-1, 3) | st.sampled_from([2**24, 2**32, 2**63 - 1]), max_size=3),
    st.lists(st.sampled_from([b"\0\0\0\0", b"\1\0\0\0", b"\1", b"\xff"]), max_size=4).map(b"".join),
)
def test_binary_data_is_taken_whole_or_refused(datatype, shape, raw):
    entry = tensor("x", datatype, None, shape) | {"parameters": {"binary_data_size": len(raw)}}
    try:
        assert raw_bytes(decode({"inputs": [entry]}, raw)["x"]) == raw
    except InvalidRequest as error:
        assert str(error).startswith('input "x": ')


@settings(max_examples=200)
@given(st.binary(max_size=12), st.none() | st.binary(max_size=2) | st.sampled_from([b"0", b"2"]))
def test_any_bytes_are_a_bare_tensor_or_refused(body, length):
    signature = Signature("python", (TensorSpec("x", "INT16", [-1]),), ())
    with suppress(InvalidRequest):
        assert (
            decode_request(body, {LENGTH: length}, Target(signature))[0].inputs["x"].tobytes()
            == body
        )


@pytest.mark.parametrize("depth", [40, 900, 100_000])
@pytest.mark.parametrize("leaf", ["1", "NaN"])
def test_deep_nesting_is_refused(depth, leaf):
    text = json.dumps({"inputs": [tensor("x", "FP32", "DATA", [1])]})
    body = text.replace('"DATA"', "[" * depth + leaf + "]" * depth).encode()
    with pytest.raises(InvalidRequest):
        decode_request(body, {}, ANYTHING)


@given(st.binary(max_size=20), st.integers(1, 9000), st.sampled_from([b"gzip", b"deflate"]))
def test_inflating_stops_exactly_at_the_limit(seed, copies, coding):
    body = seed * copies + b"."
    packed = (gzip.compress if coding == b"gzip" else zlib.compress)(body, 1)
    assert inflate(packed, coding, len(body)) == body
    with pytest.raises(TooLarge):
        inflate(packed, coding, len(body) - 1)
    for damaged in (packed[:-1], packed + b"x", packed[1:]):
        with pytest.raises(InvalidRequest):
            inflate(damaged, coding, len(body))


def test_joined_gzip_members_share_one_limit():
    packed = gzip.compress(b"ab") + gzip.compress(b"cd")
    assert inflate(packed, b"gzip", 4) == b"abcd"
    with pytest.raises(TooLarge):
        inflate(packed, b"gzip", 3)
