"""Statistics that miscount."""

from google.protobuf.json_format import MessageToDict, ParseDict

from conformance.faulty.calls import STATISTICS
from conformance.faulty.table import error_fault, reply_fault
from kserve_v2_conformance.extension_models import CLASSIFIER, QUEUE
from kserve_v2_conformance.wires.base import HTTP


def entry_fault(*trips, **settings):
    """The function edits one model's entry, as a dict. gRPC's numbers are strings there."""

    def register(edit):
        @reply_fault(STATISTICS, *trips, name=edit.__name__, **settings)
        def _(call, reply):
            entries = list(reply["model_stats"])
            if call.transport != HTTP:
                entries = [
                    MessageToDict(e, True, preserving_proto_field_name=True) for e in entries
                ]
            for entry in entries:
                edit(entry)
            if call.transport != HTTP:
                reply.body.Clear()
                ParseDict({"model_stats": entries}, reply.body)

    return register


@entry_fault("statistics_name_the_model", "statistics_cover_all_models")
def statistics_join_name_and_version(entry):
    entry["name"] += ":" + entry["version"]


@entry_fault("statistics_count_successes")
def successes_are_not_counted(entry):
    entry["inference_stats"]["success"] = {"count": 0, "ns": 0}


@entry_fault("statistics_count_failures", model=QUEUE)
def failures_are_not_counted(entry):
    entry["inference_stats"]["fail"] = {"count": 0, "ns": 0}


@entry_fault("statistics_are_in_nanoseconds", model=QUEUE)
def durations_are_in_microseconds(entry):
    for duration in entry["inference_stats"].values():
        duration["ns"] = int(duration["ns"]) // 1000


@entry_fault("inference_count_is_in_rows", "batch_statistics_have_the_batch_size", model=CLASSIFIER)
def every_request_counts_as_one_row(entry):
    entry["inference_count"] = entry["inference_stats"]["success"]["count"]
    for batch in entry["batch_stats"]:
        batch["batch_size"] = 1


@entry_fault("last_inference_is_in_milliseconds")
def last_inference_is_in_seconds(entry):
    entry["last_inference"] = int(entry["last_inference"]) // 1000


@error_fault(STATISTICS, "unknown_model_has_no_statistics")
def unknown_model_has_empty_statistics(call, reply):
    return call.answer({"model_stats": []})
