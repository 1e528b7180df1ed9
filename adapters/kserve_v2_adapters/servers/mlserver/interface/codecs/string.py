"""The content type `str`."""

from typing import Any

from kserve_v2_adapters.servers.mlserver.interface.codecs.base import (
    register_input_codec,
    register_request_codec,
)
from kserve_v2_adapters.servers.mlserver.interface.codecs.elements import TextCodec
from kserve_v2_adapters.servers.mlserver.interface.codecs.lists import is_list_of
from kserve_v2_adapters.servers.mlserver.interface.codecs.utils import SingleInputRequestCodec


def encode_str(elem: str) -> bytes:
    return elem.encode()


def decode_str(encoded: Any, str_codec: str = "utf-8") -> Any:
    if isinstance(encoded, bytes):
        return encoded.decode(str_codec)
    return encoded if encoded is None or isinstance(encoded, str) else ""


def _unchanged(text: str) -> str:
    return text


@register_input_codec
class StringCodec(TextCodec):
    ContentType = "str"
    TypeHint = list[str]
    _encode_element = staticmethod(_unchanged)
    _decode_element = staticmethod(decode_str)
    _expected = "UTF-8 text"

    @classmethod
    def can_encode(cls, payload: Any) -> bool:
        return is_list_of(payload, str)


@register_request_codec
class StringRequestCodec(SingleInputRequestCodec):
    InputCodec = StringCodec
    ContentType = StringCodec.ContentType
    TypeHint = list[str]
