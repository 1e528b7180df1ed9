"""Servers that trust a declared size."""

import math

from conformance.faulty.calls import INFER
from conformance.faulty.table import fault
from kserve_v2_conformance.wires.base import BINARY, HTTP, JSON, RAW


def _declared_count(call):
    entry = call["inputs"][0]
    return math.prod(entry["shape"] if call.transport == HTTP else entry.shape)


@fault(INFER, "huge_shape_is_refused")
def allocates_the_declared_shape(call):
    return call.refuse(500, "MemoryError") if _declared_count(call) > 2**32 else None


@fault(INFER, "shape_that_overflows_is_refused")
def count_of_values_wraps_in_64_bits(call):
    wrapped = _declared_count(call) % 2**64 == 0
    return call.answer({"model_name": call.model, "outputs": []}) if wrapped else None


@fault((BINARY, RAW), "huge_bytes_length_is_refused", model="echo_bytes")
def allocates_the_declared_bytes_length(call):
    raw = call.binary if call.transport == HTTP else call["raw_input_contents"][0]
    return call.refuse(500, "MemoryError") if raw.startswith(b"\xff" * 4) else None


@fault(JSON, "deep_nesting_is_refused")
def parser_runs_out_of_stack(call):
    return call.refuse(500, "RecursionError") if b"[" * 1000 in call.payload else None
