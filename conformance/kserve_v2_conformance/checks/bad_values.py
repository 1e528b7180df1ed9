"""Values that do not fit their datatype. Changing one in silence gives a wrong answer."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from kserve_v2_conformance.echoes import requests_with
from kserve_v2_conformance.registry import SHOULD, check, echo_of, practice
from kserve_v2_conformance.tensors import INTEGERS, limits, pack
from kserve_v2_conformance.tester import Tester, expect_refusal
from kserve_v2_conformance.wires.base import BINARY, JSON, RAW, TYPED

_SILENT_CHANGE = practice("a value that is changed in silence gives a wrong answer")
_NARROW = ("INT8", "INT16", "UINT8", "UINT16")
_UNSIGNED = tuple(name for name in INTEGERS if name.startswith("U"))


def _refuses(t: Tester, datatypes: Sequence[str], value_for: Callable[[str], Any]) -> None:
    t.baseline()
    datatype = next(
        s.datatype for s in t.model.input_specs(datatypes[0]) if s.datatype in datatypes
    )
    expect_refusal(t.wire.infer(next(requests_with(t, datatype, [value_for(datatype)]))))


@check(SHOULD, _SILENT_CHANGE, (JSON,), echo_of(*INTEGERS))
def integer_overflow_is_refused(t: Tester) -> None:
    """An integer past its datatype's largest value is refused, not wrapped."""
    _refuses(t, INTEGERS, lambda datatype: limits(datatype)[1] + 1)


@check(SHOULD, _SILENT_CHANGE, (TYPED,), echo_of(*_NARROW))
def typed_overflow_is_refused(t: Tester) -> None:
    """An 8- or 16-bit value that only its 32-bit field can hold is refused, not wrapped."""
    _refuses(t, _NARROW, lambda datatype: limits(datatype)[1] + 1)


@check(SHOULD, _SILENT_CHANGE, (JSON,), echo_of(*_UNSIGNED))
def negative_unsigned_is_refused(t: Tester) -> None:
    """A negative value for an unsigned datatype is refused."""
    _refuses(t, _UNSIGNED, lambda _: -1)


@check(SHOULD, _SILENT_CHANGE, (JSON,), echo_of(*INTEGERS))
def fraction_for_integer_is_refused(t: Tester) -> None:
    """1.5 for an integer is refused, not cut."""
    _refuses(t, INTEGERS, lambda _: 1.5)


@check(SHOULD, _SILENT_CHANGE, (JSON,), echo_of(*INTEGERS))
def null_for_integer_is_refused(t: Tester) -> None:
    """null for an integer is refused."""
    _refuses(t, INTEGERS, lambda _: None)


@check(SHOULD, _SILENT_CHANGE, (JSON,), echo_of("FP32", "FP64"))
def text_for_number_is_refused(t: Tester) -> None:
    """A word for a float is refused."""
    _refuses(t, ("FP32", "FP64"), lambda _: "twelve")


@check(SHOULD, _SILENT_CHANGE, (JSON,), echo_of("BOOL"))
def two_for_bool_is_refused(t: Tester) -> None:
    """2 for a BOOL is refused."""
    _refuses(t, ("BOOL",), lambda _: 2)


@check(SHOULD, _SILENT_CHANGE, (JSON,), echo_of("BYTES"))
def number_for_bytes_is_refused(t: Tester) -> None:
    """A number for a BYTES element is refused."""
    _refuses(t, ("BYTES",), lambda _: 5)


@check(SHOULD, _SILENT_CHANGE, (BINARY, RAW), echo_of("BYTES"))
def bytes_length_past_the_end_is_refused(t: Tester) -> None:
    """A BYTES element that claims one byte more than was sent is refused."""
    t.baseline()
    request = next(requests_with(t, "BYTES", [b"abc"]))
    inputs = [
        replace(each, raw=pack("BYTES", each.values)[:-1]) if each.datatype == "BYTES" else each
        for each in request.inputs
    ]
    expect_refusal(t.wire.infer(replace(request, inputs=inputs)))
