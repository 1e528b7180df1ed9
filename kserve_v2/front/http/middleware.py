"""What wraps every route of the app."""

import re
from collections.abc import Collection

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kserve_v2.engine.access import KeyNeeded
from kserve_v2.engine.service import Service
from kserve_v2.front.http.exchange import error_reply
from kserve_v2.front.http.routing import reply_from, route_path
from kserve_v2.observability.route_metrics import RouteMetrics
from kserve_v2.protocol.errors import ServingError, Unavailable

_MODEL = "models/[^/]+(/versions/[^/]+)?"
_PROBE = re.compile(f"/|/ping|/v2/health/(live|ready)|/v2/{_MODEL}/ready|/v1/{_MODEL}")
_CONTROL = re.compile(r"/v2/repository/models/")


class Admission:
    """Turns callers away before any of their body is read."""

    def __init__(self, app: ASGIApp, service: Service, open_paths: Collection[str]) -> None:
        self._app = app
        self._service = service
        self._open = open_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        only_reads = scope["method"] in ("GET", "HEAD")
        try:
            if access := self._service.access:
                path, need = route_path(scope), KeyNeeded.API_KEY
                if _CONTROL.match(path):
                    need = KeyNeeded.CONTROL_KEY
                elif only_reads and (_PROBE.fullmatch(path) or path in self._open):
                    need = KeyNeeded.NOTHING
                access.check(scope["headers"], need)
            if self._service.refusing and not only_reads:
                raise Unavailable("the server is stopping; try again")
        except ServingError as error:
            await reply_from(*error_reply(error, scope["headers"]))(scope, receive, send)
        else:
            await self._app(scope, receive, send)


class CountRoutes:
    def __init__(self, app: ASGIApp, route_metrics: RouteMetrics) -> None:
        self._app = app
        self._route_metrics = route_metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = self._route_metrics.http_began(scope["method"]), 500

        async def watch(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, watch)
        finally:
            route = getattr(scope.get("route"), "path", None)
            self._route_metrics.http_ended(began, scope["method"], route, status)
