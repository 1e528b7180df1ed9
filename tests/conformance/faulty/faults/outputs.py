"""Outputs that are not the ones asked for."""

from dataclasses import replace

from conformance.faulty.calls import INFER
from conformance.faulty.outputs import rewrite_outputs
from conformance.faulty.table import fault, reply_fault
from kserve_v2_conformance.wires.base import JSON


@fault(INFER, "all_outputs_come_by_default", "echo_returns_its_inputs", model="echo_batched")
def returns_only_the_first_output_by_default(call):
    if not call["outputs"]:
        call["outputs"] = [{"name": "out0"}]


@reply_fault(JSON, "outputs_are_declared")
def adds_a_debug_output(call, reply):
    reply["outputs"].append({"name": "took_ms", "datatype": "FP32", "shape": [1], "data": [0.5]})


@reply_fault(INFER, "named_output_is_returned")
def renames_outputs_that_were_asked_for(call, reply):
    if call["outputs"]:
        rewrite_outputs(reply, lambda tensor: replace(tensor, name="predict"))


@fault(
    JSON, "named_output_keeps_its_values", "outputs_may_be_named_in_any_order", model="echo_batched"
)
def labels_outputs_by_position(call):
    wanted = call.body.pop("outputs", None)
    reply = call.forward()
    if wanted:
        reply["outputs"] = [e | w for e, w in zip(reply["outputs"], wanted, strict=False)]
    return reply


@fault(INFER, "only_named_outputs_are_returned", "unknown_output_is_refused", model="echo_batched")
def ignores_the_outputs_asked_for(call):
    call["outputs"] = []


@reply_fault(JSON, "empty_outputs_list_means_all")
def empty_outputs_list_means_none(call, reply):
    if call["outputs"] == []:
        reply["outputs"] = []
