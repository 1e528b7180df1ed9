"""Streams that lose replies, ids or marks."""

from conformance.faulty.calls import STREAM_INFER
from conformance.faulty.table import fault, reply_fault
from kserve_v2_conformance.extension_models import MIRROR, STREAM
from kserve_v2_conformance.wires.base import RAW, TYPED


def _rewrites(name, change, *trips, model):
    """The change takes the list of replies, and returns another."""

    @reply_fault(STREAM_INFER, *trips, name=name, model=model)
    def _(call, reply):
        reply.body = change(list(reply.body))


def _without(field):
    def change(messages):
        for message in messages:
            message.infer_response.ClearField(field)
        return messages

    return change


def _outputs_only(messages):
    return [each for each in messages if each.infer_response.outputs]


_rewrites(
    "stream_repeats_itself", lambda all: all * 2, "stream_gives_the_usual_answer", model="echo_fp32"
)
_rewrites("stream_drops_ids", _without("id"), "stream_replies_carry_their_ids", model=MIRROR)
_rewrites("stream_errors_have_no_id", _without("id"), "stream_error_carries_its_id", model=STREAM)
_rewrites("stream_hides_errors", _outputs_only, "stream_goes_on_after_an_error", model=MIRROR)
_rewrites("stream_is_reversed", reversed, "decoupled_responses_come_in_order", model=STREAM)
_rewrites("stream_has_no_marks", _without("parameters"), "only_reply_is_marked_final", model=MIRROR)
_rewrites(
    "stream_drops_empty_replies",
    _outputs_only,
    "empty_final_response_can_be_asked_for",
    model=STREAM,
)


@fault(STREAM_INFER, "stream_error_can_be_a_status", model=STREAM)
def stream_ignores_triton_grpc_error(call):
    del call.headers["triton_grpc_error"]


@fault((RAW, TYPED), "decoupled_model_needs_a_stream", model=STREAM)
def a_decoupled_model_answers_model_infer_with_nothing(call):
    return call.answer({"model_name": STREAM}) if call.model == STREAM else None
