"""Every datatype, at its limits."""

import math

from kserve_v2_conformance.echoes import requests_with, round_trip
from kserve_v2_conformance.registry import MUST, SHOULD, check, echo_of, practice, spec
from kserve_v2_conformance.tensors import INTEGERS, limits
from kserve_v2_conformance.tester import Tester
from kserve_v2_conformance.verdicts import Skip
from kserve_v2_conformance.wires.base import BINARY, JSON, RAW, TYPED

_TYPES, _DATA = spec("Tensor Data Types"), spec("Tensor Data")
_BITS = (BINARY, RAW)
_NOT_JSON = (BINARY, RAW, TYPED)
_FP16_LIMITS = [65504.0, -65504.0, 2.0**-14, 2.0**-24, 1 + 2.0**-10, 0.0]
# A double's text needs 17 digits, and many parsers are off by the last bit.
_LAST_BITS = 1e-15


def _integer_limits(datatype: str) -> None:
    low, high = limits(datatype)
    rule = f"{datatype} carries every value from {low} to {high}."

    @check(MUST, _TYPES, per=echo_of(datatype), name=f"{datatype.lower()}_limits", rule=rule)
    def _(t: Tester) -> None:
        round_trip(t, datatype, [low, high, low + 1, high - 1, 0, 1])


for _datatype in INTEGERS:
    _integer_limits(_datatype)


@check(MUST, _TYPES, per=echo_of("BOOL"))
def bool_values(t: Tester) -> None:
    """BOOL carries true and false."""
    round_trip(t, "BOOL", [True, False, False, True, True, False])


@check(MUST, _TYPES, per=echo_of("INT64"))
def int64_is_not_rounded(t: Tester) -> None:
    """An INT64 past 2**53 does not pass through a double."""
    round_trip(t, "INT64", [2**53 + 1, -(2**53) - 1])


@check(MUST, _TYPES, per=echo_of("UINT64"))
def uint64_is_not_rounded(t: Tester) -> None:
    """A UINT64 past 2**63 is neither rounded nor signed, even beside small ones."""
    round_trip(t, "UINT64", [2**63 + 1, 1])


@check(MUST, _TYPES, _BITS, echo_of("FP16"))
def fp16_limits(t: Tester) -> None:
    """FP16 carries its largest, smallest and subnormal values."""
    round_trip(t, "FP16", _FP16_LIMITS)


@check(SHOULD, practice("a REST client may have no binary form"), (JSON,), echo_of("FP16"))
def fp16_travels_as_json(t: Tester) -> None:
    """FP16 is accepted and returned as JSON numbers."""
    for request in requests_with(t, "FP16", _FP16_LIMITS):
        t.model.expect_echo(request, t.wire.infer(request))


@check(SHOULD, practice("Triton adds this datatype"), _BITS, echo_of("BF16"))
def bf16_limits(t: Tester) -> None:
    """A model that declares BF16 gets and returns every bit of it."""
    if not t.model.inputs:
        raise Skip("the model does not declare BF16")
    round_trip(t, "BF16", [2.0**127 * (2 - 2.0**-7), -(2.0**-126), 1 + 2.0**-7, 0.0])


@check(MUST, _TYPES, per=echo_of("FP32"))
def fp32_limits(t: Tester) -> None:
    """FP32 carries its largest and smallest values, and every bit between."""
    largest = 2.0**127 * (2 - 2.0**-23)
    round_trip(t, "FP32", [largest, -largest, 2.0**-126, 1 + 2.0**-23, 0.1, 16777215.0])


@check(MUST, _TYPES, per=echo_of("FP64"))
def fp64_limits(t: Tester) -> None:
    """FP64 carries values and digits that FP32 cannot."""
    round_trip(t, "FP64", [1e308, -1e308, 1e-307, 1 + 2.0**-40, 0.1, 1 / 3], _LAST_BITS)


@check(SHOULD, practice("an exact parser costs little"), per=echo_of("FP64"))
def fp64_keeps_every_bit(t: Tester) -> None:
    """An FP64 comes back to the last bit."""
    hard = [
        1.7976931348623157e308,
        2.2250738585072014e-308,
        123456789.12345679,
        0.30000000000000004,
    ]
    round_trip(
        t, "FP64", [*hard, 5e-324, 9007199254740991.0, 1.0000000000000002, 0.9868011474609375]
    )


@check(MUST, _DATA, _NOT_JSON, echo_of("FP32"))
def nan_and_infinity_survive(t: Tester) -> None:
    """The binary forms carry NaN and both infinities."""
    round_trip(t, "FP32", [math.nan, math.inf, -math.inf, 1.0])


@check(SHOULD, practice("clients write NaN as null, or as a bare token"), (JSON,), echo_of("FP32"))
def nan_can_be_sent_as_json(t: Tester) -> None:
    """At least one of null and NaN is accepted for a float, and comes back as NaN or null."""
    t.baseline()
    expected = next(requests_with(t, "FP32", [math.nan, 1.0]))
    reply = t.wire.infer(next(requests_with(t, "FP32", [None, 1.0])))
    t.model.expect_echo(expected, reply if reply.ok else t.wire.infer(expected))


@check(MUST, _DATA, per=echo_of("BYTES"))
def bytes_carry_text(t: Tester) -> None:
    """BYTES carries any UTF-8 text, with its quotes and line breaks."""
    round_trip(t, "BYTES", ["é注文🙂".encode(), b'"quoted" \\', b"two\nlines", b" padded "])


@check(MUST, _DATA, per=echo_of("BYTES"))
def bytes_may_be_empty(t: Tester) -> None:
    """A BYTES element may be empty."""
    round_trip(t, "BYTES", [b"", b"a", b"b", b""])


@check(MUST, _DATA, per=echo_of("BYTES"))
def bytes_keep_zero_bytes(t: Tester) -> None:
    """Zero bytes survive, at the end of an element too."""
    round_trip(t, "BYTES", [b"a\0b", b"c\0\0"])


@check(MUST, _DATA, per=echo_of("BYTES"))
def bytes_are_not_reinterpreted(t: Tester) -> None:
    """Text that looks like base64, a number or JSON stays as it is."""
    round_trip(t, "BYTES", [b"aGk=", b"0012", b"null", b'{"a": 1}'])


@check(MUST, _DATA, _NOT_JSON, echo_of("BYTES"))
def bytes_need_not_be_text(t: Tester) -> None:
    """The binary forms carry bytes that are not UTF-8, such as an image."""
    round_trip(t, "BYTES", [b"\xff\xd8\xff\xe0", bytes(range(256))])


@check(MUST, _TYPES, per=echo_of("BYTES"))
def bytes_may_be_long(t: Tester) -> None:
    """A BYTES element may be longer than 65,535 bytes."""
    round_trip(t, "BYTES", [b"0123456789" * 7000, b"a"])
