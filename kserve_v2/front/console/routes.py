"""The console's routes. They are no part of the protocol, so OpenAPI leaves them out."""

import re
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from kserve_v2.engine.service import Service
from kserve_v2.front.console.model_view import model_view
from kserve_v2.front.console.server_view import ServerView
from kserve_v2.front.http.routing import Handler, json_reply
from kserve_v2.protocol.errors import InvalidRequest, quoted

_STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_FILES = {
    "/ui" if file.suffix == ".html" else f"/ui/static/{file.name}": file
    for file in _STATIC.iterdir()
    if file.suffix in _MEDIA_TYPES
}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}
# These need no key: they are the same on every server, and a browser cannot send one for them.
OPEN_PATHS = frozenset({*_FILES, "/ui/"})


def add_console(app: Starlette, service: Service) -> None:
    view = ServerView(service)

    async def without_slash(request: Request) -> Response:
        return RedirectResponse("../ui")  # Relative, like the page's links, for proxies' prefixes.

    async def server(request: Request) -> Response:
        chosen, find, kind, start = (
            request.query_params.get(key, "") for key in ("model", "find", "kind", "start")
        )
        if not re.fullmatch(r"[0-9]{0,9}", start):
            raise InvalidRequest(f"start must be a whole number, got {quoted(start)}")
        return json_reply(view.read(chosen, find, kind, int(start) if start else None))

    async def model(request: Request) -> Response:
        name, version = (request.query_params.get(key, "") for key in ("name", "version"))
        return json_reply(model_view(service.catalog.find(name, version), service))

    handlers = {path: _sender(file) for path, file in _FILES.items()}
    handlers |= {"/ui/": without_slash, "/ui/api/server": server, "/ui/api/model": model}
    for path, handler in handlers.items():
        app.add_route(path, handler, methods=["GET", "HEAD"])


def _sender(file: Path) -> Handler:
    content = file.read_bytes()

    async def send(request: Request) -> Response:
        return Response(content, headers=_HEADERS, media_type=_MEDIA_TYPES[file.suffix])

    return send
