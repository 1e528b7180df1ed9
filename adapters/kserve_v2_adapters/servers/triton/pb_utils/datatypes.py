"""Triton's names and numbers for datatypes, and its encoding of strings."""

import struct
from typing import Any

import numpy as np

from kserve_v2 import Datatype
from kserve_v2_adapters.common.tensors import Array
from kserve_v2_adapters.servers.triton.samples import split_elements

_IN_ORDER = "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64 BYTES BF16"
NUMBERS = {Datatype[name]: number for number, name in enumerate(_IN_ORDER.split(), 1)}
TRITON_STRING_TO_NUMPY: dict[str, Any] = {
    f"TYPE_{each.replace('BYTES', 'STRING')}": bool if each is Datatype.BOOL else each.dtype.type
    for each in NUMBERS
}


def triton_string_to_numpy(triton_type_string: str) -> Any:
    return TRITON_STRING_TO_NUMPY[triton_type_string]


def triton_to_numpy_type(data_type: int) -> Any:
    return next((each.dtype.type for each, number in NUMBERS.items() if number == data_type), None)


def numpy_to_triton_type(data_type: Any) -> int | None:
    try:
        return NUMBERS[Datatype.of(data_type)]
    except (TypeError, ValueError):
        return None


def as_bytes(array: Array) -> Array:
    """Any element that is not `bytes` goes by its text."""
    elements = array.ravel().tolist()
    encoded = np.empty(len(elements), object)
    encoded[:] = [bytes(e) if isinstance(e, bytes) else str(e).encode() for e in elements]
    return encoded.reshape(array.shape)


def serialize_byte_tensor(input_tensor: Array) -> Any:
    if not input_tensor.size:
        return ()
    return b"".join(struct.pack("<I", len(each)) + each for each in as_bytes(input_tensor).flat)


def deserialize_bytes_tensor(encoded_tensor: Any) -> Array:
    return np.array(split_elements(bytes(encoded_tensor)), object)
