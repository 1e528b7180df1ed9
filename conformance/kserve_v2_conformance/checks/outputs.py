"""Choosing outputs."""

from kserve_v2_conformance.registry import ECHO, MUST, SHOULD, check, practice, spec
from kserve_v2_conformance.tensors import compare
from kserve_v2_conformance.tester import NO_SUCH_NAME, Tester, expect_refusal
from kserve_v2_conformance.verdicts import Skip, expect, require
from kserve_v2_conformance.wires.base import JSON, Reply

_REQUEST_OUTPUT = spec("Request Output")


def _names(reply: Reply) -> list[str]:
    return [entry["name"] for entry in reply.entries()]


def _produced(t: Tester, least: int = 1) -> list[str]:
    names = _names(t.baseline())
    if len(names) < least:
        raise Skip(f"the model returns fewer than {least} outputs")
    return names


@check(MUST, spec("Inference Request JSON Object"), per=ECHO)
def all_outputs_come_by_default(t: Tester) -> None:
    """With no outputs named, all that the model produces are returned."""
    if not t.model.outputs or t.request().outputs:
        raise Skip("its metadata lists no outputs, or the sample names some")
    expect("outputs", sorted(_names(t.baseline())), sorted(each.name for each in t.model.outputs))


@check(SHOULD, spec("Model Metadata"))
def outputs_are_declared(t: Tester) -> None:
    """Each output that is returned is in the metadata, and is returned once."""
    declared, names = [each.name for each in t.model.outputs], _produced(t)
    if not declared:
        raise Skip("its metadata lists no outputs")
    holds = set(names) <= set(declared) and len(set(names)) == len(names)
    require(holds, f"outputs among {declared}", names)


@check(MUST, _REQUEST_OUTPUT)
def named_output_is_returned(t: Tester) -> None:
    """An output that is asked for is returned."""
    for name in _produced(t)[:4]:
        t.infer(outputs=[name]).output(name)


@check(MUST, _REQUEST_OUTPUT)
def named_output_keeps_its_values(t: Tester) -> None:
    """An output is the same whether it is asked for alone or with the others."""
    name, usual = _produced(t)[-1], t.stable_baseline()
    compare(usual.output(name), t.infer(outputs=[name]).output(name))


@check(SHOULD, _REQUEST_OUTPUT)
def only_named_outputs_are_returned(t: Tester) -> None:
    """Outputs that were not asked for are left out."""
    name = _produced(t, least=2)[-1]
    expect("outputs", _names(t.infer(outputs=[name])), [name])


@check(MUST, _REQUEST_OUTPUT)
def outputs_may_be_named_in_any_order(t: Tester) -> None:
    """Naming the outputs in reverse gives each the same values."""
    t.expect_usual_answer(t.infer(outputs=_produced(t, least=2)[::-1]))


@check(SHOULD, practice("a misspelt name must not pass in silence"))
def unknown_output_is_refused(t: Tester) -> None:
    """Asking for an output that the model does not have is the caller's fault."""
    expect_refusal(t.infer(outputs=[NO_SUCH_NAME]))


@check(SHOULD, practice("clients that build the list send it empty"), (JSON,))
def empty_outputs_list_means_all(t: Tester) -> None:
    """An empty "outputs" list is the same as none."""
    if t.request().outputs:
        raise Skip("the sample names outputs")
    t.expect_usual_answer(t.post(t.document() | {"outputs": []}))
