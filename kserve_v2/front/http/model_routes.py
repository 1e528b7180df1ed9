"""Plain HTTP calls to the routes that models declare. The server's own routes come first."""

from functools import lru_cache
from re import Pattern

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.routing import compile_path
from starlette.types import Receive, Scope, Send

from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.engine.service import Service
from kserve_v2.front.http.routing import route_path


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
        await hand_to(model, scope)(scope, receive, send)


def hand_to(model: ServedModel, scope: Scope) -> Response:
    """The connection finds the model in the scope, and calls it in place of sending this."""
    scope["model"] = model
    return Response()


@lru_cache(1024)
def _pattern(template: str) -> Pattern[str]:
    return compile_path(template)[0]
