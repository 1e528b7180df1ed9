"""Tensors for the tests of every encoding, and an encoder that shares no code with the server."""

import math
import struct

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

DTYPES = {
    "BOOL": np.bool_,
    **{f"UINT{bits}": f"u{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": f"i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"f{bits // 8}" for bits in (16, 32, 64)},
    "BF16": ml_dtypes.bfloat16,
    "BYTES": object,
}
FLOATS = ["FP16", "BF16", "FP32", "FP64"]
INTEGERS = [name for name in DTYPES if "INT" in name]
TYPED_FIELDS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(["INT8", "INT16", "INT32"], "int_contents"),
    **dict.fromkeys(["UINT8", "UINT16", "UINT32"], "uint_contents"),
    **{name: f"{name.lower()}_contents" for name in ("INT64", "UINT64", "FP32", "FP64", "BYTES")},
}


def extremes(datatype):
    """Six awkward values, as a 2 by 3 tensor."""
    dtype = DTYPES[datatype]
    if datatype == "BOOL":
        values = [True, False, False, True, True, False]
    elif datatype == "BYTES":
        values = [b"", b"a\0\0", b'say "null"', "żółć 🙂".encode(), b"\\\n", b"NaN"]
    elif datatype in FLOATS:
        info = ml_dtypes.finfo(dtype)
        values = [info.min, info.max, info.smallest_subnormal, -0.0, 0.1, 1 / 3]
    else:
        info = np.iinfo(dtype)
        values = [info.min, info.max, 0, 1, info.max - 1, min(info.max, 2**53 + 1)]
    return np.array(values, dtype).reshape(2, 3)


@st.composite
def tensors(draw, datatype, text=False):
    """Any bits at all, in any small shape."""
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 1, 2, 0]), max_size=4))
    count, dtype = math.prod(shape), np.dtype(DTYPES[datatype])
    if datatype in ("BOOL", "BYTES"):
        strings = st.text(max_size=6).map(str.encode) if text else st.binary(max_size=6)
        element = st.booleans() if datatype == "BOOL" else strings
        values = draw(st.lists(element, min_size=count, max_size=count))
        return np.array(values, dtype).reshape(shape)
    size = count * dtype.itemsize
    return np.frombuffer(draw(st.binary(min_size=size, max_size=size)), dtype).reshape(shape)


def raw_bytes(array):
    if array.dtype == object:
        return b"".join(struct.pack("<I", len(each)) + each for each in array.flat)
    return array.tobytes()


def plain(array):
    """Nested Python values; BYTES as text."""
    if array.dtype == object:
        array = np.array([each.decode() for each in array.flat], object).reshape(array.shape)
    elif array.dtype == ml_dtypes.bfloat16:
        array = array.astype(np.float32)
    return array.tolist()


def from_plain(datatype, data, shape):
    if datatype == "BYTES":
        data = [each.encode() for each in data]
    elif datatype in FLOATS:
        data = [math.nan if each is None else float(each) for each in data]
    return np.array(data, DTYPES[datatype]).reshape(shape)


def assert_same(got, sent, any_nan=False):
    """Equal bit for bit. With `any_nan`, one NaN is as good as another."""
    assert (got.dtype, got.shape) == (sent.dtype, sent.shape)
    if any_nan:
        with np.errstate(invalid="ignore"):
            assert np.array_equal(got != got, sent != sent)
            got, sent = got[got == got], sent[sent == sent]
    assert raw_bytes(got) == raw_bytes(sent)
