"""What the routes that call no model share: how they are added, their bodies and their replies."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import orjson
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Scope

from kserve_v2.engine.service import Service
from kserve_v2.engine.uploads import FREE_BYTES
from kserve_v2.front.codecs.json_text import parse_optional_object
from kserve_v2.front.http.decode_pool import decode_in_pool
from kserve_v2.protocol.errors import NotFound, quoted

Handler: TypeAlias = Callable[[Request], Awaitable[Response]]
H = TypeVar("H", bound=Handler)

MODEL = "/v2/models/{name}"


class Operation(NamedTuple):
    """A route, as OpenAPI describes it."""

    method: str
    path: str
    name: str
    description: str
    reply: str  # a class of `schemas`, "list[Class]" or "events"
    body: str


class Routes:
    def __init__(self, app: Starlette) -> None:
        self.operations: list[Operation] = []
        self._app = app

    def add(
        self,
        method: str,
        path: str,
        reply: str = "",
        body: str = "",
        *,
        versioned: bool = True,
        name: str = "",
        description: str = "",
    ) -> Callable[[H], H]:
        """A path under MODEL is also added with `/versions/{version}`, if `versioned`.

        OpenAPI leaves out a route with no `reply`.
        """
        paths = [path]
        if versioned and path.startswith(MODEL):
            paths.append(path.replace(MODEL, MODEL + "/versions/{version}"))

        def register(handler: H) -> H:
            for each in paths:
                self._app.add_route(each, handler, [method])
                if reply:
                    facts = name or handler.__name__, description or handler.__doc__ or ""
                    self.operations.append(Operation(method, each, *facts, reply, body))
            return handler

        return register


def model_of(request: Request) -> tuple[str, str]:
    if b"%2f" in request.scope["raw_path"].lower():  # The router took it for a real slash.
        raise NotFound(f"{quoted(request.scope['path'])}: a model's name cannot hold a slash")
    return request.path_params["name"], request.path_params.get("version", "")


def json_reply(content: Any, status: int = 200) -> Response:
    return Response(orjson.dumps(content), status, media_type="application/json")


def readiness(ready: bool, what: str, **fields: Any) -> Response:
    if ready:
        return json_reply({**fields, "ready": True})
    return json_reply({**fields, "ready": False, "error": f"{what} is not ready"}, 503)


def route_path(scope: Scope) -> str:
    """The path that the router goes by."""
    path, root = str(scope["path"]), scope.get("root_path", "")
    return path[len(root) :] if path.startswith(root + "/") else path


async def read_object(request: Request, service: Service) -> dict[str, Any]:
    """The JSON body. An empty one is an empty object."""
    body, coding = await request.body(), request.headers.get("content-encoding", "")
    if not coding and len(body) <= FREE_BYTES:
        return parse_optional_object(body)
    limit = service.max_request_bytes
    return await decode_in_pool(parse_optional_object, body, coding.encode("latin-1"), limit)
