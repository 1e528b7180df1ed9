"""What the routes share: replies, bodies, and the document that describes them."""

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

import orjson
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from starlette.types import Scope

from kserve_v2.engine.service import Service
from kserve_v2.engine.uploads import FREE_BYTES
from kserve_v2.front.codecs.json_text import parse_optional_object
from kserve_v2.front.http import schemas
from kserve_v2.front.http.decode_pool import decode_in_pool
from kserve_v2.protocol.errors import NotFound, quoted

Handler: TypeAlias = Callable[[Request], Awaitable[Response]]
H = TypeVar("H", bound=Handler)

MODEL = "/v2/models/{name}"
_REFERENCE = "#/components/schemas/{model}"


class Routes:
    """Handlers take the bare request: they need nothing from FastAPI but routing and OpenAPI."""

    def __init__(self, app: FastAPI) -> None:
        self._app = app
        self._bodies: list[type[BaseModel]] = []
        self._ids: Counter[str] = Counter()

    def add(
        self,
        method: str,
        path: str,
        reply: Any = None,
        body: type[BaseModel] | None = None,
        versioned: bool = True,
        **options: Any,
    ) -> Callable[[H], H]:
        """A path under MODEL is also added with `/versions/{version}`, if `versioned`."""
        paths = [path]
        if versioned and path.startswith(MODEL):
            paths.append(path.replace(MODEL, MODEL + "/versions/{version}"))
        name = options.pop("name", None)
        failure = {"model": schemas.Error, "description": "What went wrong"}
        options["responses"] = {"4XX": failure, "5XX": failure, **options.get("responses", {})}

        def register(handler: H) -> H:
            for each in paths:
                self._app.add_api_route(
                    each,
                    handler,
                    methods=[method],
                    name=name,
                    response_model=reply,
                    operation_id=self._new_id(
                        (name or handler.__name__)
                        + ("_version" if "{version}" in each and each.startswith(MODEL) else "")
                    ),
                    openapi_extra=self._describe(each, body),
                    **options,
                )
            return handler

        return register

    def document(self) -> dict[str, Any]:
        document = FastAPI.openapi(self._app)
        _, found = models_json_schema(
            [(body, "validation") for body in self._bodies], ref_template=_REFERENCE
        )
        document["components"]["schemas"] |= found["$defs"]
        return document

    def _new_id(self, name: str) -> str:
        self._ids[name] += 1
        return name if self._ids[name] == 1 else f"{name}_{self._ids[name]}"

    def _describe(self, path: str, body: type[BaseModel] | None) -> dict[str, Any]:
        described: dict[str, Any] = {
            "parameters": [
                {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
                for name in ("name", "version")
                if f"{{{name}}}" in path
            ]
        }
        if body:
            self._bodies.append(body)
            schema = {"$ref": _REFERENCE.format(model=body.__name__)}
            described["requestBody"] = {
                "required": any(field.is_required() for field in body.model_fields.values()),
                "content": {"application/json": {"schema": schema}},
            }
        return described


def model_of(request: Request) -> tuple[str, str]:
    if b"%2f" in request.scope["raw_path"].lower():  # The router took it for a real slash.
        raise NotFound(f"{quoted(request.scope['path'])}: a model's name cannot hold a slash")
    return request.path_params["name"], request.path_params.get("version", "")


def json_reply(content: Any, status: int = 200) -> Response:
    return Response(orjson.dumps(content), status, media_type="application/json")


def readiness(ready: bool, what: str, **fields: str) -> Response:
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
