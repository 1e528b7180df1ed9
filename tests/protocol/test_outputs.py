import itertools

import numpy as np
import pytest

from kserve_v2 import TensorSpec
from kserve_v2.protocol.errors import ServingError
from kserve_v2.protocol.outputs import conform_outputs
from kserve_v2.protocol.specs import Signature
from protocol.samples import DTYPES, FLOATS, assert_same


def conform(value, datatype, shape=(-1,)):
    signature = Signature("python", (), (TensorSpec("y", datatype, shape),))
    return conform_outputs(signature, {"y": value}, ("y",))["y"]


@pytest.mark.parametrize("shape", [(), (1,)])
def test_any_float_type_is_cast_to_any_other(shape):
    for returned, declared in itertools.product(FLOATS, FLOATS):
        got = conform(np.full(shape, 1.5, DTYPES[returned]), declared, shape)
        assert_same(got, np.full(shape, 1.5, DTYPES[declared]))


@pytest.mark.parametrize(
    ("value", "datatype", "expected"),
    [
        ([1, 2**64 - 1], "UINT64", [1, 2**64 - 1]),
        (np.array([-128, 127]), "INT8", [-128, 127]),
        (np.array([1, 258], ">i4"), "INT32", [1, 258]),
        ([], "INT8", []),
        (["é", b"a\0\0", bytearray(b"z")], "BYTES", ["é".encode(), b"a\0\0", b"z"]),
        (np.array(["a", "bc"]), "BYTES", [b"a", b"bc"]),
    ],
)
def test_values_that_fit_are_kept(value, datatype, expected):
    assert_same(conform(value, datatype), np.array(expected, DTYPES[datatype]))


@pytest.mark.parametrize(
    ("value", "datatype", "fault"),
    [
        ([128], "INT8", "too large for INT8"),
        ([2**64], "UINT64", "too large for UINT64"),
        ([-1, 2**63], "UINT64", "too large for UINT64"),
        ([1e39], "FP32", "too large for FP32"),
        ([1.5], "INT32", "returned FP64, but declares INT32"),
        ([1], "BOOL", "returned INT64, but declares BOOL"),
        (["a"], "FP32", "returned BYTES, but declares FP32"),
        ([1], "BYTES", "not int"),
        (["\ud800"], "BYTES", "not valid Unicode"),
        (None, "FP32", "None"),
        ([1j], "FP32", "complex"),
        ([[1.0], [1.0, 2.0]], "FP32", "not a tensor"),
        ([[1.0]], "FP32", "shape [1, 1]"),
    ],
)
def test_a_mismatch_is_the_models_fault_and_names_the_output(value, datatype, fault):
    with pytest.raises(ServingError) as caught:
        conform(value, datatype)
    assert caught.value.status == 500
    assert str(caught.value).startswith('output "y": ')
    assert fault in str(caught.value)
