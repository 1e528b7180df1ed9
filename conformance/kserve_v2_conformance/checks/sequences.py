"""The sequence extension, on a model that keeps a running total."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from kserve_v2_conformance.extension_models import SEQUENCE
from kserve_v2_conformance.registry import SHOULD, check, extension_page, reference
from kserve_v2_conformance.tensors import Tensor
from kserve_v2_conformance.tester import Tester, expect_refusal
from kserve_v2_conformance.verdicts import Failure, expect
from kserve_v2_conformance.wires.base import Inference, Reply

_sequence_check = partial(
    check, SHOULD, extension_page("Sequence"), per=reference(SEQUENCE), extension="sequence"
)


def _request(number: int, **parameters: Any) -> Inference:
    return Inference(SEQUENCE, [Tensor("number", "INT32", [1, 1], [number])], parameters=parameters)


@dataclass
class _Sequence:
    tester: Tester
    id: int | str
    is_open: bool = False

    def send(self, number: int, start: bool = False, end: bool = False) -> Reply:
        marks = {"sequence_id": self.id, "sequence_start": start, "sequence_end": end}
        reply = self.tester.ask(_request(number, **marks))
        if reply.ok:
            self.is_open = not end
        return reply

    def add(self, number: int, start: bool = False, end: bool = False) -> Any:
        return self.send(number, start, end).output("total").values[0]


@contextmanager
def _sequence(t: Tester, prefix: str = "") -> Iterator[_Sequence]:
    """With a prefix, its id is a string. It is ended at last, or it would hold a slot."""
    number = secrets.randbits(48) + 1
    sequence = _Sequence(t, f"{prefix}{number}" if prefix else number)
    try:
        yield sequence
    finally:
        if sequence.is_open:
            with suppress(Failure):
                sequence.send(0, end=True)
        t.wire.last_command = None  # No one call repeats a sequence.


@_sequence_check()
def sequence_keeps_its_state(t: Tester) -> None:
    """Each request of a sequence finds the state that the one before it left."""
    with _sequence(t) as one:
        expect("totals", [one.add(1, start=True), one.add(2), one.add(4, end=True)], [1, 3, 7])


@_sequence_check()
def sequences_do_not_mix(t: Tester) -> None:
    """Two sequences that take turns each have their own state."""
    with _sequence(t) as one, _sequence(t) as other:
        totals = [one.add(1, start=True), other.add(10, start=True), one.add(2), other.add(20)]
        expect("totals", totals, [1, 10, 3, 30])


@_sequence_check()
def sequence_id_may_be_a_string(t: Tester) -> None:
    """A sequence's id may be a string."""
    with _sequence(t, "talk-") as one:
        expect("totals", [one.add(1, start=True), one.add(2, end=True)], [1, 3])


@_sequence_check()
def sequence_may_be_one_request(t: Tester) -> None:
    """One request may both start and end a sequence, and the id may then be used afresh."""
    with _sequence(t) as one:
        expect("totals", [one.add(n, start=True, end=True) for n in (5, 6)], [5, 6])


@_sequence_check()
def sequence_model_needs_an_id(t: Tester) -> None:
    """A request to a sequence model with no sequence_id is the caller's fault."""
    expect_refusal(t.ask(_request(1)))


@_sequence_check()
def sequence_must_be_started(t: Tester) -> None:
    """A new id without sequence_start is the caller's fault."""
    with _sequence(t) as one:
        expect_refusal(one.send(1))


@_sequence_check()
def ended_sequence_is_closed(t: Tester) -> None:
    """After sequence_end, the same id without sequence_start is the caller's fault."""
    with _sequence(t) as one:
        one.add(1, start=True)
        one.add(2, end=True)
        expect_refusal(one.send(4))
