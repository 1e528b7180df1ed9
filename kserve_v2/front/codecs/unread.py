"""For routes that a model serves itself: the input `body` goes in, and the output `body` back."""

from collections.abc import Mapping

from kserve_v2.front.codecs.codec import Encode, Encoded
from kserve_v2.protocol.datatypes import object_array
from kserve_v2.protocol.errors import ServingError
from kserve_v2.protocol.messages import Form, InferRequest, InferResponse, types_of
from kserve_v2.protocol.target import Target


def pass_unread(
    body: bytes, headers: Mapping[bytes, bytes], target: Target
) -> tuple[InferRequest, Encode]:
    inputs = {"body": object_array([body], (1,))}
    # Its form is its own: it is not checked, so no other route's requests may share it.
    return InferRequest(Form(types_of(inputs)), inputs), _encode


def pass_as(
    path: str, body: bytes, headers: Mapping[bytes, bytes], target: Target
) -> tuple[InferRequest, Encode]:
    """For one of the server's own routes, which the model's dialect wants unread."""
    request, encode = pass_unread(body, headers, target)
    request.http = "POST", path
    return request, encode


def body_of(response: InferResponse) -> bytes:
    body = (response.outputs or {}).get("body")
    if body is None or not body.dtype.hasobject:
        raise ServingError('a route answers with the BYTES output "body"')
    return b"".join(filter(None, body.flat))


def _encode(response: InferResponse) -> Encoded:
    status = response.parameters.get("status", 200)
    kind = str(response.parameters.get("content_type", "application/octet-stream"))
    if not (type(status) is int and 200 <= status <= 599 and kind.isprintable()):
        raise ServingError('a route answers with the BYTES output "body", and a valid status')
    lines = b"content-type: %b\r\n" % kind.encode()
    if length := response.parameters.get("json_length"):  # of a v2 body with binary tensors
        lines += b"inference-header-content-length: %d\r\n" % int(length)
    return status, lines, body_of(response)
