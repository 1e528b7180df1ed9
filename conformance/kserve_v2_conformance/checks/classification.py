"""The classification extension."""

from dataclasses import replace
from functools import partial
from typing import Any

from kserve_v2_conformance.extension_models import CLASSIFIER, LABELS, MIRROR
from kserve_v2_conformance.extension_requests import to_classifier, to_mirror
from kserve_v2_conformance.registry import SHOULD, check, extension_page, reference
from kserve_v2_conformance.tensors import Tensor, compare
from kserve_v2_conformance.tester import Tester, expect_refusal
from kserve_v2_conformance.verdicts import expect
from kserve_v2_conformance.wires.base import Inference, Reply

_classification_check = partial(
    check,
    SHOULD,
    extension_page("Classification"),
    per=reference(CLASSIFIER),
    extension="classification",
)
_SCORES = to_classifier([[1.5, 10.25, -7.0, 3.0], [-2.5, -4.0, 8.0, 9.5]])


def _classify(
    t: Tester, output: str, count: Any, *others: str, request: Inference = _SCORES
) -> Reply:
    asked = {output: {"classification": count}}
    return t.ask(replace(request, outputs=[output, *others], output_parameters=asked))


def _parts(t: Tester, output: str, count: int) -> list[list[str]]:
    classes = _classify(t, output, count).output(output)
    expect("datatype", classes.datatype, "BYTES")
    return [each.decode(errors="replace").split(":", 2) for each in classes.values]


def _form(tensor: Tensor) -> tuple[str, list[int]]:
    return tensor.datatype, tensor.shape


@_classification_check()
def classes_have_a_row_for_each_input_row(t: Tester) -> None:
    """With batching, the top k classes are BYTES of shape [batch, k]."""
    expect("the form", _form(_classify(t, "labelled", 3).output("labelled")), ("BYTES", [2, 3]))


@_classification_check(per=reference(MIRROR))
def classes_are_flat_without_batching(t: Tester) -> None:
    """Without batching, the top k classes are BYTES of shape [k]."""
    reply = _classify(t, "same_numbers", 2, request=to_mirror())
    expect("the form", _form(reply.output("same_numbers")), ("BYTES", [2]))


@_classification_check()
def classes_come_highest_first(t: Tester) -> None:
    """Each class begins with value:index, and the highest value of a row comes first."""
    classes = [(float(value), int(index)) for value, index, *_ in _parts(t, "labelled", 2)]
    expect("values and indices", classes, [(10.25, 1), (3.0, 3), (9.5, 3), (8.0, 2)])


@_classification_check()
def classes_carry_their_labels(t: Tester) -> None:
    """Where the output has labels, a class is value:index:label."""
    parts = _parts(t, "labelled", 4)
    expect("labels", [each[2:] for each in parts], [[LABELS[int(each[1])]] for each in parts])


@_classification_check()
def integer_classes_have_no_decimals(t: Tester) -> None:
    """A class of an integer output with no labels is just value:index, as in 10:1."""
    expect("classes", [":".join(each) for each in _parts(t, "whole", 1)], ["10:1", "9:3"])


@_classification_check()
def class_count_is_cut_to_the_classes(t: Tester) -> None:
    """Asking for more classes than there are gives all of them."""
    expect("shape", _classify(t, "labelled", 9).output("labelled").shape, [2, 4])


@_classification_check()
def classification_spares_other_outputs(t: Tester) -> None:
    """An output that is asked for beside a classified one stays as it is."""
    whole = Tensor("whole", "INT32", [2, 4], [int(each) for each in _SCORES.inputs[0].values])
    compare(whole, _classify(t, "labelled", 1, "whole").output("whole"))


@_classification_check()
def class_count_must_be_a_number(t: Tester) -> None:
    """A word for the count of classes is the caller's fault."""
    expect_refusal(_classify(t, "labelled", "two"))
