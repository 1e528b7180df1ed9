"""Servers that suit a plain client, but not tritonclient."""

from conformance.faulty.calls import JSON_LENGTH, MODEL_READY
from conformance.faulty.table import fault, reply_fault
from kserve_v2_conformance.wires.base import BINARY


@fault(MODEL_READY, "tritonclient_reads_metadata", "tritonclient_aio_reads_metadata")
def readiness_needs_a_version(call):
    return None if call.version else call.say(False)


@reply_fault(BINARY, "tritonclient_infers", "tritonclient_aio_infers")
def named_outputs_come_with_no_json_length(call, reply):
    if call["outputs"]:
        del reply.headers[JSON_LENGTH]
