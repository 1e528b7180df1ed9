"""An index that misleads, and loads that return early or never fail."""

from conformance.faulty.calls import INDEX, LOAD, MODEL_READY
from conformance.faulty.table import error_fault, fault, reply_fault
from kserve_v2_conformance.wires.base import HTTP, JSON, RAW


@reply_fault(INDEX, "index_lists_ready_models")
def index_lists_nothing(call, reply):
    return call.answer([] if call.transport == HTTP else {})


@reply_fault(INDEX, "index_can_list_only_ready_models")
def index_always_lists_a_retired_model(call, reply):
    entry = {"name": "retired", "state": "UNAVAILABLE"}
    if call.transport == HTTP:
        reply.body.append(entry)
    else:
        reply["models"].add(**entry)


@fault(LOAD + MODEL_READY, "model_can_be_unloaded_and_loaded")
def load_returns_before_the_model_is_ready(call):
    if any(map(call.is_for, LOAD)):
        call.memory["loading"] = True
        return None
    return call.say(False) if call.memory.pop("loading", False) else None


@reply_fault(INDEX, "unloaded_model_stays_in_the_index")
def index_is_always_of_ready_models(call, reply):
    call["ready"] = True
    return call.forward()


@fault((*LOAD, JSON, RAW), "loaded_model_can_be_loaded_again")
def a_reload_leaves_a_gap(call):
    if any(map(call.is_for, LOAD)):
        call.memory["loading"] = True
        return None
    return call.refuse(503, "still loading") if call.memory.pop("loading", False) else None


@error_fault(LOAD, "unknown_model_cannot_be_loaded")
def every_load_succeeds(call, reply):
    return call.answer({})
