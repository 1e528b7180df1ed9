"""Answers with the wrong envelope, or the wrong tensors."""

from dataclasses import replace

import numpy as np

from conformance.faulty.calls import INFER
from conformance.faulty.outputs import rewrite_outputs
from conformance.faulty.table import fault, reply_fault
from kserve_v2_conformance.wires.base import BINARY, JSON, RAW, TYPED


@fault(TYPED, "valid_request_succeeds")
def takes_only_raw_contents(call):
    return call.refuse(400, "raw_input_contents is empty")


@reply_fault(INFER, "response_names_the_model")
def leaves_the_model_name_empty(call, reply):
    reply["model_name"] = ""


@reply_fault(INFER, "outputs_are_well_formed", "echo_returns_its_inputs")
def answers_with_the_declared_shape(call, reply):
    rewrite_outputs(reply, lambda tensor: replace(tensor, shape=[-1, *tensor.shape[1:]]))


@reply_fault(INFER, "output_data_fills_its_shape", "echo_returns_its_inputs")
def drops_the_last_value(call, reply):
    rewrite_outputs(reply, lambda tensor: replace(tensor, values=tensor.values[:-1]))


@reply_fault(INFER, "output_datatypes_match_metadata", "echo_returns_its_inputs")
def widens_outputs_to_fp64(call, reply):
    rewrite_outputs(reply, lambda tensor: replace(tensor, datatype="FP64"))


@reply_fault(INFER, "output_shapes_match_metadata", "echo_returns_its_inputs")
def flattens_the_shape(call, reply):
    rewrite_outputs(reply, lambda tensor: replace(tensor, shape=[len(tensor.values)]))


@reply_fault(INFER, "echo_returns_its_inputs")
def transposes_the_data(call, reply):
    def column_major(tensor):
        return replace(tensor, values=np.reshape(tensor.values, tensor.shape).ravel("F").tolist())

    rewrite_outputs(reply, column_major)


@reply_fault(INFER, "id_is_echoed")
def drops_the_id(call, reply):
    reply["id"] = ""


@reply_fault(INFER, "id_stays_a_string")
def parses_a_numeric_id(call, reply):
    if (reply["id"] or "").isdecimal():
        reply["id"] = str(int(reply["id"]))


@reply_fault(INFER, "id_may_hold_any_text")
def reads_the_id_as_latin_1(call, reply):
    reply["id"] = (reply["id"] or "").encode().decode("latin-1")


@reply_fault(INFER, "id_is_not_remembered")
def reuses_the_last_id(call, reply):
    reply["id"] = call.memory["id"] = call["id"] or call.memory.get("id", "")


@fault(JSON, "inputs_are_matched_by_name", model="echo_batched")
def matches_inputs_by_position(call):
    for position, entry in enumerate(call["inputs"]):
        entry["name"] = f"in{position}"


@reply_fault((BINARY, RAW), "answer_agrees_with_json", "echo_returns_its_inputs")
def raw_floats_are_big_endian(call, reply):
    def swapped(tensor):
        return replace(tensor, values=np.float32(tensor.values).byteswap().tolist())

    rewrite_outputs(reply, swapped)
