"""Runs a runtime's custom handlers as FastAPI routes, so that their signatures work."""

import asyncio
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

from fastapi import FastAPI

from kserve_v2 import Request
from kserve_v2_adapters.servers.mlserver.interface.handlers.custom import CustomHandler
from kserve_v2_adapters.servers.mlserver.interface.rest.responses import Response

# These describe how a body travelled, which is the front process's business.
_FRAMING = ("content-length", "content-encoding", "transfer-encoding")


class CustomRoutes:
    def __init__(self, handlers: Sequence[tuple[CustomHandler, Callable[..., Any]]]) -> None:
        self._app = FastAPI(
            openapi_url=None, default_response_class=Response, strict_content_type=False
        )
        for handler, method in handlers:
            self._app.add_api_route(handler.rest_path, method, methods=[handler.rest_method])

    async def answer(self, request: Request) -> None:
        """Raises what the handler raises, unless FastAPI has a reply for it."""
        body = request.inputs["body"][0]
        incoming: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": body})
        start: dict[str, Any] = {}
        parts: list[bytes] = []

        async def send(message: MutableMapping[str, Any]) -> None:
            if message["type"] == "http.response.start":
                start.update(message)
            else:
                parts.append(message.get("body", b""))

        await self._app(_scope(request, len(body)), incoming.get, send)
        headers = {name.decode(): value.decode("latin-1") for name, value in start["headers"]}
        headers.pop("content-length", None)
        request.response_parameters = {"status": start["status"]}
        if content_type := headers.pop("content-type", ""):
            request.response_parameters["content_type"] = content_type
        request.response_headers = headers
        request.send({"body": [b"".join(parts)]})


def _scope(request: Request, length: int) -> dict[str, Any]:
    assert request.http is not None
    method, path = request.http
    headers = {name: value for name, value in request.headers.items() if name not in _FRAMING}
    headers["content-length"] = str(length)
    return {
        "type": "http",
        "http_version": "1.1",
        "scheme": "http",
        "method": method,
        "path": path,
        "query_string": request.query_string,
        "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
    }
