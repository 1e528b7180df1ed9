"""What the connections of one port share: its routes, its app, and who may call them."""

import asyncio
import logging
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import httptools
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import compile_path
from starlette.types import Message, Scope

from kserve_v2.engine.access import KeyNeeded
from kserve_v2.engine.service import Service
from kserve_v2.engine.uploads import FREE_BYTES
from kserve_v2.front.http.endpoint_routes import predict_route
from kserve_v2.front.http.inference_routes import InferenceRoute
from kserve_v2.front.http.replies import lines_of
from kserve_v2.protocol.endpoint import Endpoint
from kserve_v2.protocol.errors import Unavailable
from kserve_v2.protocol.messages import RawHeaders

log = logging.getLogger("kserve_v2")

_MODEL = "models/[^/]+(/versions/[^/]+)?"
_PROBE = re.compile(
    f"/|/ping|/(live|health|ready)z|/v2/health/(live|ready)|/v2/{_MODEL}/ready|/v1/{_MODEL}"
)
_MOST_KEPT_PATHS, _LONGEST_KEPT_PATH = 4096, 1024


@dataclass(frozen=True, slots=True)
class Place:
    """Where a method and a path lead. With no route, they lead to the app."""

    raw_path: bytes
    path: str  # decoded, and without the root path
    route: InferenceRoute | None = None
    template: str | None = None
    name: str = ""
    version: str = ""


class Site:
    def __init__(
        self,
        service: Service,
        app: Starlette,
        routes: Sequence[InferenceRoute] = (),
        open_paths: Collection[str] = (),
        endpoint: Endpoint | None = None,
    ) -> None:
        """A GET of one of `open_paths` needs no key. With no routes, it is the metrics port."""
        self._endpoint = endpoint
        if endpoint:
            routes, open_paths = (
                (*routes, predict_route(endpoint)),
                {*open_paths, endpoint.health_path},
            )
            self._endpoint_route = routes[-1]
        options = service.options
        self.service, self.app = service, app
        self.root_path = options.root_path.rstrip("/") if routes else ""
        self.free_bytes = min(FREE_BYTES, service.max_request_bytes)
        self.route_metrics = service.route_metrics if routes else None
        self._access = service.access if routes else None
        self._open_paths = open_paths
        self._cors = None
        if routes and options.cors is not None:
            self._cors = CORSMiddleware(app, **options.cors)
        # Whether there is more to do before a request's body is read than to find its place.
        self.has_conditions = bool(self._access or self._cors or self.route_metrics)
        self._patterns = [
            (compile_path(path)[0], path, route) for route in routes for path in route.paths
        ]
        self.places: dict[tuple[bytes, bytes], Place] = {}  # by method and path, as they came
        self.tasks: set[asyncio.Task[None]] = set()

    def find_place(self, method: bytes, url: bytes) -> Place:
        raw_path = httptools.parse_url(url).path or b"/"
        path, root = unquote(raw_path.decode("ascii")), self.root_path
        place = Place(raw_path, path[len(root) :] if path.startswith(root + "/") else path)
        if (endpoint := self._endpoint) and (method, path) == (b"POST", endpoint.predict_path):
            name = self.service.catalog.default_name(endpoint.model)  # It may change.
            return Place(raw_path, path, self._endpoint_route if name else None, path, name)
        for pattern, template, route in () if b"%2f" in raw_path.lower() else self._patterns:
            if method.decode() in route.methods and (match := pattern.fullmatch(place.path)):
                place = Place(raw_path, place.path, route, template, **match.groupdict())
                break
        if len(self.places) >= _MOST_KEPT_PATHS:
            self.places.clear()
        if len(url) < _LONGEST_KEPT_PATH:
            self.places[method, url] = place
        return place

    def admit(self, method: bytes, path: str, headers: RawHeaders) -> None:
        """Raises a ServingError to turn a caller away."""
        only_reads = method in (b"GET", b"HEAD")
        if self._access:
            need = KeyNeeded.API_KEY
            if path.startswith("/v2/repository/models/"):
                need = KeyNeeded.CONTROL_KEY
            elif only_reads and (_PROBE.fullmatch(path) or path in self._open_paths):
                need = KeyNeeded.NOTHING
            self._access.check(headers, need)
        if self.service.refusing and not only_reads:
            raise Unavailable("the server is stopping; try again")

    def preflight(self, method: bytes, headers: RawHeaders) -> tuple[int, bytes, bytes] | None:
        """The whole reply, if this is a browser's question about CORS."""
        if self._cors and method == b"OPTIONS":
            asked = Headers(raw=list(headers))
            if "origin" in asked and "access-control-request-method" in asked:
                reply = self._cors.preflight_response(asked)
                return reply.status_code, lines_of(reply.raw_headers), bytes(reply.body)
        return None

    def cors_lines(self, headers: RawHeaders) -> bytes:
        start: Message = {"type": "http.response.start", "headers": []}
        if self._cors and "origin" in (asked := Headers(raw=list(headers))):
            with suppress(StopIteration):  # It fills in the headers, and never has to wait.
                self._cors.send(start, _ignore, asked).send(None)
        return lines_of(start["headers"])

    async def ask_app(self, scope: Scope, body: bytes) -> tuple[int, bytes, bytes]:
        """For the routes that call no model. Their bodies are small, so they go whole."""
        sent: list[Message] = []

        async def receive() -> Message:
            return {"type": "http.request", "body": body}

        async def send(message: Message) -> None:
            sent.append(message)

        try:
            await self.app(scope, receive, send)
        except Exception:  # The app has answered it with a 500.
            log.exception("internal error")
        start, *pieces = sent
        return start["status"], lines_of(start["headers"]), b"".join(p["body"] for p in pieces)


async def _ignore(message: Any) -> None:
    pass
