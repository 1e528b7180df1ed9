"""A model's inputs from a body in any everyday form: files, fields, JSON, CSV or bare bytes."""

import re
from contextlib import suppress
from typing import Any

from kserve_v2.front.codecs.csv_inputs import from_csv
from kserve_v2.front.codecs.csv_table import decode_text
from kserve_v2.front.codecs.json_text import parse_document
from kserve_v2.front.codecs.plain_inputs import fitted, from_columns, from_rows, is_record
from kserve_v2.protocol.datatypes import Datatype, object_array
from kserve_v2.protocol.errors import InvalidRequest, listed, quoted
from kserve_v2.protocol.forms import FormField, media_type, read_multipart, read_urlencoded
from kserve_v2.protocol.messages import Tensors
from kserve_v2.protocol.specs import Signature, TensorSpec
from kserve_v2.protocol.tensors import bad_input

_CSV = ("text/csv", "application/csv", "text/tab-separated-values", "application/vnd.ms-excel")
_FORM = "application/x-www-form-urlencoded"
# These say nothing of a body: curl sends the last with any file.
_VAGUE = ("", "text/plain", "application/octet-stream", _FORM)
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,1024}(?:\{\s*[\"}]|\[\s*[\[{\"\d-])")
_TWO_LINES = re.compile(rb"(?:\xff\xfe|\xfe\xff)[^\r\n]*[\r\n]|[^\0\r\n]*[\r\n]")
_FIRST_FIELD = re.compile(rb"[^=&\r\n]{1,256}(?==)")


def from_body(body: bytes, content_type: str, signature: Signature) -> Tensors:
    kind, _ = media_type(content_type)
    only = _only_bytes_input(signature)
    if kind == "multipart/form-data":
        return _from_fields(read_multipart(body, content_type), signature)
    if kind == "application/json" or kind.endswith("+json"):
        return _from_json(body, signature)
    if kind == _FORM and (first := _FIRST_FIELD.match(body)):
        (field,) = read_urlencoded(first[0])
        if field.name in signature.inputs_by_name:
            return _from_fields(read_urlencoded(body), signature)
    if kind in _VAGUE and _JSON_START.match(body):
        if only is None:
            return _from_json(body, signature)
        with suppress(InvalidRequest):  # Unless it names the input, it is that input's text.
            document = parse_document(body)
            row = document[0] if type(document) is list and document else document
            if is_record(row) and only.name in row:
                return _from_json(body, signature)
    if kind in _CSV or (kind in _VAGUE and only is None and signature.inputs):
        try:
            return from_csv(decode_text(body, content_type), signature)
        except InvalidRequest:
            # A model that takes files may want this one whole. One that takes text does not.
            if only is None or only.text or not signature.check_inputs:
                raise
    if only is None and signature.inputs:
        raise InvalidRequest(
            f"a body of type {quoted(kind)} fills one BYTES input, but the model takes "
            f"{listed(signature.inputs_by_name)}; send form fields, JSON or CSV"
        )
    return _from_fields([FormField(only.name if only else "body", body)], signature)


def _only_bytes_input(signature: Signature) -> TensorSpec | None:
    needed = [spec for spec in signature.inputs if not spec.optional] or signature.inputs
    return needed[0] if len(needed) == 1 and needed[0].datatype is Datatype.BYTES else None


def _from_json(body: bytes, signature: Signature) -> Tensors:
    document = parse_document(body)
    if is_record(document):
        return from_columns(document, signature, loosely=True)
    return from_rows(document if type(document) is list else [document], signature, loosely=True)


def _from_fields(form: list[FormField], signature: Signature) -> Tensors:
    """A field that is given several times gives several rows."""
    specs = signature.inputs_by_name
    fields: dict[str, list[bytes]] = {}
    for field in form:
        fields.setdefault(field.name, []).append(field.content)
    if len(fields) == 1 and specs and fields.keys().isdisjoint(specs):
        (values,) = fields.values()  # Its name cannot matter: there is one place for it.
        if only := _only_bytes_input(signature):
            fields = {only.name: values}
        elif len(values) == 1 and _JSON_START.match(values[0]):
            return _from_json(values[0], signature)
        elif len(values) == 1 and _TWO_LINES.match(values[0]):
            return from_csv(decode_text(values[0], form[0].content_type), signature)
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
