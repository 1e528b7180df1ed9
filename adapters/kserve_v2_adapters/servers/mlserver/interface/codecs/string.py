"""The content type `str`."""

from typing import Any

from kserve_v2_adapters.servers.mlserver.interface.codecs.base import (
    register_input_codec,
    register_request_codec,
)
from kserve_v2_adapters.servers.mlserver.interface.codecs.elements import (
    TextCodec,
    decode_each,
    text_column,
)
from kserve_v2_adapters.servers.mlserver.interface.codecs.lists import is_list_of
from kserve_v2_adapters.servers.mlserver.interface.codecs.utils import SingleInputRequestCodec
from kserve_v2_adapters.servers.mlserver.interface.types import RequestInput, ResponseOutput


def encode_str(elem: str) -> bytes:
    return elem.encode()


def decode_str(encoded: Any, str_codec: str = "utf-8") -> Any:
    if isinstance(encoded, bytes):
        return encoded.decode(str_codec)
    return encoded if encoded is None or isinstance(encoded, str) else ""


@register_input_codec
class StringCodec(TextCodec):
    ContentType = "str"
    TypeHint = list[str]

    @classmethod
    def can_encode(cls, payload: Any) -> bool:
        return is_list_of(payload, str)

    @classmethod
    def encode_output(
        cls, name: str, payload: Any, use_bytes: bool = True, **kwargs: Any
    ) -> ResponseOutput:
        return text_column(name, payload, cls.ContentType, use_bytes)

    @classmethod
    def decode_input(cls, request_input: RequestInput) -> list[str]:
        return decode_each(request_input, decode_str, "UTF-8 text")


@register_request_codec
class StringRequestCodec(SingleInputRequestCodec):
    InputCodec = StringCodec
    ContentType = StringCodec.ContentType
    TypeHint = list[str]
