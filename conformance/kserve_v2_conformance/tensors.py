"""Tensors as plain lists, packed with `struct`, so that no bug is shared with a numpy server."""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from kserve_v2_conformance.verdicts import Failure, require, shown

# The `struct` code, and the field of gRPC's typed contents.
DATATYPES: dict[str, tuple[str, str | None]] = {
    "BOOL": ("?", "bool_contents"),
    "UINT8": ("B", "uint_contents"),
    "UINT16": ("H", "uint_contents"),
    "UINT32": ("I", "uint_contents"),
    "UINT64": ("Q", "uint64_contents"),
    "INT8": ("b", "int_contents"),
    "INT16": ("h", "int_contents"),
    "INT32": ("i", "int_contents"),
    "INT64": ("q", "int64_contents"),
    "FP16": ("e", None),
    "BF16": ("H", None),
    "FP32": ("f", "fp32_contents"),
    "FP64": ("d", "fp64_contents"),
    "BYTES": ("", "bytes_contents"),
}
FLOATS = ("FP16", "BF16", "FP32", "FP64")
INTEGERS = tuple(name for name in DATATYPES if "INT" in name)
# How far a model's answers may drift between calls: kernels add in another order in a batch.
_DRIFT = {"FP16": 1e-2, "BF16": 4e-2, "FP32": 1e-3, "FP64": 1e-5}


@dataclass(frozen=True)
class Tensor:
    name: str
    datatype: str
    shape: list[int]
    values: list[Any]  # flat; BYTES elements are bytes
    parameters: dict[str, Any] = field(default_factory=dict)
    # For malformed requests: a datatype to declare, and bytes to send, in place of the real ones.
    declared_as: str | None = None
    raw: bytes | None = None

    @property
    def is_in_shared_memory(self) -> bool:
        return "shared_memory_region" in self.parameters


def limits(datatype: str) -> tuple[int, int]:
    bits = 8 * struct.calcsize("<" + DATATYPES[datatype][0])
    return (0, 2**bits - 1) if datatype[0] == "U" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def pack(datatype: str, values: list[Any]) -> bytes:
    if datatype == "BYTES":
        return b"".join(struct.pack("<I", len(value)) + value for value in values)
    if datatype == "BF16":
        singles = struct.unpack(f"<{len(values)}I", pack("FP32", values))
        values = [(bits + 0x7FFF + (bits >> 16 & 1)) >> 16 for bits in singles]
    return struct.pack(f"<{len(values)}{DATATYPES[datatype][0]}", *values)


def unpack(name: str, datatype: str, raw: bytes) -> list[Any]:
    if datatype == "BYTES":
        return list(_elements(name, raw))
    code = DATATYPES[datatype][0]
    count, spare = divmod(len(raw), struct.calcsize("<" + code))
    require(not spare, f"whole {datatype} elements in output {name!r}", f"{len(raw)} bytes")
    values = list(struct.unpack(f"<{count}{code}", raw))
    if datatype == "BF16":
        return unpack(name, "FP32", pack("UINT32", [bits << 16 for bits in values]))
    return values


def _elements(name: str, raw: bytes) -> Iterator[bytes]:
    position = 0
    while position < len(raw):
        start = position + 4
        position = start + int.from_bytes(raw[position:start], "little")
        require(position <= len(raw), f"length-prefixed elements in output {name!r}", raw)
        yield raw[start:position]


def rounded(datatype: str, values: list[Any]) -> list[Any]:
    """Floats as the datatype holds them: JSON may spell an FP32 with more digits, or fewer."""
    if datatype not in FLOATS:
        return values
    try:
        return unpack("", datatype, pack(datatype, values))
    except (OverflowError, struct.error):
        raise Failure(f"values within the range of {datatype}", shown(values)) from None


def nested(values: list[Any], shape: list[int]) -> list[Any]:
    for size in reversed(shape[1:]):
        values = [values[start : start + size] for start in range(0, len(values), size)]
    return values


def flattened(data: Any) -> list[Any]:
    if not isinstance(data, list):
        return [data]
    if not any(isinstance(item, list) for item in data):
        return data
    return [value for item in data for value in flattened(item)]


def compare(expected: Tensor, actual: Tensor, tolerance: float | None = None) -> None:
    """With no `tolerance`, floats may drift as a model's answers do."""
    what = f"output {actual.name!r}"
    require(actual.datatype == expected.datatype, f"{what} of {expected.datatype}", actual.datatype)
    require(actual.shape == expected.shape, f"{what} of shape {expected.shape}", actual.shape)
    wanted, got = rounded(expected.datatype, expected.values), actual.values
    require(len(got) == len(wanted), f"{len(wanted)} values in {what}", len(got))
    relative = absolute = 0.0
    if expected.datatype in FLOATS:
        relative = _DRIFT[expected.datatype] if tolerance is None else tolerance
        if tolerance is None:
            absolute = relative * max((abs(v) for v in wanted if math.isfinite(v)), default=0)
    for index, (one, other) in enumerate(zip(wanted, got, strict=True)):
        if one != other and not (
            isinstance(one, float)
            and (
                (math.isnan(one) and math.isnan(other))
                or math.isclose(one, other, rel_tol=relative, abs_tol=absolute)
            )
        ):
            raise Failure(f"element {index} of {what} to be {shown(one)}", shown(other))
