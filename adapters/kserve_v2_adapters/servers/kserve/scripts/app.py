"""What a script has added to `kserve.model_server.app`, KServe's FastAPI object."""

import asyncio
from typing import Any

from kserve_v2 import LoadError, Request
from kserve_v2_adapters.servers.kserve.scripts import replies


def own_routes(app: Any) -> list[tuple[str, str]]:
    paths = app.openapi()["paths"]
    described = [(method.upper(), path) for path, methods in paths.items() for method in methods]
    plain = [(m, each.path) for each in app.routes for m in getattr(each, "methods", None) or ()]
    return [each for each in dict.fromkeys(plain + described) if each[1] != app.openapi_url]


def middleware_warnings(app: Any, is_allowed: bool) -> list[str]:
    """Middleware sees only the script's own routes. It may have guarded the others."""
    names = [getattr(each.cls, "__name__", "middleware") for each in app.user_middleware]
    for name in names:
        if name != "CORSMiddleware" and not is_allowed:
            raise LoadError(
                f"the script's {name} would not see calls to its models; do its work in "
                "preprocess, or set ignore_middleware = true under [options] in model.toml"
            )
    return [f"the script's {name} does not see calls to its models" for name in names]


async def call_app(app: Any, request: Request) -> None:
    assert request.http is not None
    scope = {"type": "http", "method": request.http[0], "path": request.http[1]}
    headers = [(name.encode(), value.encode()) for name, value in request.headers.items()]
    unread, sent = [request.inputs["body"][0]], []

    async def receive() -> dict[str, Any]:
        if not unread:
            await asyncio.Future()  # If the caller leaves, this task is cancelled.
        return {"type": "http.request", "body": unread.pop()}

    async def send(message: Any) -> None:
        sent.append(message)

    await app(scope | {"headers": headers, "query_string": request.query_string}, receive, send)
    start, *pieces = sent
    given = {name.decode(): value.decode("latin-1") for name, value in start["headers"]}
    body = b"".join(each.get("body", b"") for each in pieces)
    replies.send(request, body, given, start["status"])
