"""Requests that are malformed, or do not match the model."""

from dataclasses import replace
from typing import Any

from kserve_v2_conformance.registry import MUST, SHOULD, Scope, check, practice, spec
from kserve_v2_conformance.tensors import Tensor
from kserve_v2_conformance.tester import NO_SUCH_NAME, Tester, expect_refusal
from kserve_v2_conformance.verdicts import Skip, require
from kserve_v2_conformance.wires.base import BINARY, JSON, Inference, Reply

_ERROR = spec("Inference Response JSON Error Object")
_RETRIES = practice("a 5xx is retried and pages someone, and a 200 hides the mistake")
_DECLARED = Scope("model that declares its inputs", lambda model: bool(model.inputs))
# A real model may be more lenient than its metadata: a tabular one takes any name and number.
_DECLARED_ECHO = Scope(
    "echo model that declares its inputs", lambda m: m.is_echo and bool(m.inputs)
)


def _unknown_model(t: Tester) -> Reply:
    return t.wire.infer(Inference(NO_SUCH_NAME, [Tensor("x", "FP32", [1], [1.0])]))


def too_few_values(t: Tester) -> Reply:
    first = t.first_input()
    return t.infer_with(replace(first, values=first.values[:-1]))


def _refused(t: Tester, **changes: Any) -> None:
    expect_refusal(t.infer_with(replace(t.first_input(), **changes)))


@check(MUST, _ERROR, per=None)
def unknown_model_fails(t: Tester) -> None:
    """Inference on an unknown model fails, with an error status."""
    reply = _unknown_model(t)
    require(not reply.ok, "an error status", reply)


@check(SHOULD, _RETRIES, per=None)
def unknown_model_is_the_callers_fault(t: Tester) -> None:
    """Inference on an unknown model gets a 4xx, or NOT_FOUND."""
    expect_refusal(_unknown_model(t))


@check(SHOULD, practice("the message is all that the caller has"), per=None)
def unknown_model_is_named(t: Tester) -> None:
    """The error for an unknown model names it."""
    reply = _unknown_model(t)
    require(NO_SUCH_NAME in (reply.error or ""), "an error that names the model", reply)


@check(MUST, _ERROR, (JSON, BINARY))
def errors_are_not_sent_under_200(t: Tester) -> None:
    """A failed inference has an HTTP error status."""
    for reply in (t.baseline(), too_few_values(t)):
        t.wire.last_command = reply.command
        require(not (reply.ok and reply.error), "an error status with the error", reply)


@check(MUST, _ERROR, (JSON, BINARY))
def inference_error_has_an_error_object(t: Tester) -> None:
    """A failed inference's body is {"error": "..."}."""
    reply = _failed(too_few_values(t))
    require(reply.error is not None, 'a body with an "error" string', reply)


@check(SHOULD, practice("the message is all that the caller has"))
def error_names_the_input(t: Tester) -> None:
    """The error for a bad input names that input."""
    name, reply = t.first_input().name, _failed(too_few_values(t))
    require(name in (reply.error or reply.text), f"an error that names {name!r}", reply)


@check(SHOULD, practice("a traceback shows the server's paths and code to any caller"))
def error_has_no_traceback(t: Tester) -> None:
    """An error does not hold a stack trace."""
    reply = _failed(too_few_values(t))
    require("Traceback (most recent" not in (reply.error or reply.text), "no traceback", reply)


@check(SHOULD, _RETRIES)
def too_few_values_are_refused(t: Tester) -> None:
    """Fewer values than the shape needs are the caller's fault."""
    expect_refusal(too_few_values(t))


@check(SHOULD, _RETRIES)
def too_many_values_are_refused(t: Tester) -> None:
    """More values than the shape needs are the caller's fault."""
    values = t.first_input().values
    _refused(t, values=values + values[:1])


@check(SHOULD, spec("Request Input"))
def negative_dimension_is_refused(t: Tester) -> None:
    """A request's shape holds actual sizes; -1 belongs to metadata."""
    _refused(t, shape=[-1, *t.first_input().shape[1:]])


@check(SHOULD, _RETRIES)
def unknown_datatype_is_refused(t: Tester) -> None:
    """A datatype that the protocol does not have is the caller's fault."""
    _refused(t, declared_as="FLOAT128")


@check(SHOULD, _RETRIES, per=_DECLARED_ECHO)
def wrong_datatype_is_refused(t: Tester) -> None:
    """A datatype other than the declared one is the caller's fault."""
    first = t.first_input()
    other = "INT32" if first.datatype == "FP64" else "FP64"
    _refused(t, datatype=other, values=[1] * len(first.values))


@check(SHOULD, _RETRIES, per=_DECLARED_ECHO)
def wrong_rank_is_refused(t: Tester) -> None:
    """More dimensions than were declared are the caller's fault."""
    _refused(t, shape=[*t.first_input().shape, 1, 1])


@check(SHOULD, _RETRIES, per=_DECLARED_ECHO)
def wrong_fixed_dimension_is_refused(t: Tester) -> None:
    """Another size for a fixed dimension is the caller's fault."""
    first, declared = t.first_input(), t.model.inputs[0].shape
    axis = next((axis for axis, size in enumerate(declared) if size > 0), None)
    if axis is None:
        raise Skip("its first input has no fixed dimension")
    shape = [size * (2 if each == axis else 1) for each, size in enumerate(first.shape)]
    _refused(t, shape=shape, values=first.values * 2)


@check(SHOULD, _RETRIES, per=_DECLARED_ECHO)
def unknown_input_is_refused(t: Tester) -> None:
    """An input that the model does not declare is the caller's fault."""
    extra = replace(t.first_input(), name=NO_SUCH_NAME)
    expect_refusal(t.infer(inputs=[*t.request().inputs, extra]))


@check(SHOULD, _RETRIES)
def duplicate_input_is_refused(t: Tester) -> None:
    """One input given twice is the caller's fault."""
    expect_refusal(t.infer(inputs=[*t.request().inputs, t.first_input()]))


@check(SHOULD, _RETRIES, per=_DECLARED)
def missing_inputs_are_refused(t: Tester) -> None:
    """A request with none of the inputs is the caller's fault, unless all are optional."""
    reply = t.infer(inputs=[])
    if reply.ok and not reply.error:
        raise Skip("its inputs seem to be optional, which metadata cannot say")
    expect_refusal(reply)


@check(MUST, spec("Inference"))
def model_serves_after_an_error(t: Tester) -> None:
    """A bad request leaves the model able to answer the next one."""
    too_few_values(t)
    t.expect_usual_answer(t.infer())


def _failed(reply: Reply) -> Reply:
    if reply.ok:
        raise Skip("the server accepted the bad request")
    return reply
