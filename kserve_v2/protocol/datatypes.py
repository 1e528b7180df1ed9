"""The one table of datatypes."""

from enum import StrEnum
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]

try:
    from ml_dtypes import bfloat16

    _BF16, HAS_BF16 = np.dtype(bfloat16), True
except ImportError:  # in a model's own environment, where such values are then two bare bytes
    _BF16, HAS_BF16 = np.dtype("V2"), False


class Datatype(StrEnum):
    """A tensor's element type. Each member equals its name on the wire."""

    dtype: np.dtype[Any]
    kind: str  # "bool", "integer", "float" or "bytes"
    grpc_field: str | None  # None: it travels raw only

    BOOL = "BOOL", np.bool_, "bool", "bool_contents"
    UINT8 = "UINT8", np.uint8, "integer", "uint_contents"
    UINT16 = "UINT16", np.uint16, "integer", "uint_contents"
    UINT32 = "UINT32", np.uint32, "integer", "uint_contents"
    UINT64 = "UINT64", np.uint64, "integer", "uint64_contents"
    INT8 = "INT8", np.int8, "integer", "int_contents"
    INT16 = "INT16", np.int16, "integer", "int_contents"
    INT32 = "INT32", np.int32, "integer", "int_contents"
    INT64 = "INT64", np.int64, "integer", "int64_contents"
    FP16 = "FP16", np.float16, "float", None
    BF16 = "BF16", _BF16, "float", None
    FP32 = "FP32", np.float32, "float", "fp32_contents"
    FP64 = "FP64", np.float64, "float", "fp64_contents"
    BYTES = "BYTES", np.object_, "bytes", "bytes_contents"

    def __new__(cls, name: str, dtype: DTypeLike, kind: str, grpc_field: str | None) -> Self:
        member = str.__new__(cls, name)
        member._value_ = name
        member.dtype, member.kind, member.grpc_field = np.dtype(dtype), kind, grpc_field
        return member

    @staticmethod
    def of(dtype: DTypeLike) -> "Datatype":
        """The datatype that carries a numpy dtype. Raises ValueError if none does."""
        resolved = np.dtype(dtype)
        if resolved.kind in "SUT":
            return Datatype.BYTES
        try:
            return BY_DTYPE[resolved if resolved.isnative else resolved.newbyteorder()]
        except KeyError:
            raise ValueError(f"the protocol has no datatype for numpy's {resolved}") from None


BY_NAME = {datatype.value: datatype for datatype in Datatype}
BY_DTYPE = {datatype.dtype: datatype for datatype in Datatype}
# Plain strings, for serialisers that refuse a subclass of str.
NAME_OF = {datatype.dtype: datatype.value for datatype in Datatype}


def narrow_floats(values: Array, datatype: Datatype) -> Array:
    """Round to the nearest value of a float type. Raises OverflowError rather than give inf."""
    with np.errstate(over="ignore", invalid="ignore"):
        if datatype is Datatype.BF16 and values.dtype == np.float64:
            narrowed = _round_to_odd(values).astype(datatype.dtype)
        else:
            narrowed = values.astype(datatype.dtype)
        infinite = np.isinf(narrowed)
        if infinite.any() and np.isfinite(values[infinite]).any():
            raise OverflowError
    return narrowed


def _round_to_odd(values: Array) -> Array:
    """ml_dtypes reaches BF16 by way of FP32; an odd last bit keeps that from rounding twice."""
    single = values.astype(np.float32)
    inexact_and_even = (single != values) & (single.view(np.uint32) & 1 == 0)
    towards = np.where(values > single, np.float32(np.inf), np.float32(-np.inf))
    return np.where(inexact_and_even, np.nextafter(single, towards), single)


def narrow_integers(values: Array, datatype: Datatype) -> Array:
    """Convert between integer types. Raises OverflowError rather than wrap."""
    limits = np.iinfo(datatype.dtype)
    if values.size and not limits.min <= int(values.min()) <= int(values.max()) <= limits.max:
        raise OverflowError
    return values.astype(datatype.dtype)


def object_array(elements: list[Any], shape: tuple[int, ...]) -> Array:
    """A BYTES tensor. `np.array` would choose a fixed-width type, which drops trailing NULs."""
    return np.fromiter(elements, object, len(elements)).reshape(shape)
