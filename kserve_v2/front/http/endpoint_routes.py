"""The routes of an endpoint. They come before any other of the same path."""

from functools import partial

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response

from kserve_v2.engine.service import Service
from kserve_v2.front.codecs.endpoint import decode_for_endpoint
from kserve_v2.front.http.inference_routes import InferenceRoute
from kserve_v2.front.http.routing import readiness
from kserve_v2.protocol.endpoint import Endpoint
from kserve_v2.protocol.errors import Unavailable


def predict_route(endpoint: Endpoint) -> InferenceRoute:
    return InferenceRoute("endpoint", (), partial(decode_for_endpoint, endpoint))


def add_endpoint(app: Starlette, service: Service, endpoint: Endpoint) -> None:
    async def health(request: Request) -> Response:
        name = service.catalog.default_name(endpoint.model)
        ready = bool(name) and await service.is_ready() and await service.is_model_ready(name, "")
        return readiness(ready, "the server")

    async def no_model(request: Request) -> Response:
        """Once there is one, the connection itself serves this route."""
        raise Unavailable("the server has no model for this route yet; try again")

    app.add_route(endpoint.health_path, health, ["GET"])
    app.add_route(endpoint.predict_path, no_model, ["POST"])
