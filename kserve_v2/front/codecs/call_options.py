"""What the query and `Accept` ask of `/predictions`, v1 and `generate`, around their codecs."""

import string
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any
from urllib.parse import parse_qsl, quote

from kserve_v2.front.codecs.codec import JSON, QUERY, Body, Decode, Encode, Encoded
from kserve_v2.front.codecs.image_bodies import refuse_image
from kserve_v2.front.codecs.json_writer import nested, write_json
from kserve_v2.front.codecs.reply_table import CSV, write_csv
from kserve_v2.protocol.checks import unknown_output
from kserve_v2.protocol.errors import InvalidRequest, Unsupported, listed, quoted
from kserve_v2.protocol.forms import media_type
from kserve_v2.protocol.messages import Form, InferRequest, InferResponse, Tensors, TensorTypes
from kserve_v2.protocol.parameters import typed
from kserve_v2.protocol.specs import Signature
from kserve_v2.protocol.target import Target

CONTRIBUTIONS = "contributions"


def with_options(decode: Decode, as_events: bool = False, explains: bool = False) -> Decode:
    """A route that `explains` adds the output `contributions` to its reply, as `explanations`."""

    def decode_with_options(
        body: bytes, headers: Mapping[bytes, bytes], target: Target
    ) -> tuple[InferRequest, Encode]:
        if explains and CONTRIBUTIONS not in target.signature.outputs_by_name:
            raise Unsupported(
                f'this model does not explain, as it has no output "{CONTRIBUTIONS}"; '
                "add one, or give the InferenceService an explainer"
            )
        try:
            request, encode = decode(body, headers, target)
        except InvalidRequest:
            refuse_image(body, target.signature)
            raise
        as_csv = b"accept" in headers and not as_events and prefers_csv(headers[b"accept"])
        if as_csv or explains or QUERY in headers:
            form, named = _with_query(request.form, headers.get(QUERY, b""), target.signature)
            if explains:
                outputs = *(named or target.signature.default_outputs), CONTRIBUTIONS
                named = tuple(dict.fromkeys(outputs))
            request.form = target.shared(replace(form, outputs=named or form.outputs))
            if as_csv:
                encode = partial(_encode_csv, encode, target.signature, form.inputs)
            elif named:
                encode = partial(_encode_with_columns, encode, target, explains)
            if named and not target.signature.check_outputs:
                encode = partial(_encode_only, encode, named, target.signature.streaming)
        return request, partial(_encode_with_version, encode)

    return decode_with_options


def _with_query(form: Form, query: bytes, signature: Signature) -> tuple[Form, tuple[str, ...]]:
    """The form with the query's parameters, and the outputs that the query names."""
    parameters, names = dict(form.parameters), []
    # Bytes that are not UTF-8 are a fault only under a key that is read here.
    for key, text in parse_qsl(
        query.decode(errors="surrogateescape"), True, errors="surrogateescape"
    ):
        schema = signature.parameters.get(key)
        if (schema or key == "outputs") and text.encode(errors="replace").decode() != text:
            raise InvalidRequest(f"{quoted(key)} in the query is not UTF-8; encode it so")
        if schema:
            value = typed(key, schema["type"], text)
            if key in parameters and typed(key, schema["type"], parameters[key]) != value:
                raise InvalidRequest(
                    f"parameter {quoted(key)} is both {quoted(parameters[key])} and "
                    f"{quoted(value)}; send it once"
                )
            parameters[key] = value
        elif key == "outputs":
            names += _output_names(text, signature)
    if names and form.outputs and set(names) != set(form.outputs):
        raise InvalidRequest("the query and the body name different outputs; name them once")
    return replace(form, parameters=parameters), tuple(dict.fromkeys(names))


def _output_names(text: str, signature: Signature) -> list[str]:
    if text in signature.outputs_by_name:  # Its name may hold a comma.
        return [text]
    if names := [name for each in text.split(",") if (name := each.strip())]:
        return names
    known = f"; the model has {listed(signature.outputs_by_name)}" if signature.outputs else ""
    raise InvalidRequest(f'"outputs" in the query is empty; write ?outputs=a,b{known}')


@lru_cache(64)
def prefers_csv(accept: bytes) -> bool:
    offered = "text/csv", "application/json", "application/*", "*/*"
    return b"csv" in accept.lower() and preferred_type(accept, offered) == "text/csv"


@lru_cache(64)
def preferred_type(accept: bytes, offered: tuple[str, ...]) -> str:
    """Of equal weights, a named type beats a wildcard, and then the first wins."""
    best, choice = (0.0, True), ""
    for each in accept.decode("latin-1").split(","):
        kind, parameters = media_type(each)
        try:
            rank = float(parameters.get("q", 1)), "*" not in kind
        except ValueError:
            raise InvalidRequest(f"Accept: q must be a number, in {quoted(each)}") from None
        if kind in offered and rank > best:
            best, choice = rank, kind
    return choice


def _encode_with_version(encode: Encode, response: InferResponse) -> Encoded:
    status, lines, body = encode(response)
    if "x-model-version" not in response.headers:  # A model's own comes later.
        lines += _version_line(response.model_version)
    return status, lines, body


@lru_cache(1024)
def _version_line(version: str) -> bytes:
    text = quote(version, string.punctuation, errors="backslashreplace")
    return b"x-model-version: %b\r\n" % text.encode() if version else b""


def _encode_only(
    encode: Encode, names: tuple[str, ...], streams: bool, response: InferResponse
) -> Encoded:
    """A model whose outputs are not checked may have given others than it was asked for."""
    given = response.outputs or {}
    for name in () if streams else names:
        if name not in given:
            raise unknown_output(name, list(given))
    return encode(replace(response, outputs={name: given[name] for name in names if name in given}))


def _encode_csv(
    encode: Encode, signature: Signature, sent: TensorTypes, response: InferResponse
) -> Encoded:
    status, lines, _ = encode(replace(response, outputs={}))  # for the route's own headers
    return status, lines.replace(JSON, CSV), write_csv(response.outputs or {}, sent, signature)


def _encode_with_columns(
    encode: Encode, target: Target, explains: bool, response: InferResponse
) -> Encoded:
    outputs: Tensors = dict(response.outputs or {})
    more: dict[str, Any] = {}
    for name, array in outputs.items():
        columns, key = target.signature.columns_of(name, array.shape), f"{name}_columns"
        if columns and key not in outputs:
            more[key] = columns
    if explains:
        more["explanations"] = nested(CONTRIBUTIONS, outputs.pop(CONTRIBUTIONS))
    status, lines, body = encode(replace(response, outputs=outputs))
    if not more:
        return status, lines, body
    rest = write_json(more, target.dialect.non_finite)
    pieces = _joined(body, rest)
    return status, lines, b"".join(pieces) if type(body) is type(rest) is bytes else pieces


def _joined(first: Body, second: Body) -> Iterator[bytes]:
    """One JSON object with the keys of two, neither of which is empty."""
    last = b""
    for piece in [first] if isinstance(first, bytes) else first:
        yield last
        last = bytes(piece)
    pieces = map(bytes, [second] if isinstance(second, bytes) else second)
    yield last[:-1] + b"," + next(pieces)[1:]
    yield from pieces
