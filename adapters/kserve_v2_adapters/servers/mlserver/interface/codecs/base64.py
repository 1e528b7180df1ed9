"""The content type `base64`."""

import binascii
from base64 import b64decode, b64encode
from typing import Any

from kserve_v2_adapters.servers.mlserver.interface.codecs.base import (
    register_input_codec,
)
from kserve_v2_adapters.servers.mlserver.interface.codecs.elements import (
    TextCodec,
    decode_each,
    text_column,
)
from kserve_v2_adapters.servers.mlserver.interface.codecs.lists import is_list_of
from kserve_v2_adapters.servers.mlserver.interface.codecs.string import encode_str
from kserve_v2_adapters.servers.mlserver.interface.types import RequestInput, ResponseOutput


def _as_bytes(element: Any) -> Any:
    return encode_str(element) if isinstance(element, str) else element


def _encode(element: bytes | str) -> str:
    return b64encode(_as_bytes(element)).decode()


def _decode(element: bytes | str) -> Any:
    try:
        return b64decode(_as_bytes(element), validate=True)
    except binascii.Error:
        return _as_bytes(element)  # gRPC callers often send the bytes themselves


@register_input_codec
class Base64Codec(TextCodec):
    ContentType = "base64"
    TypeHint = list[bytes]

    @classmethod
    def can_encode(cls, payload: Any) -> bool:
        return is_list_of(payload, bytes)

    @classmethod
    def encode_output(
        cls, name: str, payload: Any, use_bytes: bool = True, **kwargs: Any
    ) -> ResponseOutput:
        return text_column(name, map(_encode, payload), cls.ContentType, use_bytes)

    @classmethod
    def decode_input(cls, request_input: RequestInput) -> list[bytes]:
        return decode_each(request_input, _decode, "base64 text")
