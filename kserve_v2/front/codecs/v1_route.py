"""Chooses how a call to `:predict` is read, by the model's dialect."""

from collections.abc import Mapping

from kserve_v2.front.codecs.cloud_events import decode_event
from kserve_v2.front.codecs.codec import Encode
from kserve_v2.front.codecs.unread import pass_unread
from kserve_v2.front.codecs.v1 import decode_v1
from kserve_v2.protocol.messages import InferRequest
from kserve_v2.protocol.target import Target


def decode_predict(
    body: bytes, headers: Mapping[bytes, bytes], target: Target
) -> tuple[InferRequest, Encode]:
    decode = _pass_v1 if target.dialect.unread_v1 else decode_v1
    if target.dialect.event_type:
        return decode_event(decode, body, headers, target)
    return decode(body, headers, target)


def _pass_v1(
    body: bytes, headers: Mapping[bytes, bytes], target: Target
) -> tuple[InferRequest, Encode]:
    request, encode = pass_unread(body, headers, target)
    request.http = "POST", "/v1/models/{name}:predict"
    return request, encode
