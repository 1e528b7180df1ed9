"""The content type `datetime`."""

from datetime import datetime
from typing import Any

from kserve_v2_adapters.servers.mlserver.interface.codecs.base import register_input_codec
from kserve_v2_adapters.servers.mlserver.interface.codecs.elements import TextCodec
from kserve_v2_adapters.servers.mlserver.interface.codecs.lists import is_list_of
from kserve_v2_adapters.servers.mlserver.interface.codecs.string import decode_str


def _encode(moment: datetime | str) -> str:
    return moment if isinstance(moment, str) else moment.isoformat()


def _decode(element: bytes | str) -> datetime:
    return datetime.fromisoformat(decode_str(element))


@register_input_codec
class DatetimeCodec(TextCodec):
    ContentType = "datetime"
    TypeHint = list[str | datetime]
    _encode_element = staticmethod(_encode)
    _decode_element = staticmethod(_decode)
    _expected = "an ISO 8601 time, such as 2024-05-01T12:00:00"

    @classmethod
    def can_encode(cls, payload: Any) -> bool:
        return is_list_of(payload, datetime)
