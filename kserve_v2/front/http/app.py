"""The REST routes that call no model, and the OpenAPI document of all."""

import asyncio
import time
from functools import cache
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from kserve_v2.engine.service import Service
from kserve_v2.front.http import extension_routes
from kserve_v2.front.http.endpoint_routes import add_endpoint
from kserve_v2.front.http.inference_routes import ROUTES
from kserve_v2.front.http.model_routes import ModelRoutes
from kserve_v2.front.http.option_schemas import with_call_options
from kserve_v2.front.http.replies import error_reply
from kserve_v2.front.http.routing import MODEL, Routes, json_reply, model_of, readiness, route_path
from kserve_v2.observability.metrics_page import CONTENT_TYPE, metrics_page
from kserve_v2.protocol.endpoint import Endpoint
from kserve_v2.protocol.errors import NotFound, ServingError, quoted
from kserve_v2.protocol.tasks import task_of

_V1_MODEL = "/v1/models/{name}"


def create_app(service: Service) -> Starlette:
    app = _bare_app()
    if (endpoint := service.options.endpoint) and endpoint.port is None:
        add_endpoint(app, service, endpoint)
    _add_model_routes(app, service)
    routes = Routes(app)
    _add_openapi(routes, service)
    _add_health(routes, service)
    _add_models(routes, service)
    _describe_inference(routes)
    _add_other_protocols(routes, service)
    _add_metrics(app, service)
    extension_routes.add_repository_routes(routes, service)
    extension_routes.add_memory_routes(routes, service)
    extension_routes.add_logging_routes(routes, service)
    return app


def create_metrics_app(service: Service) -> Starlette:
    app = _bare_app()
    _add_metrics(app, service)
    _add_health(Routes(app), service)  # for probes that have no client certificate
    return app


def create_endpoint_app(service: Service, endpoint: Endpoint) -> Starlette:
    add_endpoint(app := _bare_app(), service, endpoint)
    return app


def _add_model_routes(app: Starlette, service: Service) -> None:
    app.router.default = own = ModelRoutes(service)

    async def other_method(request: Request, error: Exception) -> Response:
        return own.hand_over(request.scope) or await _on_error(request, error)

    app.add_exception_handler(405, other_method)


