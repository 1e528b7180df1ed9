"""The REST routes."""

import asyncio
from collections.abc import Collection
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect

from kserve_v2.engine.service import Service
from kserve_v2.front.http import extension_routes, schemas
from kserve_v2.front.http.exchange import Exchange, error_reply
from kserve_v2.front.http.generate import add_generate_routes
from kserve_v2.front.http.middleware import Admission, CountRoutes
from kserve_v2.front.http.model_routes import ModelRoutes
from kserve_v2.front.http.predictions import add_prediction_routes
from kserve_v2.front.http.routing import MODEL, Routes, json_reply, model_of, readiness, reply_from
from kserve_v2.front.http.v1 import add_v1_routes
from kserve_v2.observability.metrics_page import CONTENT_TYPE, metrics_page
from kserve_v2.protocol.errors import ServingError, quoted
from kserve_v2.protocol.version import __version__


def create_app(service: Service, open_paths: Collection[str] = ()) -> FastAPI:
    """A GET of one of `open_paths` needs no key."""
    app = _bare_app(title="kserve-v2", version=__version__)
    options = service.options
    app.root_path = options.root_path.rstrip("/")
    app.router.default = ModelRoutes(service)
    app.add_middleware(Admission, service, open_paths)
    if options.cors is not None:
        app.add_middleware(CORSMiddleware, **options.cors)
    if service.route_metrics:
        app.add_middleware(CountRoutes, service.route_metrics)
    routes = Routes(app)
    app.openapi = routes.document  # type: ignore[method-assign]

    _add_health(routes, service)

    @routes.add("GET", "/v2", schemas.ServerMetadata)
    async def server_metadata(request: Request) -> Response:
        return json_reply(service.server_metadata())

    @routes.add("GET", "/v2/models", schemas.ModelList)
    async def list_models(request: Request) -> Response:
        return json_reply({"models": service.catalog.names()})

    extension_routes.add_model_routes(routes, service)

    @routes.add("GET", MODEL, schemas.ModelMetadata)
    async def model_metadata(request: Request) -> Response:
        return json_reply(service.model_metadata(*model_of(request)))

    @routes.add("GET", MODEL + "/ready", schemas.ModelReady)
    async def model_ready(request: Request) -> Response:
        """200 if the model can serve, and 503 if not."""
        name, version = model_of(request)
        ready = await service.is_model_ready(name, version)
        return readiness(ready, f"model {quoted(name)}", name=name)

    @routes.add("POST", MODEL + "/infer", schemas.InferenceResponse, schemas.InferenceRequest)
    async def infer(request: Request) -> Response:
        """Tensors may also be binary: see the header Inference-Header-Content-Length."""
        return await _exchange(service, request)

    add_generate_routes(routes, service)
    add_v1_routes(routes, service)
    add_prediction_routes(routes, service)
    _add_metrics(app, service)
    extension_routes.add_repository_routes(routes, service)
    extension_routes.add_memory_routes(routes, service)
    extension_routes.add_logging_routes(routes, service)
    return app


def create_metrics_app(service: Service) -> FastAPI:
    app = _bare_app(openapi_url=None)
    _add_metrics(app, service)
    _add_health(Routes(app), service)  # for probes that have no client certificate
    return app


def _add_health(routes: Routes, service: Service) -> None:
    @routes.add("GET", "/v2/health/live", schemas.Live)
    async def server_live(request: Request) -> Response:
        return json_reply({"live": True})

    @routes.add("GET", "/v2/health/ready", schemas.Ready)
    async def server_ready(request: Request) -> Response:
        """200 if every model can serve, and 503 if not."""
        return readiness(await service.is_ready(), "the server")


def _add_metrics(app: FastAPI, service: Service) -> None:
    async def metrics() -> Response:
        return Response(
            metrics_page(service.catalog, service.model_metrics), media_type=CONTENT_TYPE
        )

    if path := service.options.metrics_path:
        app.add_api_route(path, metrics, include_in_schema=False)


def _bare_app(**options: Any) -> FastAPI:
    # FastAPI's documentation pages load scripts from other hosts.
    app = FastAPI(docs_url=None, redoc_url=None, redirect_slashes=False, **options)
    for kind in (ServingError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _on_error)
    return app


async def _on_error(request: Request, error: Exception) -> Response:
    more = {}
    if isinstance(error, HTTPException):
        route, more = f"{request.method} {quoted(request.scope['path'])}", dict(error.headers or {})
        error = ServingError(f"{route}: {error.detail}", error.status_code)
    elif isinstance(error, ClientDisconnect):
        return Response(status_code=499)
    elif not isinstance(error, ServingError):  # uvicorn logs it
        error = ServingError("internal error; the server's log has the details")
    reply = reply_from(
        *error_reply(error, request.scope["headers"], request.scope.get("request_id", ""))
    )
    reply.headers.update(more)
    return reply


async def _exchange(service: Service, request: Request) -> Response:
    """The same exchange that the direct route runs, by way of ASGI."""
    written: asyncio.Future[Response] = asyncio.get_running_loop().create_future()
    exchange = Exchange(
        service,
        *model_of(request),
        request.scope["headers"],
        request.scope["query_string"],
        lambda *reply: written.set_result(reply_from(*reply)),
    )

    async def read_until_the_caller_leaves() -> None:
        async for chunk in request.stream():
            exchange.feed(chunk)
        exchange.start()
        await request.receive()

    exchange.check_length()
    if written.done():  # Reading would tell a caller who expects "100 Continue" to go ahead.
        return written.result()
    reading = asyncio.create_task(read_until_the_caller_leaves())
    try:
        outcomes: list[asyncio.Future[Any]] = [written, reading]
        await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)
        if not written.done():
            reading.result()
            raise ClientDisconnect
        return written.result()
    finally:
        reading.cancel()
        exchange.cancel()
