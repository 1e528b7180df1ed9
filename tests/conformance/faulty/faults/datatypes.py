"""Values that do not survive the trip."""

import base64
import math
from dataclasses import replace
from functools import partial

from conformance.faulty.calls import INFER
from conformance.faulty.outputs import rewrite_outputs
from conformance.faulty.table import reply_fault
from kserve_v2_conformance.tensors import INTEGERS, limits
from kserve_v2_conformance.wires.base import BINARY, JSON, RAW, TYPED


def value_fault(datatype, *trips, routes=INFER, name=None):
    """The function changes each value that the datatype's echo model returns."""

    def register(change):
        @reply_fault(routes, *trips, name=name or change.__name__, model=f"echo_{datatype.lower()}")
        def _(call, reply):
            rewrite_outputs(reply, lambda t: replace(t, values=[change(v) for v in t.values]))

    return register


def _narrows(datatype):
    low, high = limits(datatype)
    kind = datatype.lower()
    if low:
        value_fault(datatype, f"{kind}_limits", name=f"{kind}_is_symmetric")(partial(max, -high))
    else:
        value_fault(datatype, f"{kind}_limits", name=f"{kind}_is_signed")(partial(min, high // 2))


for _datatype in INTEGERS:
    _narrows(_datatype)


@value_fault("INT64", "int64_is_not_rounded")
def int64_passes_through_a_double(value):
    return int(float(value))


@value_fault("UINT64", "uint64_is_not_rounded")
def uint64_passes_through_a_double(value):
    return int(float(value))


@value_fault("BOOL", "bool_values", "echo_returns_its_inputs")
def bool_is_read_as_a_nonempty_string(value):
    return bool(str(value))


@value_fault("FP16", "fp16_limits", "fp16_travels_as_json", routes=(JSON, BINARY, RAW))
def fp16_subnormals_are_flushed(value):
    return value if abs(value) >= 2**-14 else 0.0


@value_fault("BF16", "bf16_limits", routes=(BINARY, RAW))
def bf16_has_the_range_of_fp16(value):
    return min(value, 65504.0)


@value_fault("FP32", "fp32_limits")
def fp32_keeps_six_digits(value):
    return float(f"{value:.6g}")


@value_fault("FP64", "fp64_limits")
def fp64_keeps_nine_digits(value):
    return float(f"{value:.9g}")


@value_fault("FP64", "fp64_keeps_every_bit")
def fp64_keeps_sixteen_digits(value):
    return float(f"{value:.16g}") if value < 1e308 else value


@value_fault("FP32", "nan_and_infinity_survive", "nan_can_be_sent_as_json")
def nan_becomes_zero(value):
    return 0.0 if value in (None, "NaN") or math.isnan(value) else value


@value_fault("FP32", "nan_and_infinity_survive", routes=(BINARY, RAW, TYPED))
def infinity_is_clamped(value):
    return math.copysign(3e38, value) if math.isinf(value) else value


@value_fault("BYTES", "bytes_carry_text")
def text_is_stripped(value):
    return value.strip()


@value_fault("BYTES", "bytes_may_be_empty")
def empty_text_becomes_none(value):
    return value or b"None"


@value_fault("BYTES", "bytes_keep_zero_bytes")
def trailing_zero_bytes_are_lost(value):
    return value.rstrip(b"\0")


@value_fault("BYTES", "bytes_are_not_reinterpreted")
def guesses_at_base64(value):
    return base64.b64decode(value) if value.endswith(b"=") else value


@value_fault("BYTES", "bytes_need_not_be_text")
def bytes_are_decoded_as_utf_8(value):
    return value.decode(errors="replace").encode()


@value_fault("BYTES", "bytes_may_be_long")
def bytes_length_has_16_bits(value):
    return value[: len(value) % 2**16]
