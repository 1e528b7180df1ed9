"""A plain inference, and the envelope around it."""

import math
from contextlib import suppress
from typing import Any

from kserve_v2_conformance.registry import ECHO, MUST, check, spec
from kserve_v2_conformance.tensors import INTEGERS, limits
from kserve_v2_conformance.tester import Tester
from kserve_v2_conformance.verdicts import Failure, Skip, expect, require
from kserve_v2_conformance.wires.base import JSON, RAW, TYPED

_REQUEST, _RESPONSE = spec("Inference Request JSON Object"), spec("Inference Response JSON Object")
_OUTPUT = spec("Response Output")


@check(MUST, spec("Inference"))
def valid_request_succeeds(t: Tester) -> None:
    """A valid request is answered. One that was made up counts once any encoding accepts it."""
    reply = t.attempt()
    if not reply.ok and not t.model.must_be_answered:
        for encoding in (JSON, RAW, TYPED):
            with suppress(Skip, Failure):
                if t.on(encoding).attempt().ok:
                    break
        else:
            t.baseline()
    t.attempt().succeeded()


@check(MUST, _RESPONSE)
def response_names_the_model(t: Tester) -> None:
    """A response has "model_name"."""
    expect("model_name", t.baseline().field("model_name"), t.model.name)


@check(MUST, _OUTPUT)
def outputs_are_well_formed(t: Tester) -> None:
    """Each output has a name, a known datatype and a shape of actual sizes."""
    t.baseline().entries()


@check(MUST, _OUTPUT)
def output_data_fills_its_shape(t: Tester) -> None:
    """Each output has as many values as its shape says, and they are of its datatype."""
    for tensor in t.baseline().outputs:
        what = f"the count of values for {tensor.name!r}, of shape {tensor.shape}, to be"
        expect(what, len(tensor.values), math.prod(tensor.shape))
        if tensor.datatype in INTEGERS:
            low, high = limits(tensor.datatype)
            fits = all(low <= value <= high for value in tensor.values)
            require(fits, f"{tensor.datatype} values in {tensor.name!r}", tensor.values)


@check(MUST, spec("Model Metadata"))
def output_datatypes_match_metadata(t: Tester) -> None:
    """An output has the datatype that the metadata gives it."""
    for declared, entry in _declared_outputs(t):
        expect(f"the datatype of {declared.name!r} to be", entry["datatype"], declared.datatype)


@check(MUST, spec("Model Metadata"))
def output_shapes_match_metadata(t: Tester) -> None:
    """An output has the shape that the metadata gives it."""
    for declared, entry in _declared_outputs(t):
        expected = f"a shape like {declared.shape} for {declared.name!r}"
        require(declared.fits(entry["shape"]), expected, entry["shape"])


@check(MUST, spec("Tensor Data"), per=ECHO)
def echo_returns_its_inputs(t: Tester) -> None:
    """Tensors reach the model, and come back, with their values, order, shape and datatype."""
    t.model.expect_echo(t.request(), t.baseline())


@check(MUST, _REQUEST)
def id_is_echoed(t: Tester) -> None:
    """A request's id comes back in the response."""
    _echo_id(t, "order-17")


@check(MUST, _REQUEST)
def id_stays_a_string(t: Tester) -> None:
    """An id that looks like a number comes back as the same string."""
    _echo_id(t, "0042")


@check(MUST, _REQUEST)
def id_may_hold_any_text(t: Tester) -> None:
    """An id is any string: quotes, spaces and other scripts come back unchanged."""
    _echo_id(t, 'a "b" \\ é 注文 🙂')


@check(MUST, _RESPONSE)
def id_is_not_remembered(t: Tester) -> None:
    """A request with no id does not get an earlier request's."""
    t.infer(id="an-earlier-id").succeeded()
    returned = t.infer().field("id")
    require(returned != "an-earlier-id", "no id, or a new one", returned)


@check(MUST, spec("Request Input"))
def inputs_are_matched_by_name(t: Tester) -> None:
    """The order of the inputs does not matter."""
    inputs = t.request().inputs
    if len(inputs) < 2 or len(t.model.inputs) < 2:
        raise Skip("the model declares fewer than two inputs")
    t.expect_usual_answer(t.infer(inputs=inputs[::-1]))


def _echo_id(t: Tester, id: str) -> None:
    expect("id", t.infer(id=id).field("id"), id)


def _declared_outputs(t: Tester) -> list[tuple[Any, dict[str, Any]]]:
    declared = {each.name: each for each in t.model.outputs}
    pairs = [(declared[e["name"]], e) for e in t.baseline().entries() if e["name"] in declared]
    if not pairs:
        raise Skip("its metadata lists none of the outputs returned")
    return pairs
