"""A custom handler's reply."""

from typing import Any

from pydantic import BaseModel
from starlette.responses import JSONResponse

from kserve_v2_adapters.servers.mlserver.interface.codecs.json import encode_to_json_bytes


class Response(JSONResponse):
    """JSON that may hold bytes and numpy's values."""

    def render(self, content: Any) -> bytes:
        return encode_to_json_bytes(content)


class ServerSentEvent:
    def __init__(self, data: BaseModel, *args: Any, **kwargs: Any) -> None:
        self.data = data

    def encode(self) -> bytes:
        return b"data: %b\n\n" % encode_to_json_bytes(self.data.model_dump())
