"""The content type `base64`."""

import binascii
from base64 import b64decode, b64encode
from typing import Any

from kserve_v2_adapters.servers.mlserver.interface.codecs.base import register_input_codec
from kserve_v2_adapters.servers.mlserver.interface.codecs.elements import TextCodec
from kserve_v2_adapters.servers.mlserver.interface.codecs.lists import is_list_of
from kserve_v2_adapters.servers.mlserver.interface.codecs.string import encode_str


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
    _encode_element = staticmethod(_encode)
    _decode_element = staticmethod(_decode)
    _expected = "base64 text"

    @classmethod
    def can_encode(cls, payload: Any) -> bool:
        return is_list_of(payload, bytes)
