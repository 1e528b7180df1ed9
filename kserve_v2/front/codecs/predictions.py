"""`/predictions`: everyday bodies in, and plain JSON out. It is also TorchServe's route."""

from collections.abc import Mapping
from functools import partial

from kserve_v2.front.codecs import function_calls
from kserve_v2.front.codecs.codec import JSON, Encode, Encoded
from kserve_v2.front.codecs.json_writer import nested, write_json
from kserve_v2.front.codecs.uploaded_inputs import Found, from_body
from kserve_v2.protocol.messages import InferRequest, InferResponse
from kserve_v2.protocol.target import Target

_MOST_LISTED = 200  # Proxies refuse long headers.


def decode_prediction(
    body: bytes, headers: Mapping[bytes, bytes], target: Target
) -> tuple[InferRequest, Encode]:
    if target.signature.is_function:
        request, skipped = function_calls.from_any_body(body, headers, target)
        encode = function_calls.result_or(
            partial(_encode, target.dialect.non_finite), target, b"%b"
        )
        return request, with_skipped_lines(encode, skipped)
    request, skipped = read_body(body, headers, target)
    return request, with_skipped_lines(partial(_encode, target.dialect.non_finite), skipped)


def read_body(
    body: bytes, headers: Mapping[bytes, bytes], target: Target
) -> tuple[InferRequest, list[int]]:
    """The request, and the lines of a CSV file that were passed over."""
    kind, found = headers.get(b"content-type", b"").decode("latin-1"), Found()
    inputs = from_body(body, kind, target.signature, found)
    was_text = "json" in kind or "csv" in kind
    is_table = was_text and len(inputs) > 1 and all(each.ndim == 1 for each in inputs.values())
    if is_table and (table_type := target.dialect.columns_content_type):
        found.parameters.setdefault("content_type", table_type)
    request = target.request(inputs, found.parameters)
    request.bytes_were_text = was_text
    return request, found.skipped_lines


def with_skipped_lines(encode: Encode, skipped: list[int]) -> Encode:
    def encode_with_lines(response: InferResponse) -> Encoded:
        status, lines, body = encode(response)
        listed = ", ".join(map(str, skipped[:_MOST_LISTED])) + ", ..." * (
            len(skipped) > _MOST_LISTED
        )
        return status, lines + b"x-skipped-lines: %b\r\n" % listed.encode(), body

    return encode_with_lines if skipped else encode


def _encode(spelling: str, response: InferResponse) -> Encoded:
    outputs = {name: nested(name, array) for name, array in (response.outputs or {}).items()}
    return 200, JSON, write_json(outputs, spelling)
