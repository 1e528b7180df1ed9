"""JSON and HTTP."""

import gzip
import json
import zlib
from contextlib import closing
from dataclasses import replace

from kserve_v2_conformance.registry import MUST, SHOULD, check, echo_of, practice, spec
from kserve_v2_conformance.tensors import FLOATS
from kserve_v2_conformance.tester import NO_SUCH_NAME, Tester, expect_refusal
from kserve_v2_conformance.verdicts import Skip, expect, require
from kserve_v2_conformance.wires.base import HTTP, JSON, Reply, model_path

_JSON = (JSON,)
_REQUEST = spec("Inference Request JSON Object")
_ERROR = spec("Inference Response JSON Error Object")
_BLAME = practice("a 5xx is retried and pages someone")


def _send(t: Tester, body: bytes, **headers: str | None) -> Reply:
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return t.http.send("POST", t.infer_path, body, named)


def _body(t: Tester) -> bytes:
    return json.dumps(t.document()).encode()


@check(MUST, _REQUEST, _JSON)
def key_order_does_not_matter(t: Tester) -> None:
    """A JSON object's keys may come in any order, with any white space: "data" may be first."""
    t.expect_usual_answer(_send(t, json.dumps(t.document(), sort_keys=True, indent="\t").encode()))


@check(SHOULD, practice('KServe\'s client adds "model_name"'), _JSON)
def unknown_keys_are_ignored(t: Tester) -> None:
    """Keys that the protocol does not define are ignored."""
    t.expect_usual_answer(t.post(t.document() | {"model_name": t.model.name, "note": [1]}))


@check(SHOULD, practice("MLServer's types write unset fields as null"), _JSON)
def null_optional_fields_are_accepted(t: Tester) -> None:
    """null for an optional field is the same as leaving it out."""
    t.expect_usual_answer(t.post({"id": None, "parameters": None, "outputs": None} | t.document()))


@check(SHOULD, practice("typed clients refuse null for a string or an object"), _JSON)
def response_has_no_null_fields(t: Tester) -> None:
    """Optional fields of a response are left out, not set to null."""
    reply = t.infer(id="a")
    for holder in (*reply.entries(), reply.document):
        nulls = [key for key, value in holder.items() if value is None]
        require(not nulls, "no field set to null", nulls)


@check(
    SHOULD,
    practice("JSON writers drop a whole number's decimal point"),
    _JSON,
    echo_of("FP32", "FP64"),
)
def integers_are_accepted_for_floats(t: Tester) -> None:
    """3 is a valid float."""
    request = t.request()
    inputs = [
        replace(each, values=[3] * len(each.values)) if each.datatype in FLOATS else each
        for each in request.inputs
    ]
    t.model.expect_echo(replace(request, inputs=inputs), t.infer(inputs=inputs))


@check(MUST, _ERROR, _JSON)
def malformed_json_has_an_error_object(t: Tester) -> None:
    """A body that is not JSON gets an error status and {"error": "..."}."""
    reply = _send(t, _body(t)[:-1])
    require(
        not reply.ok and reply.error is not None, 'an error status and an "error" string', reply
    )


@check(SHOULD, _BLAME, _JSON)
def malformed_json_is_refused(t: Tester) -> None:
    """A body that is cut short, empty or not an object is the caller's fault."""
    for body in (_body(t)[:-1], b"", b"[1]"):
        expect_refusal(_send(t, body))


@check(SHOULD, _BLAME, _JSON)
def missing_field_is_refused(t: Tester) -> None:
    """A request with no "inputs", or an input without a required field, is the caller's fault."""
    t.baseline()
    expect_refusal(t.post({}))
    for key in ("name", "datatype", "shape", "data"):
        document = t.document()
        del document["inputs"][0][key]
        expect_refusal(t.post(document))


@check(SHOULD, _BLAME, _JSON)
def field_of_the_wrong_type_is_refused(t: Tester) -> None:
    """A shape that is text, or parameters that are a list, are the caller's fault."""
    document = t.document()
    expect_refusal(t.post(document | {"parameters": [1]}))
    document["inputs"][0]["shape"] = "-1"
    expect_refusal(t.post(document))


