"""Parameters that a server does not know."""

from dataclasses import replace
from typing import Any

from kserve_v2_conformance.registry import MUST, SHOULD, check, spec
from kserve_v2_conformance.tester import Tester
from kserve_v2_conformance.verdicts import require
from kserve_v2_conformance.wires.base import JSON

_PARAMETERS = spec("Parameters")


def _accepts(t: Tester, value: Any) -> None:
    t.expect_usual_answer(t.infer(parameters=t.request().parameters | {"conformance_note": value}))


@check(SHOULD, _PARAMETERS)
def string_parameter_is_accepted(t: Tester) -> None:
    """A request may carry a string parameter, quotes and all."""
    _accepts(t, 'say "hi"\\')


@check(SHOULD, _PARAMETERS)
def integer_parameter_is_accepted(t: Tester) -> None:
    """A request may carry an integer parameter."""
    _accepts(t, -3)


@check(SHOULD, _PARAMETERS)
def boolean_parameter_is_accepted(t: Tester) -> None:
    """A request may carry a boolean parameter."""
    _accepts(t, True)


@check(SHOULD, _PARAMETERS)
def float_parameter_is_accepted(t: Tester) -> None:
    """A request may carry a fractional parameter, such as a temperature."""
    _accepts(t, 0.25)


@check(SHOULD, spec("Request Input"))
def input_parameter_is_accepted(t: Tester) -> None:
    """An input may carry parameters."""
    first = t.first_input()
    noted = replace(first, parameters=first.parameters | {"conformance_note": "a"})
    t.expect_usual_answer(t.infer_with(noted))


@check(SHOULD, spec("Request Output"))
def output_parameter_is_accepted(t: Tester) -> None:
    """A requested output may carry parameters."""
    names = [entry["name"] for entry in t.baseline().entries()]
    given = t.request().output_parameters
    notes = {name: given.get(name, {}) | {"conformance_note": "a"} for name in names}
    t.expect_usual_answer(t.infer(outputs=names, output_parameters=notes))


@check(MUST, _PARAMETERS, (JSON,))
def empty_parameters_are_accepted(t: Tester) -> None:
    """A "parameters" object may hold nothing."""
    t.expect_usual_answer(t.post({"parameters": {}} | t.document()))


@check(MUST, _PARAMETERS, (JSON,))
def response_parameters_are_an_object(t: Tester) -> None:
    """If a response or an output has "parameters", it is an object."""
    reply = t.baseline()
    for holder in (*reply.entries(), reply.document):
        given = holder.get("parameters")
        require(isinstance(given, dict | None), '"parameters" to be an object', given)
