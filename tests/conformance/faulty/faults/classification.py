"""Classes in the wrong form, order or number."""

from dataclasses import replace

from conformance.faulty.calls import INFER
from conformance.faulty.outputs import rewrite_outputs
from conformance.faulty.parameters import parameters_of, set_parameters
from conformance.faulty.table import fault, reply_fault
from kserve_v2_conformance.extension_models import CLASSIFIER, MIRROR


def _rewrites(name, check, change, model=CLASSIFIER):
    @reply_fault(INFER, check, name=name, model=model)
    def _(call, reply):
        if call.model == model:
            rewrite_outputs(reply, change)


def _each(change):
    return lambda tensor: replace(tensor, values=[change(value) for value in tensor.values])


_rewrites(
    "classes_are_flattened",
    "classes_have_a_row_for_each_input_row",
    lambda tensor: replace(tensor, shape=[len(tensor.values)]),
)
_rewrites(
    "classes_always_have_a_batch",
    "classes_are_flat_without_batching",
    lambda tensor: replace(tensor, shape=[1, *tensor.shape]),
    MIRROR,
)
_rewrites(
    "classes_are_reversed",
    "classes_come_highest_first",
    lambda tensor: replace(tensor, values=tensor.values[::-1]),
)
_rewrites("labels_end_at_a_space", "classes_carry_their_labels", _each(lambda v: v.split()[0]))
_rewrites(
    "every_class_is_a_float",
    "integer_classes_have_no_decimals",
    _each(lambda value: value.replace(b":", b".000000:")),
)


def _counts(call):
    return [parameters_of(output).get("classification") for output in call["outputs"] or ()]


@fault(INFER, "class_count_is_cut_to_the_classes", model=CLASSIFIER)
def too_many_classes_crash(call):
    return call.refuse(500, "index out of range") if 9 in _counts(call) else None


@fault(INFER, "classification_spares_other_outputs", model=CLASSIFIER)
def every_output_is_classified(call):
    for output in call["outputs"] or ():
        set_parameters(output, classification=_counts(call)[0])


@fault(INFER, "class_count_must_be_a_number", model=CLASSIFIER)
def a_word_for_the_class_count_is_ignored(call):
    if "two" in _counts(call):
        set_parameters(call["outputs"][0], classification=None)
