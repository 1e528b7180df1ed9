"""Flat replies and event streams that are not as clients read them."""

from conformance.faulty.calls import GENERATE, GENERATE_STREAM
from conformance.faulty.table import fault, reply_fault
from kserve_v2_conformance.extension_models import MIRROR, STREAM


@reply_fault(GENERATE, "generate_answers_with_a_flat_object", model=MIRROR)
def one_element_stays_a_list(call, reply):
    reply["same_text"] = [reply["same_text"]]


@reply_fault(GENERATE, "generate_names_the_model", model=MIRROR)
def generate_leaves_out_the_version(call, reply):
    del reply.body["model_version"]


@fault(GENERATE, "generate_passes_other_keys_as_parameters", model=MIRROR)
def generate_drops_nested_parameters(call):
    del call.body["parameters"]


@fault(GENERATE, "generate_needs_every_input", model=MIRROR)
def generate_fills_in_missing_inputs(call):
    call.body.setdefault("numbers", [0])


@fault(GENERATE, "generate_refuses_several_responses", model=STREAM)
def generate_keeps_the_first_response(call):
    call["numbers"] = call["numbers"][:1]


@reply_fault(GENERATE_STREAM, "generate_stream_is_an_event_stream", model=MIRROR)
def events_are_called_json(call, reply):
    reply.headers["content-type"] = "application/json"


@reply_fault(GENERATE_STREAM, "generate_stream_serves_a_plain_model", model=MIRROR)
def events_hold_bare_newlines(call, reply):
    reply.replace_payload(reply.payload.replace(rb"\n", b"\n"))


@reply_fault(GENERATE_STREAM, "generate_stream_has_an_event_for_each_response", model=STREAM)
def events_end_with_a_marker(call, reply):
    reply.replace_payload(reply.payload + b"data: [DONE]\n\n")


@reply_fault(GENERATE_STREAM, "generate_stream_reports_a_late_error", model=STREAM)
def a_late_error_just_ends_the_events(call, reply):
    reply.replace_payload(reply.payload.rpartition(b"data:")[0])
