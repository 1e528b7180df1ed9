"""Holds a request against a model's signature, before it queues."""

from typing import Any

from kserve_v2.protocol.datatypes import BY_DTYPE
from kserve_v2.protocol.errors import InvalidRequest, listed, quoted
from kserve_v2.protocol.messages import Form, InferRequest, Tensors
from kserve_v2.protocol.specs import Signature
from kserve_v2.protocol.tensors import bad_input

_MOST_FORMS, _MOST_FORM_BYTES = 256, 8192


def check_request(signature: Signature, request: InferRequest) -> None:
    """Also puts the inputs in the specs' order, and fills in the default outputs."""
    if request.http:
        request.form = None
        return
    request.form = form = form_of(request.inputs)
    if signature.only_describes:
        return
    if signature.check_inputs and signature.inputs and form not in signature.passed:
        request.inputs = _checked_inputs(signature, request.inputs)
        request.form = form_of(request.inputs)
        remember(signature.passed, request.form, True)
    if not request.outputs:
        request.outputs = signature.default_outputs
    elif known := signature.outputs_by_name:
        for name in request.outputs:
            if name not in known:
                raise unknown_output(name, list(known))


def form_of(tensors: Tensors) -> Form:
    return tuple([(name, each.dtype, each.shape) for name, each in tensors.items()])


def remember(known: dict[Any, Any], form: Form, value: Any) -> None:
    """Callers choose the forms, so only so many, and so large, are kept."""
    if len(known) >= _MOST_FORMS:
        known.clear()
    if sum(len(name) + 64 for name, _, _ in form) <= _MOST_FORM_BYTES:
        known[form] = value


def unknown_output(name: str, known: list[str]) -> InvalidRequest:
    return InvalidRequest(f"output {quoted(name)}: no such output; the model has {listed(known)}")


def _checked_inputs(signature: Signature, given: Tensors) -> Tensors:
    known = signature.inputs_by_name
    for name in given:
        if name not in known:
            raise bad_input(name, f"no such input; the model takes {listed(known)}")
    checked = {}
    for name, spec in known.items():
        array = given.get(name)
        if array is None:
            if spec.optional:
                continue
            raise bad_input(name, f"it is missing; send {spec.datatype} {list(spec.shape)}")
        if array.dtype != spec.datatype.dtype:
            raise bad_input(name, f"the model takes {spec.datatype}, got {BY_DTYPE[array.dtype]}")
        if not spec.fits(array.shape):
            wanted, got = list(spec.shape), list(array.shape)
            raise bad_input(name, f"the model takes shape {wanted} (-1 is any size), got {got}")
        checked[name] = array
    return checked


def count_rows(inputs: Tensors) -> int:
    """The first dimension, which all inputs of a batched model share."""
    rows, first = 0, ""
    for name, array in inputs.items():
        shape = array.shape
        if not shape or not shape[0]:
            raise bad_input(name, f"shape {list(shape)} has no rows; send at least one")
        if not rows:
            rows, first = shape[0], name
        elif shape[0] != rows:
            raise bad_input(
                name,
                f"it has {shape[0]} rows, but {quoted(first)} has {rows}; "
                "all inputs of a batched model need the same first dimension",
            )
    return rows
