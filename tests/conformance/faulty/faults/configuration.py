"""A configuration that misdescribes its model."""

from conformance.faulty.calls import CONFIG
from conformance.faulty.table import error_fault, reply_fault
from kserve_v2_conformance.extension_models import SEQUENCE, STREAM
from kserve_v2_conformance.wires.base import HTTP


def _drops(setting, check, model):
    @reply_fault(CONFIG, check, name=f"config_has_no_{setting}", model=model)
    def _(call, reply):
        if call.transport == HTTP:
            del reply.body[setting]
        else:
            reply["config"].ClearField(setting)


_drops("name", "config_names_the_model", "echo_fp32")
_drops("model_transaction_policy", "config_marks_a_decoupled_model", STREAM)
_drops("sequence_batching", "config_marks_a_sequence_model", SEQUENCE)


@reply_fault(CONFIG, "config_tensors_match_metadata", model="echo_batched")
def config_dims_include_the_batch(call, reply):
    dims = reply["input"][0]["dims"] if call.transport == HTTP else reply["config"].input[0].dims
    dims.insert(0, -1)


@reply_fault(CONFIG[0], "config_json_has_plain_numbers")
def config_is_in_protobufs_own_json(call, reply):
    for entry in reply["input"]:
        entry["dims"] = list(map(str, entry["dims"]))


@error_fault(CONFIG, "unknown_model_has_no_config")
def unknown_model_has_an_empty_config(call, reply):
    return call.answer({})
