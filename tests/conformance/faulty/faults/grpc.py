"""Mistakes with gRPC's two forms of contents, and its compression."""

from dataclasses import replace

from conformance.faulty.outputs import rewrite_outputs
from conformance.faulty.table import fault, reply_fault
from kserve_v2_conformance.tensors import unpack
from kserve_v2_conformance.wires.base import RAW, TYPED


@reply_fault(RAW, "reply_is_all_raw_or_all_typed")
def answers_in_both_forms(call, reply):
    values = unpack("", "FP32", reply["raw_output_contents"][0])
    reply["outputs"][0].contents.fp32_contents.extend(values)


@reply_fault(
    TYPED,
    "typed_reply_uses_the_right_field",
    "typed_answer_agrees_with_raw",
    "echo_returns_its_inputs",
)
def puts_fp32_in_the_fp64_field(call, reply):
    contents = reply["outputs"][0].contents
    contents.fp64_contents.extend(contents.fp32_contents)
    contents.ClearField("fp32_contents")


@reply_fault(TYPED, "typed_answer_agrees_with_raw", "echo_returns_its_inputs")
def reverses_typed_contents(call, reply):
    rewrite_outputs(reply, lambda tensor: replace(tensor, values=tensor.values[::-1]))


@reply_fault(RAW, "raw_request_gets_a_raw_reply", "tritonclient_infers", "tritonclient_aio_infers")
def always_answers_typed(call, reply):
    values = unpack("", "FP32", reply["raw_output_contents"].pop())
    reply["outputs"][0].contents.fp32_contents.extend(values)


@fault(RAW, "raw_and_typed_together_are_refused")
def raw_contents_beat_typed_ones(call):
    for entry in call["inputs"]:
        entry.ClearField("contents")


@fault(RAW, "spare_raw_entry_is_refused")
def ignores_spare_raw_entries(call):
    del call["raw_input_contents"][len(call["inputs"]) :]


@fault(TYPED, "contents_in_the_wrong_field_are_refused")
def reads_whichever_field_is_filled(call):
    contents = call["inputs"][0].contents
    contents.fp32_contents.extend(contents.fp64_contents)
    contents.ClearField("fp64_contents")


@fault(
    RAW,
    "grpc_compression_is_accepted",
    grpc_options=(("grpc.compression_enabled_algorithms_bitset", 1),),
)
def grpc_compression_is_off(call):
    """gRPC itself refuses the call, before any handler."""
