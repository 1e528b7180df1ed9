"""Chooses how a call to `:predict` or `:explain` is read, by the model's dialect."""

from collections.abc import Mapping

from kserve_v2.front.codecs.cloud_events import decode_event
from kserve_v2.front.codecs.codec import Decode, Encode
from kserve_v2.front.codecs.unread import pass_as
from kserve_v2.protocol.messages import InferRequest
from kserve_v2.protocol.target import Target


def by_dialect(usual: Decode) -> Decode:
    def decode(
        body: bytes, headers: Mapping[bytes, bytes], target: Target
    ) -> tuple[InferRequest, Encode]:
        chosen = pass_v1 if target.dialect.unread_v1 else usual
        if target.dialect.event_type:
            return decode_event(chosen, body, headers, target)
        return chosen(body, headers, target)

    return decode


def pass_v1(
    body: bytes, headers: Mapping[bytes, bytes], target: Target
) -> tuple[InferRequest, Encode]:
    request, encode = pass_as("/v1/models/{name}:predict", body, headers, target)
    request.streaming = target.signature.streams_on_request
    return request, encode


def explain_by_dialect(usual: Decode) -> Decode:
    def decode(
        body: bytes, headers: Mapping[bytes, bytes], target: Target
    ) -> tuple[InferRequest, Encode]:
        if target.dialect.unread_infer:
            return pass_as("/v1/models/{name}:explain", body, headers, target)
        return usual(body, headers, target)

    return decode
