"""Wrong answers about liveness and readiness."""

from conformance.faulty.calls import (
    LIVE,
    MODEL_READY,
    READY,
    REST_LIVE,
    REST_MODEL_READY,
    REST_READY,
)
from conformance.faulty.table import fault, reply_fault


@fault(LIVE, "server_is_live")
def never_says_it_is_live(call):
    return call.say(False)


@fault(READY, "server_is_ready")
def never_says_it_is_ready(call):
    return call.say(False)


@fault(MODEL_READY, "model_is_ready")
def never_says_a_model_is_ready(call):
    return call.say(False)


@fault(MODEL_READY, "unknown_model_is_not_ready", "unknown_version_is_not_ready")
def says_any_model_is_ready(call):
    return call.say(True)


@fault(MODEL_READY, "unknown_model_readiness_is_a_clean_no")
def readiness_of_an_unknown_model_crashes(call):
    return None if call.model.startswith("echo") else call.refuse(500, "KeyError")


@reply_fault(
    (REST_LIVE, REST_READY, REST_MODEL_READY),
    "live_body_is_json",
    "ready_body_is_json",
    "model_ready_body_is_json",
)
def health_replies_have_no_body(call, reply):
    reply.replace_payload(b"")


@reply_fault(REST_READY, "ready_body_is_json")
def readiness_is_a_string(call, reply):
    reply["ready"] = "true"
