"""Versions that are ignored, unreachable or misreported."""

from conformance.faulty.calls import INFER, MODEL_METADATA, MODEL_READY
from conformance.faulty.table import fault, reply_fault


@fault(MODEL_METADATA + MODEL_READY, "listed_versions_have_metadata", "listed_versions_are_ready")
def versions_have_no_routes_of_their_own(call):
    return call.refuse(404, "no such route") if call.version else None


@fault(
    INFER + MODEL_METADATA + MODEL_READY,
    "unknown_version_is_refused",
    "unknown_version_is_not_ready",
    "unknown_version_has_no_metadata",
)
def ignores_the_version(call):
    call.redirect(call.model)


@reply_fault(INFER, "named_version_answers", "default_version_is_listed")
def answers_as_version_latest(call, reply):
    reply["model_version"] = "latest"
