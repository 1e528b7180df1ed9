"""Mistakes in JSON and HTTP."""

import gzip

from conformance.faulty.calls import REST_MODEL_METADATA, RestReply
from conformance.faulty.table import error_fault, fault, reply_fault
from kserve_v2_conformance.tensors import flattened
from kserve_v2_conformance.wires.base import JSON


@fault(JSON, "key_order_does_not_matter")
def needs_the_datatype_before_the_data(call):
    keys = list(call["inputs"][0])
    return call.refuse(400, "no datatype") if keys.index("data") < keys.index("datatype") else None


@fault(JSON, "unknown_keys_are_ignored")
def refuses_unknown_keys(call):
    unknown = set(call.body) - {"id", "parameters", "inputs", "outputs"}
    return call.refuse(400, "extra fields are not permitted") if unknown else None


@fault(JSON, "null_optional_fields_are_accepted")
def refuses_null_fields(call):
    return call.refuse(400, "null is not allowed") if None in call.body.values() else None


@reply_fault(JSON, "response_has_no_null_fields")
def writes_unset_fields_as_null(call, reply):
    reply.body.setdefault("parameters", None)


@fault(JSON, "integers_are_accepted_for_floats")
def floats_need_a_decimal_point(call):
    whole = any(type(value) is int for value in call["inputs"][0]["data"])
    return call.refuse(400, "expected a float") if whole else None


@error_fault(JSON, "malformed_json_has_an_error_object")
def malformed_json_gets_a_web_page(call, reply):
    if call.body is None:
        reply.replace_payload(b"<h1>Bad Request</h1>")


@fault(JSON, "malformed_json_is_refused")
def body_that_is_a_list_crashes(call):
    return call.refuse(500, "AttributeError") if isinstance(call.body, list) else None


@fault(JSON, "missing_field_is_refused")
def guesses_a_missing_datatype(call):
    for entry in call["inputs"] or ():
        entry.setdefault("datatype", "FP32")


@fault(JSON, "field_of_the_wrong_type_is_refused")
def ignores_parameters_of_any_type(call):
    call.body.pop("parameters", None)


@fault(JSON, "ragged_nesting_is_refused")
def flattens_ragged_rows(call):
    for entry in call["inputs"]:
        entry["data"] = flattened(entry["data"])


@reply_fault(JSON, "replies_are_labelled_as_json")
def labels_json_as_text(call, reply):
    reply.headers["content-type"] = "text/plain"


@error_fault(REST_MODEL_METADATA, "replies_are_labelled_as_json")
def labels_errors_with_a_charset(call, reply):
    reply.headers["content-type"] = "application/json; charset=utf-8"


@fault(JSON, "content_type_may_be_absent", "content_type_may_have_a_charset", "tritonclient_infers")
def needs_the_exact_content_type(call):
    exact = call.headers.get("content-type") == "application/json"
    return None if exact else call.refuse(415, "unsupported media type")


@fault(JSON, "chunked_body_is_accepted")
def needs_a_content_length(call):
    return None if "content-length" in call.headers else call.refuse(411, "length required")


@fault(JSON, "query_string_is_ignored")
def query_is_part_of_the_route(call):
    return call.refuse(404, "no such route") if call.query else None


@error_fault(JSON, "connection_serves_on_after_an_error")
def hangs_up_after_an_error(call, reply):
    reply.hangs_up = True


@reply_fault(JSON, "compressed_reply_is_readable")
def compresses_without_saying_so(call, reply):
    if "gzip" in call.headers.get("accept-encoding", ""):
        reply.headers.pop("content-encoding", None)
        reply.replace_payload(gzip.compress(reply.payload))


@fault(JSON, "compressed_request_is_read_or_refused")
def deflate_crashes(call):
    deflated = call.headers.get("content-encoding") == "deflate"
    return call.refuse(500, "UnicodeDecodeError") if deflated else None


@fault("GET .*/infer", "wrong_method_is_refused")
def get_reaches_the_inference_handler(call):
    return call.refuse(500, "there is no body to parse")


@error_fault("GET /v2/[^/]+", "unknown_route_is_refused")
def unknown_routes_get_the_home_page(call, reply):
    return RestReply(200, {"content-type": "text/html"}, b"<h1>Welcome</h1>")
