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


def _encode(response: InferResponse) -> Encoded:
    status = response.parameters.get("status", 200)
    kind = str(response.parameters.get("content_type", "application/octet-stream"))
    body = (response.outputs or {}).get("body")
    is_valid = type(status) is int and 200 <= status <= 599 and kind.isprintable()
    if not is_valid or body is None or not body.dtype.hasobject:
        raise ServingError('a route answers with the BYTES output "body", and a valid status')
    return status, b"content-type: %b\r\n" % kind.encode(), b"".join(filter(None, body.flat))