def _add_models(routes: Routes, service: Service) -> None:
    @routes.add("GET", "/v2", "ServerMetadata")
    async def server_metadata(request: Request) -> Response:
        return json_reply(service.server_metadata())

    @routes.add("GET", "/v2/models", "ModelList")
    async def list_models(request: Request) -> Response:
        return json_reply({"models": service.catalog.called_names()})

    started = int(time.time())

    def as_openai(name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": started, "owned_by": "kserve-v2"}

    @routes.add("GET", "/v1/models", "ModelListV1")
    @routes.add("GET", "/openai/v1/models", "ModelListV1")
    async def list_models_v1(request: Request) -> Response:
        """In KServe's form and in OpenAI's, which share no key."""
        names = service.catalog.called_names()
        return json_reply({"models": names, "object": "list", "data": list(map(as_openai, names))})

    extension_routes.add_model_routes(routes, service)

    @routes.add("GET", MODEL, "ModelMetadata")
    async def model_metadata(request: Request) -> Response:
        return json_reply(await service.model_metadata(*model_of(request)))

    @routes.add("GET", "/openai" + _V1_MODEL, "ModelReadyV1")
    @routes.add("GET", _V1_MODEL, "ModelReadyV1")
    @routes.add("GET", _V1_MODEL + "/versions/{version}", "ModelReadyV1")
    async def model_ready_v1(request: Request) -> Response:
        """200 if the model can serve, and 503 if not."""
        name, version = model_of(request)
        more, versions = {}, service.catalog.serving.get(name, {})
        ready = await service.is_model_ready(name, version)
        if ready and any(each.target.dialect.v1_version_status for each in versions.values()):
            fine = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
            named = [version] if version else reversed(versions)
            more["model_version_status"] = [{"version": each, **fine} for each in named]
        if any(task_of(each.signature) for each in versions.values()):
            more |= as_openai(name)
        return readiness(ready, f"model {quoted(name)}", name=name, **more)

    @routes.add("GET", MODEL + "/ready", "ModelReady")
    async def model_ready(request: Request) -> Response:
        """200 if the model can serve, and 503 if not."""
        name, version = model_of(request)
        ready = await service.is_model_ready(name, version)
        return readiness(ready, f"model {quoted(name)}", name=name)


def _describe_inference(routes: Routes) -> None:
    """For OpenAPI, and for a 405. The connection itself serves these routes."""

    async def not_served(request: Request) -> Response:
        raise NotFound(f"{quoted(request.scope['path'])}: a model's name cannot hold a slash")

    for route in ROUTES:
        facts: dict[str, Any] = {"name": route.name, "description": route.description}
        for method in route.methods:
            for path in route.paths:
                routes.add(method, path, route.reply, route.body, versioned=False, **facts)(
                    not_served
                )


def _add_other_protocols(routes: Routes, service: Service) -> None:
    """What clients of KServe's v1 protocol, of TorchServe and of BentoML also call."""

    def models_own(request: Request) -> Response | None:
        """No key guards a probe, so none reaches a model while the server has a key."""
        return None if service.access else ModelRoutes(service).hand_over(request.scope)

    @routes.add("GET", "/", "Alive")
    async def alive(request: Request) -> Response:
        return json_reply({"status": "alive"})

    @routes.add("GET", "/ping", "Alive")
    async def ping(request: Request) -> Response:
        """200 if the server is ready, and 503 if not."""
        if reply := models_own(request):
            return reply
        if await service.is_ready():
            return json_reply({"status": "Healthy"})
        return json_reply({"status": "Unhealthy", "error": "the server is not ready"}, 503)

    @routes.add("GET", "/livez")
    @routes.add("GET", "/healthz")
    @routes.add("GET", "/readyz")
    async def probe(request: Request) -> Response:
        if reply := models_own(request):
            return reply
        if request.scope["path"].endswith("/readyz") and not await service.is_ready():
            return readiness(False, "the server")
        return Response("\n", media_type="text/plain")


def _add_health(routes: Routes, service: Service) -> None:
    @routes.add("GET", "/v2/health/live", "Live")
    async def server_live(request: Request) -> Response:
        return json_reply({"live": True})

    @routes.add("GET", "/v2/health/ready", "Ready")
    async def server_ready(request: Request) -> Response:
        """200 if every model can serve, and 503 if not."""
        return readiness(await service.is_ready(), "the server")


def _add_metrics(app: Starlette, service: Service) -> None:
    async def metrics(request: Request) -> Response:
        residency = service.demand.residency() if service.demand else None
        page = await metrics_page(service.catalog, service.model_metrics, residency)
        return Response(page, media_type=CONTENT_TYPE)

    if path := service.options.metrics_path:
        app.add_route(path, metrics)


def _add_openapi(routes: Routes, service: Service) -> None:
    @cache
    def document() -> dict[str, Any]:
        from kserve_v2.front.http.openapi import openapi_document

        return openapi_document(routes.operations, service.options.root_path.rstrip("/"))

    @routes.add("GET", "/openapi.json")
    async def openapi(request: Request) -> Response:
        described, catalog = await asyncio.to_thread(document), service.catalog
        return json_reply(
            with_call_options(described, [catalog.find(n, "") for n in catalog.names()])
        )


def _bare_app() -> Starlette:
    app = Starlette()
    app.router.redirect_slashes = False
    for kind in (ServingError, HTTPException, Exception):
        app.add_exception_handler(kind, _on_error)
    return app


async def _on_error(request: Request, error: Exception) -> Response:
    more = {}
    if isinstance(error, HTTPException):
        route, more = f"{request.method} {quoted(request.scope['path'])}", dict(error.headers or {})
        error = ServingError(f"{route}: {error.detail}", error.status_code)
    elif not isinstance(error, ServingError):  # The site logs it.
        error = ServingError("internal error; the server's log has the details")
    as_openai = route_path(request.scope).startswith("/openai/")
    status, lines, body = error_reply(error, request.scope["headers"], "", as_openai)
    more |= dict(line.split(": ", 1) for line in lines.decode().splitlines())
    return Response(body, status, more)
