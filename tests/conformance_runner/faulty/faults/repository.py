"""An index that misleads, and a load that returns early."""

from conformance_runner.faulty.calls import INDEX, LOAD, MODEL_READY
from conformance_runner.faulty.table import fault, reply_fault
from kserve_v2_conformance.wires.base import HTTP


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
