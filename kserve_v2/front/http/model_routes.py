"""Plain HTTP calls to the routes that models declare. The server's own routes come first."""

from collections import defaultdict
from functools import lru_cache
from re import Pattern

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.routing import compile_path
from starlette.types import Receive, Scope, Send

from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.engine.service import Service
from kserve_v2.front.http.inference_routes import INVOCATIONS
from kserve_v2.front.http.routing import route_path
from kserve_v2.protocol.errors import NotFound, listed, quoted


class ModelRoutes:
    """The router's last resort."""

    def __init__(self, service: Service) -> None:
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        catalog = self._service.catalog
        if catalog.on_demand and (only := catalog.default_name("")):
            await self._service.with_model(only, "", lambda _: None)
        allowed, models = self._declared(route_path(scope)), self._models()
        is_alone = len({model.name for model in models}) == 1
        if not allowed and route_path(scope) == "/invocations" and is_alone:
            # As under `mlflow models serve`, the only model needs no name.
            allowed["POST"], scope["inference_route"] = models, INVOCATIONS
        if scope["method"] not in allowed:
            headers = {"allow": ", ".join(allowed)} if allowed else None
            raise HTTPException(405 if allowed else 404, headers=headers)
        await self._hand_to_one(allowed[scope["method"]], scope)(scope, receive, send)

    def hand_over(self, scope: Scope) -> Response | None:
        """For a path that the server has too. None unless a model declares exactly that one."""
        route = scope["method"], route_path(scope)
        models = [each for each in self._models() if route in each.description.http_routes]
        return self._hand_to_one(models, scope) if models else None

    def _models(self) -> list[ServedModel]:
        """These paths name no model, so the answer must not depend on which happen to be loaded."""
        catalog = self._service.catalog
        return [] if catalog.on_demand and not catalog.default_name("") else list(catalog)

    def owner(self, method: str, path: str) -> ServedModel | None:
        """The model that answers this call itself, if there is one."""
        models = self._declared(path).get(method)
        return self._one_of(models, path) if models else None

    def _declared(self, path: str) -> dict[str, list[ServedModel]]:
        """The models that have this path, by method."""
        declared = defaultdict(list)
        for model in self._models():
            for method, template in model.description.http_routes:
                if _pattern(template).fullmatch(path):
                    declared[method].append(model)
        return declared

    def _hand_to_one(self, models: list[ServedModel], scope: Scope) -> Response:
        # The connection calls it, in place of sending this reply.
        scope["model"] = self._one_of(models, scope["path"])
        return Response()

    def _one_of(self, models: list[ServedModel], path: str) -> ServedModel:
        """The version that any other call would get, or else the highest that has the route."""
        names = list(dict.fromkeys(model.name for model in models))
        if len(names) > 1 and any(model.target.dialect.exclusive_routes for model in models):
            raise NotFound(
                f"{quoted(path)} is a route of each of {listed(names)}; "
                "serve one of them alone, or call /predictions/<model>"
            )
        chosen = self._service.choose(names[-1], "")
        return chosen if chosen in models else models[-1]


@lru_cache(1024)
def _pattern(template: str) -> Pattern[str]:
    return compile_path(template)[0]
