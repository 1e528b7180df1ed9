"""The content type `datetime`."""

from datetime import datetime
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
from kserve_v2_adapters.servers.mlserver.interface.codecs.string import decode_str
from kserve_v2_adapters.servers.mlserver.interface.types import RequestInput, ResponseOutput


def _encode(moment: datetime | str) -> str:
    return moment if isinstance(moment, str) else moment.isoformat()


def _decode(element: bytes | str) -> datetime:
    return datetime.fromisoformat(decode_str(element))


@register_input_codec
class DatetimeCodec(TextCodec):
    ContentType = "datetime"
    TypeHint = list[str | datetime]

    @classmethod
    def can_encode(cls, payload: Any) -> bool:
        return is_list_of(payload, datetime)

    @classmethod
    def encode_output(
        cls, name: str, payload: Any, use_bytes: bool = True, **kwargs: Any
    ) -> ResponseOutput:
        return text_column(name, map(_encode, payload), cls.ContentType, use_bytes)

    @classmethod
    def decode_input(cls, request_input: RequestInput) -> list[datetime]:
        return decode_each(request_input, _decode, "an ISO 8601 time, such as 2024-05-01T12:00:00")
