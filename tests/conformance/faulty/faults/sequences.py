"""Sequences that forget, mix, or never end."""

from conformance.faulty.calls import INFER
from conformance.faulty.parameters import parameters_of, set_parameters
from conformance.faulty.table import error_fault, fault
from kserve_v2_conformance.extension_models import SEQUENCE


def _marks(call):
    given = parameters_of(call.body)
    return given.get("sequence_id"), given.get("sequence_start"), given.get("sequence_end")


@fault(INFER, "sequence_keeps_its_state", "sequence_must_be_started", model=SEQUENCE)
def every_request_starts_its_sequence(call):
    if _marks(call)[0]:
        set_parameters(call.body, sequence_start=True)


@fault(INFER, "sequences_do_not_mix", model=SEQUENCE)
def requests_go_to_the_newest_sequence(call):
    id, start, end = _marks(call)
    if start:
        call.memory["newest"] = id
    elif id and not end:
        set_parameters(call.body, sequence_id=call.memory["newest"])


@fault(INFER, "sequence_id_may_be_a_string", model=SEQUENCE)
def sequence_ids_must_be_numbers(call):
    return call.refuse(400, "not a number") if isinstance(_marks(call)[0], str) else None


@fault(INFER, "sequence_may_be_one_request", model=SEQUENCE)
def start_and_end_exclude_each_other(call):
    return call.refuse(400, "either start or end") if all(_marks(call)) else None


@fault(INFER, "sequence_model_needs_an_id", model=SEQUENCE)
def a_missing_sequence_id_is_made_up(call):
    if call.model == SEQUENCE:
        set_parameters(call.body, sequence_id=1, sequence_start=True, sequence_end=True)


@error_fault(INFER, "ended_sequence_is_closed", model=SEQUENCE)
def an_ended_sequence_starts_again(call, reply):
    set_parameters(call.body, sequence_start=True)
    return call.forward()
