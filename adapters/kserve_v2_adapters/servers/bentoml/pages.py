"""A service's own routes that call no API: its schema, and the probes that only it can answer."""

from collections.abc import Awaitable, Callable
from typing import Any

from starlette.responses import JSONResponse, PlainTextResponse, Response

from kserve_v2_adapters.servers.bentoml.instance import Instance

Page = Callable[[], Awaitable[Response]]


def path_of(service: Any, route: str) -> str:
    prefix = (getattr(service, "path_prefix", None) or "").strip("/")
    return f"/{prefix}{route}" if prefix else route


def pages_of(service: Any, instance: Instance) -> dict[str, Page]:
    async def schema() -> Response:
        return JSONResponse(service.schema())

    async def openapi() -> Response:
        return JSONResponse(service.openapi_spec.asdict())

    def probe(hook: str) -> Page:
        async def page() -> Response:
            if await instance.passes(hook):
                return PlainTextResponse("\n")
            return PlainTextResponse(f"{hook}() returned False", 503)

        return page

    pages: dict[str, Page] = {"/schema.json": schema, path_of(service, "/docs.json"): openapi}
    # Where it can, the server answers a probe itself, so that none waits behind a call.
    has_prefix = path_of(service, "/") != "/"
    if has_prefix:
        pages[path_of(service, "/readyz")] = probe("__is_ready__")
    if has_prefix or hasattr(service.inner, "__is_alive__"):
        pages |= {path_of(service, each): probe("__is_alive__") for each in ("/livez", "/healthz")}
    return pages
