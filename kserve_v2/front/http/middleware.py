"""What wraps every route of the app."""

import re

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kserve_v2.engine.access import Need
from kserve_v2.engine.service import Service
from kserve_v2.front.console.routes import OPEN_PATHS
from kserve_v2.front.http.exchange import error_reply
from kserve_v2.front.http.routing import reply_from, route_path
from kserve_v2.observability.route_metrics import Traffic
from kserve_v2.protocol.errors import ServingError, Unavailable

_MODEL = "models/[^/]+(/versions/[^/]+)?"
_PROBE = re.compile(f"/|/ping|/v2/health/(live|ready)|/v2/{_MODEL}/ready|/v1/{_MODEL}")
_CONTROL = re.compile(r"/v2/repository/models/")


class Gate:
    """Turns callers away before any of their body is read."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service
        self._open = OPEN_PATHS if service.options.ui else ()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        only_reads = scope["method"] in ("GET", "HEAD")
        try:
            if access := self._service.access:
                path, need = route_path(scope), Need.API_KEY
                if _CONTROL.match(path):
                    need = Need.CONTROL_KEY
                elif only_reads and (_PROBE.fullmatch(path) or path in self._open):
                    need = Need.NOTHING
                access.check(scope["headers"], need)
            if self._service.refusing and not only_reads:
                raise Unavailable("the server is stopping; try again")
        except ServingError as error:
            await reply_from(*error_reply(error, scope["headers"]))(scope, receive, send)
        else:
            await self._app(scope, receive, send)


class CountTraffic:
    def __init__(self, app: ASGIApp, traffic: Traffic) -> None:
        self._app = app
        self._traffic = traffic

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = self._traffic.http_began(scope["method"]), 500

        async def watch(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, watch)
        finally:
            route = getattr(scope.get("route"), "path", None)
            self._traffic.http_ended(began, scope["method"], route, status)