@check(SHOULD, practice("ragged rows that are flattened land in the wrong columns"), _JSON)
def ragged_nesting_is_refused(t: Tester) -> None:
    """Rows of unequal length are refused, even if the count of values is right."""
    document = t.document()
    entry = document["inputs"][0]
    if len(entry["shape"]) != 2 or len(entry["data"]) < 3:
        raise Skip("its first input is not a matrix of at least three values")
    entry["data"] = [entry["data"][:1], entry["data"][1:]]
    expect_refusal(t.post(document))


@check(SHOULD, practice("KServe's client reads an error only under exactly this type"), _JSON)
def replies_are_labelled_as_json(t: Tester) -> None:
    """Responses and errors have Content-Type: application/json."""
    for reply in (t.baseline(), t.wire.model_metadata(NO_SUCH_NAME)):
        t.wire.last_command = reply.command
        kind = reply.headers.get("content-type", "")
        expect("Content-Type", kind.partition(";")[0] if reply.ok else kind, "application/json")


@check(SHOULD, practice("tritonclient sends none"), _JSON)
def content_type_may_be_absent(t: Tester) -> None:
    """A JSON request needs no Content-Type."""
    t.expect_usual_answer(_send(t, _body(t), Content_Type=None))


@check(SHOULD, practice("many HTTP libraries add it"), _JSON)
def content_type_may_have_a_charset(t: Tester) -> None:
    """Content-Type may be "application/json; charset=utf-8"."""
    t.expect_usual_answer(_send(t, _body(t), Content_Type="application/json; charset=utf-8"))


@check(SHOULD, practice("proxies send bodies in chunks"), _JSON)
def chunked_body_is_accepted(t: Tester) -> None:
    """A request may use chunked transfer encoding."""
    t.expect_usual_answer(_send(t, _body(t), Transfer_Encoding="chunked"))


@check(SHOULD, practice("tritonclient sends its query_params"), _JSON)
def query_string_is_ignored(t: Tester) -> None:
    """An unknown query string does not change the route."""
    t.expect_usual_answer(t.http.post(t.infer_path + "?conformance_note=a", t.document()))


@check(SHOULD, practice("clients pool their connections"), _JSON)
def connection_serves_on_after_an_error(t: Tester) -> None:
    """After an error, the next request on the same connection is answered."""
    body = _body(t)
    with closing(t.http.connect()) as connection:
        t.http.send("POST", model_path(NO_SUCH_NAME) + "/infer", body, connection=connection)
        t.expect_usual_answer(t.http.send("POST", t.infer_path, body, connection=connection))


@check(SHOULD, practice("most HTTP libraries ask for gzip"), _JSON)
def compressed_reply_is_readable(t: Tester) -> None:
    """Asked for gzip, the server sends a reply that is plain, or is what its header says."""
    t.expect_usual_answer(_send(t, _body(t), Accept_Encoding="gzip"))


@check(SHOULD, practice("tritonclient can compress its requests"), _JSON)
def compressed_request_is_read_or_refused(t: Tester) -> None:
    """A gzip or deflate request is answered, or refused with a 4xx or 501."""
    for coding, compress in (("gzip", gzip.compress), ("deflate", zlib.compress)):
        reply = _send(t, compress(_body(t)), Content_Encoding=coding)
        if not reply.blames_caller and reply.status != "HTTP 501":
            t.expect_usual_answer(reply)


@check(SHOULD, _BLAME, (HTTP,))
def wrong_method_is_refused(t: Tester) -> None:
    """GET on the inference route gets a 4xx."""
    expect_refusal(t.http.send("GET", t.infer_path))


@check(SHOULD, _BLAME, (HTTP,), per=None)
def unknown_route_is_refused(t: Tester) -> None:
    """A route that does not exist gets a 4xx."""
    expect_refusal(t.http.send("GET", f"/v2/{NO_SUCH_NAME}"))
