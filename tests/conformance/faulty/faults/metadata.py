"""Metadata that is incomplete, malformed, or different on each transport."""

from copy import deepcopy

from conformance.faulty.calls import MODEL_METADATA, REST_MODEL_METADATA
from conformance.faulty.table import error_fault, reply_fault


@reply_fault("GET /v2", "server_metadata_names_the_server")
def server_version_is_a_number(call, reply):
    reply["version"] = 2


@reply_fault("GET /v2", "server_metadata_lists_extensions")
def extensions_are_one_string(call, reply):
    reply["extensions"] = ",".join(reply["extensions"])


@reply_fault("ServerMetadata", "server_metadata_agrees")
def grpc_lists_no_extensions(call, reply):
    reply["extensions"] = []


@reply_fault(MODEL_METADATA, "model_metadata_names_the_model")
def metadata_names_the_models_folder(call, reply):
    reply["name"] = f"models/{call.model}"


@reply_fault(REST_MODEL_METADATA, "model_metadata_has_a_platform")
def omits_the_platform(call, reply):
    del reply.body["platform"]


@reply_fault("ModelMetadata", "model_metadata_describes_inputs")
def input_datatypes_have_a_prefix(call, reply):
    for entry in reply["inputs"]:
        entry.datatype = f"TYPE_{entry.datatype}"


@reply_fault(REST_MODEL_METADATA, "model_metadata_describes_outputs")
def variable_output_sizes_are_null(call, reply):
    for entry in reply["outputs"]:
        entry["shape"] = [None if size == -1 else size for size in entry["shape"]]


@reply_fault(MODEL_METADATA, "model_metadata_names_are_unique")
def lists_each_output_twice(call, reply):
    reply["outputs"] = deepcopy([*reply["outputs"]]) * 2


@reply_fault(REST_MODEL_METADATA, "model_metadata_versions_are_strings")
def versions_are_numbers(call, reply):
    reply["versions"] = [int(version) for version in reply["versions"]]


@reply_fault("ModelMetadata", "model_metadata_agrees")
def grpc_hides_the_batch_dimension(call, reply):
    for entry in reply["inputs"]:
        del entry.shape[0]


@error_fault(MODEL_METADATA, "unknown_model_has_no_metadata")
def unknown_model_has_empty_metadata(call, reply):
    return call.answer({"name": call.model})


@error_fault(REST_MODEL_METADATA, "metadata_error_has_an_error_object")
def metadata_errors_use_detail(call, reply):
    reply.body = {"detail": reply.error}
