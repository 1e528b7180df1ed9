"""A model's inputs from a body in any everyday form: files, fields, JSON, CSV or bare bytes."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from kserve_v2.front.codecs.csv_inputs import from_csv
from kserve_v2.front.codecs.csv_table import decode_text
from kserve_v2.front.codecs.json_tables import FRAME_KEYS, from_document, from_frame, read_params
from kserve_v2.front.codecs.json_text import parse_document
from kserve_v2.front.codecs.plain_inputs import fitted, from_columns, is_record
from kserve_v2.front.codecs.table_inputs import nameless_input
from kserve_v2.front.codecs.v2_requests import read_parameters
from kserve_v2.protocol.datatypes import Datatype, object_array
from kserve_v2.protocol.errors import InvalidRequest, listed, quoted
from kserve_v2.protocol.forms import FormField, media_type, read_multipart, read_urlencoded
from kserve_v2.protocol.messages import Parameters, Tensors
from kserve_v2.protocol.specs import Signature, TensorSpec
from kserve_v2.protocol.tensors import bad_input

_CSV = ("text/csv", "application/csv", "text/tab-separated-values", "application/vnd.ms-excel")
_FORM = "application/x-www-form-urlencoded"
# These say nothing of a body: curl sends the last with any file.
VAGUE_TYPES = ("", "text/plain", "application/octet-stream", _FORM)
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,1024}(?:\{\s*[\"}]|\[\s*[\[{\"\d-])")
_TWO_LINES = re.compile(rb"(?:\xff\xfe|\xfe\xff)[^\r\n]*[\r\n]|[^\0\r\n]*[\r\n]")
_SHORT_LINE = re.compile(rb"([^\0\r\n.!?:]{1,40})[\r\n]+[^\r\n]")
_ROWS_KEYS, _BESIDE_ROWS = ({"instances"}, {"inputs"}), {"params", "parameters"}
_FIRST_FIELD = re.compile(rb"[^=&\r\n]{1,256}(?==)")


@dataclass
class Found:
    """What a body held besides its inputs."""

    parameters: Parameters = field(default_factory=dict)
    skipped_lines: list[int] = field(default_factory=list)


def from_body(body: bytes, content_type: str, signature: Signature, found: Found) -> Tensors:
    kind, _ = media_type(content_type)
    only = _only_bytes_input(signature)
    if kind == "multipart/form-data":
        return _from_fields(read_multipart(body, content_type), signature, found)
    if kind == "application/json" or kind.endswith("+json"):
        return _from_json(body, signature, found)
    first = _FIRST_FIELD.match(body) if kind == _FORM else None
    name = read_urlencoded(first[0])[0].name if first else None
    if name in signature.inputs_by_name or (signature.is_function and name in signature.parameters):
        return _from_fields(read_urlencoded(body), signature, found)
    if kind in VAGUE_TYPES and _JSON_START.match(body):
        if only is None:
            return _from_json(body, signature, found)
        document = None
        with suppress(InvalidRequest):  # Unless it names the input, it is that input's text.
            document = parse_document(body)
            row = document[0] if type(document) is list and document else document
            if is_record(row) and only.name in row and not signature.takes_table:
                return _from_json(body, signature, found)
        if signature.takes_table and _is_table(document, kind, only.name):
            return _from_json(body, signature, found)
    if kind in VAGUE_TYPES and kind != "text/plain" and only and _is_documents(body, signature):
        kind = _CSV[0]
    if kind in _CSV or (
        kind in VAGUE_TYPES and only is None and (signature.inputs or signature.takes_table)
    ):
        try:
            return from_csv(decode_text(body, content_type), signature, found.skipped_lines)
        except InvalidRequest:
            # A model that takes files may want this one whole. One that takes text does not.
            if only is None or only.text or not signature.check_inputs:
                raise
    if only is None and signature.inputs:
        raise InvalidRequest(
            f"a body of type {quoted(kind)} fills one BYTES input, but the model takes "
            f"{listed(signature.inputs_by_name)}; send form fields, JSON or CSV"
        )
    return _from_fields([FormField(only.name if only else "body", body)], signature, found)


def _only_bytes_input(signature: Signature) -> TensorSpec | None:
    needed = [spec for spec in signature.inputs if not spec.optional] or signature.inputs
    return needed[0] if len(needed) == 1 and needed[0].datatype is Datatype.BYTES else None


def _is_table(document: Any, kind: str, only: str) -> bool:
    """Whether JSON of no stated type has a table's form, and so is not one text."""
    if type(document) is not dict or only in document:
        return document is not None
    keys = document.keys() - _BESIDE_ROWS
    return kind != "text/plain" and (len(keys) == 1 or "data" in keys)


def _is_documents(body: bytes, signature: Signature) -> bool:
    """Whether a file of no stated type is a table of texts, and not one text."""
    if not signature.takes_table or not (header := _SHORT_LINE.match(body)):
        return False
    if b" " in header[1] and nameless_input(signature):
        raise InvalidRequest(
            "the file may be one document, or a CSV file with a document in each row; "
            "send it with the Content-Type text/plain or text/csv"
        )
    return True


def _from_json(body: bytes, signature: Signature, found: Found) -> Tensors:
    document = parse_document(body)
    if is_record(document) and document.keys().isdisjoint(signature.inputs_by_name):
        is_wrapped = signature.takes_table and document.keys() - _BESIDE_ROWS in _ROWS_KEYS
        if is_wrapped or not document.keys().isdisjoint(FRAME_KEYS):
            found.parameters = read_parameters(document, "the request") | read_params(document)
            if not is_wrapped:
                return from_frame(document, signature)
            document = document.get("instances", document.get("inputs"))
    is_whole = is_record(document) or type(document) is list
    return from_document(document if is_whole else [document], signature, loosely=True)


def _from_fields(form: list[FormField], signature: Signature, found: Found) -> Tensors:
    """A field that is given several times gives several rows."""
    specs = signature.inputs_by_name
    fields: dict[str, list[bytes]] = {}
    for each in form:
        fields.setdefault(each.name, []).append(each.content)
    if len(fields) == 1 and specs and fields.keys().isdisjoint(specs):
        (values,) = fields.values()  # Its name cannot matter: there is one place for it.
        kind, is_file = media_type(form[0].content_type)[0], len(form) == 1 and form[0].is_file
        if is_file and signature.takes_table and (kind in _CSV or _only_bytes_input(signature)):
            return from_body(values[0], form[0].content_type, signature, found)
        if only := _only_bytes_input(signature):
            fields = {only.name: values}
        elif len(values) == 1 and _JSON_START.match(values[0]):
            return _from_json(values[0], signature, found)
        elif len(values) == 1 and _TWO_LINES.match(values[0]):
            return from_csv(
                decode_text(values[0], form[0].content_type), signature, found.skipped_lines
            )
    inputs = {}
    for name, values in fields.items():
        spec = specs.get(name)
        if spec is None or spec.datatype is Datatype.BYTES:
            shape = fitted((len(values),), spec) if spec else (len(values),)
            inputs[name] = object_array(values, shape)
        else:
            rows = [_json_in(name, value) for value in values]
            inputs |= from_columns({name: rows if len(rows) > 1 else rows[0]}, signature, True)
    return inputs


def _json_in(name: str, value: bytes) -> Any:
    try:
        return parse_document(value)
    except InvalidRequest:
        raise bad_input(name, "it takes numbers; send them as JSON, like 1.5 or [1, 2]") from None
