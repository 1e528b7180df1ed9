"""What wraps every route of the app."""

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kserve_v2.traffic import Traffic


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
