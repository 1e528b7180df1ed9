"""Plain HTTP calls to the routes that models declare. The server's own routes come first."""

from functools import lru_cache
from re import Pattern

from fastapi import Request
from starlette.exceptions import HTTPException
from starlette.routing import compile_path
from starlette.types import Receive, Scope, Send

from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.engine.service import Service
from kserve_v2.front.http.conversation import Conversation
from kserve_v2.front.http.routing import read_body, route_path
from kserve_v2.protocol.datatypes import object_array
from kserve_v2.protocol.errors import ServingError
from kserve_v2.protocol.messages import InferRequest, InferResponse


class _HttpCall(Conversation):
    """The body goes in as the input `body`, and the output `body` comes back."""

    body_bytes: bytes

    def read(self, model: ServedModel) -> InferRequest:
        body, self.body_bytes = self.body_bytes, b""
        request = InferRequest("", {}, {"body": object_array([body], (1,))}, (), {}, {}, [])
        request.http, request.wire_size = (
            (self._scope["method"], route_path(self._scope)),
            len(body),
        )
        return request

    def write(self, response: InferResponse) -> bytes:
        status = response.parameters.get("status", 200)
        kind = str(response.parameters.get("content_type", "application/octet-stream"))
        body = (response.outputs or {}).get("body")
        is_valid = type(status) is int and 200 <= status <= 599 and kind.isprintable()
        if not is_valid or body is None or not body.dtype.hasobject:
            raise ServingError('a route answers with the BYTES output "body", and a valid status')
        self.status_code, self.content_type = status, kind.encode()
        return b"".join(body.flat)


class ModelRoutes:
    """The router's last resort."""

    def __init__(self, service: Service) -> None:
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        catalog, path = self._service.catalog, route_path(scope)
        allowed = {
            method: model
            for model in catalog  # Of a model's versions, the highest comes last, and wins.
            for method, template in model.description.http_routes
            if _pattern(template).fullmatch(path)
        }
        if (model := allowed.get(scope["method"])) is None:
            headers = {"allow": ", ".join(allowed)} if allowed else None
            raise HTTPException(405 if allowed else 404, headers=headers)
        call = await pass_unread(self._service, Request(scope, receive), model.name, model.version)
        await call(scope, receive, send)


async def pass_unread(service: Service, request: Request, name: str, version: str) -> Conversation:
    call = _HttpCall(service, request, name, version)
    call.body_bytes = await read_body(request, service, bytes)
    return call


@lru_cache(1024)
def _pattern(template: str) -> Pattern[str]:
    return compile_path(template)[0]
