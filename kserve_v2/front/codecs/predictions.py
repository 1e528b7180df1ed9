"""`/predictions`: everyday bodies in, and plain JSON out. It is also TorchServe's route."""

from collections.abc import Mapping
from functools import partial

from kserve_v2.front.codecs.codec import JSON, Encode, Encoded
from kserve_v2.front.codecs.json_writer import nested, write_json
from kserve_v2.front.codecs.uploaded_inputs import from_body
from kserve_v2.protocol.messages import InferRequest, InferResponse
from kserve_v2.protocol.target import Target


def decode_prediction(
    body: bytes, headers: Mapping[bytes, bytes], target: Target
) -> tuple[InferRequest, Encode]:
    kind, dialect = headers.get(b"content-type", b"").decode("latin-1"), target.dialect
    inputs = from_body(body, kind, target.signature)
    was_text = "json" in kind or "csv" in kind
    is_table = was_text and len(inputs) > 1 and all(each.ndim == 1 for each in inputs.values())
    table_type = dialect.columns_content_type if is_table else ""
    request = target.request(inputs, {"content_type": table_type} if table_type else None)
    request.bytes_were_text = was_text
    return request, partial(_encode, dialect.non_finite)


def _encode(spelling: str, response: InferResponse) -> Encoded:
    outputs = {name: nested(name, array) for name, array in (response.outputs or {}).items()}
    return 200, JSON, write_json(outputs, spelling)
