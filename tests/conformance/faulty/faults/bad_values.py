"""Values that are changed in silence to fit their datatype."""

from conformance.faulty.table import error_fault, fault
from kserve_v2_conformance.wires.base import JSON, RAW, TYPED


def coercion(datatype, check):
    """The function changes each JSON value on its way to the datatype's echo model."""

    def register(change):
        @fault(JSON, check, name=change.__name__, model=f"echo_{datatype.lower()}")
        def _(call):
            for entry in call["inputs"]:
                if entry["datatype"] == datatype:
                    entry["data"] = [change(value) for value in entry["data"]]

    return register


@coercion("INT8", "integer_overflow_is_refused")
def wraps_a_large_integer(value):
    return value - 256 if value > 127 else value


@coercion("UINT8", "negative_unsigned_is_refused")
def wraps_a_negative_integer(value):
    return value % 256


@coercion("INT8", "fraction_for_integer_is_refused")
def cuts_a_fraction(value):
    return int(value)


@coercion("INT8", "null_for_integer_is_refused")
def null_means_zero(value):
    return value or 0


@coercion("FP32", "text_for_number_is_refused")
def a_word_means_zero(value):
    return 0.0 if isinstance(value, str) else value


@coercion("BOOL", "two_for_bool_is_refused")
def any_number_is_a_bool(value):
    return bool(value)


@coercion("BYTES", "number_for_bytes_is_refused")
def a_number_is_spelt_out(value):
    return str(value)


@fault(TYPED, "typed_overflow_is_refused", model="echo_uint8")
def wraps_typed_contents(call):
    values = call["inputs"][0].contents.uint_contents
    values[:] = [value % 256 for value in values]


@error_fault(RAW, "bytes_length_past_the_end_is_refused", model="echo_bytes")
def reads_one_byte_past_the_end(call, reply):
    call["raw_input_contents"][0] += b"\0"
    return call.forward()
