"""Holds a request's form against a model's signature, before the request queues."""

from dataclasses import replace

from kserve_v2.protocol.datatypes import BY_DTYPE
from kserve_v2.protocol.errors import InvalidRequest, listed, of_kind, quoted
from kserve_v2.protocol.messages import Form, TensorTypes
from kserve_v2.protocol.specs import Signature
from kserve_v2.protocol.tensors import bad_input


def check_form(signature: Signature, form: Form) -> Form:
    """The form with its inputs in the specs' order, and with the default outputs filled in."""
    inputs, outputs = form.inputs, form.outputs
    if not signature.only_describes:
        if signature.check_inputs and signature.inputs:
            inputs = _checked_inputs(signature, inputs)
        for name in outputs if (known := signature.outputs_by_name) else ():
            if name not in known:
                raise unknown_output(name, list(known))
        outputs = outputs or signature.default_outputs
    return replace(form, inputs=inputs, outputs=outputs)


def unknown_output(name: str, known: list[str]) -> InvalidRequest:
    error = InvalidRequest(f"output {quoted(name)}: no such output; the model has {listed(known)}")
    return of_kind(error, "unknown_output", name=name)


def _checked_inputs(signature: Signature, inputs: TensorTypes) -> TensorTypes:
    known, given = signature.inputs_by_name, {each[0]: each for each in inputs}

    def wrong_names(name: str, fault: str) -> InvalidRequest:
        required = [each for each, spec in known.items() if not spec.optional]
        facts = {"given": list(given), "known": list(known), "required": required}
        return of_kind(bad_input(name, fault), "input_names", **facts)

    for name in given:
        if name not in known:
            raise wrong_names(name, f"no such input; the model takes {listed(known)}")
    for name, spec in known.items():
        if name not in given:
            if spec.optional:
                continue
            raise wrong_names(name, f"it is missing; send {spec.datatype} {list(spec.shape)}")
        _, dtype, shape = given[name]
        if dtype != spec.datatype.dtype:
            error = bad_input(name, f"the model takes {spec.datatype}, got {BY_DTYPE[dtype]}")
            raise of_kind(error, "datatype", name=name, wanted=spec.datatype, got=BY_DTYPE[dtype])
        if not spec.fits(shape):
            wanted, got = list(spec.shape), list(shape)
            error = bad_input(name, f"the model takes shape {wanted} (-1 is any size), got {got}")
            raise of_kind(error, "shape", name=name, wanted=wanted, got=got)
    return tuple(given[name] for name in known if name in given)


def count_rows(inputs: TensorTypes) -> int:
    """The first dimension, which all inputs of a batched model share."""
    rows, first = 0, ""
    for name, _, shape in inputs:
        if not shape or not shape[0]:
            raise bad_input(name, f"shape {list(shape)} has no rows; send at least one")
        if not rows:
            rows, first = shape[0], name
        elif shape[0] != rows:
            fault = (
                f"it has {shape[0]} rows, but {quoted(first)} has {rows}; "
                "all inputs of a batched model need the same first dimension"
            )
            raise of_kind(bad_input(name, fault), "unequal_rows", name=name)
    return rows
