"""Mistakes in the binary tensor extension's framing."""

from conformance.faulty.calls import JSON_LENGTH
from conformance.faulty.table import fault, reply_fault
from kserve_v2_conformance.wires.base import BINARY
from kserve_v2_conformance.wires.http import binary_size


def _wishes(call):
    """The parameters of each output that was asked for."""
    return [entry.setdefault("parameters", {}) for entry in call["outputs"] or ()]


@reply_fault(BINARY, "binary_reply_is_framed")
def ends_a_binary_reply_with_a_newline(call, reply):
    reply.replace_payload(reply.payload + b"\n")


@fault(BINARY, "outputs_are_json_unless_asked")
def binary_inputs_imply_binary_outputs(call):
    call.body.setdefault("parameters", {}).setdefault("binary_data_output", True)


@fault(BINARY, "binary_data_output_covers_all_outputs")
def ignores_binary_data_output(call):
    call["parameters"].pop("binary_data_output", None)


@fault(BINARY, "binary_data_output_covers_named_outputs")
def named_outputs_default_to_json(call):
    for wish in _wishes(call):
        wish.setdefault("binary_data", False)


@fault(BINARY, "binary_data_overrides_the_request")
def binary_data_output_beats_an_outputs_wish(call):
    if call["parameters"].get("binary_data_output"):
        for wish in _wishes(call):
            wish["binary_data"] = True


@fault(BINARY, "outputs_may_mix_binary_and_json", model="echo_batched")
def first_output_decides_the_form_of_all(call):
    wishes = _wishes(call)
    for wish in wishes:
        wish.update(wishes[0])


@fault(BINARY, "inputs_may_mix_binary_and_json", model="echo_batched")
def every_input_must_be_binary(call):
    mixed = any(binary_size(entry) is None for entry in call["inputs"])
    return call.refuse(400, "an input has no binary_data_size") if mixed else None


@fault(BINARY, "json_length_may_be_the_whole_body")
def json_length_must_leave_some_bytes(call):
    return None if call.binary else call.refuse(400, "no bytes follow the JSON")


@fault(BINARY, "bare_tensor_is_accepted", model="echo_fixed")
def json_length_of_zero_means_absent(call):
    if call.headers[JSON_LENGTH] == "0":
        del call.headers[JSON_LENGTH]


def _declared_bytes(call):
    return sum(map(binary_size, call["inputs"]))


@fault(BINARY, "short_binary_body_is_refused")
def pads_a_short_binary_body(call):
    call.binary = call.binary.ljust(_declared_bytes(call), b"\0")


@fault(BINARY, "spare_binary_bytes_are_refused")
def ignores_spare_binary_bytes(call):
    call.binary = call.binary[: _declared_bytes(call)]


@fault(BINARY, "bad_json_length_is_refused")
def json_length_that_is_a_word_crashes(call):
    return call.refuse(500, "ValueError") if call.headers[JSON_LENGTH].isalpha() else None


@fault(BINARY, "data_beside_a_binary_size_is_refused")
def binary_size_beats_data(call):
    for entry in call["inputs"]:
        entry.pop("data", None)
