"""The routes of the extensions that are not inference."""

from starlette.requests import Request
from starlette.responses import Response

from kserve_v2.engine.service import NO_CUDA_MEMORY, NO_TRACE, Service
from kserve_v2.front.codecs.v2_requests import read_parameters
from kserve_v2.front.http.routing import MODEL, Routes, json_reply, model_of, read_object
from kserve_v2.protocol.errors import InvalidRequest, NotFound, Unsupported, quoted
from kserve_v2.protocol.model_config import config_to_json

_REPOSITORY = "/v2/repository/models/{name}"


def add_model_routes(routes: Routes, service: Service) -> None:
    @routes.add("GET", "/v2/models/stats", "Statistics")
    async def all_statistics(request: Request) -> Response:
        if "stats" in service.catalog.offered():  # A model of that name has the path first.
            return json_reply(await service.model_metadata("stats", ""))
        return json_reply(service.statistics("", ""))

    @routes.add("GET", MODEL + "/stats", "Statistics")
    async def model_statistics(request: Request) -> Response:
        return json_reply(service.statistics(*model_of(request)))

    @routes.add("GET", MODEL + "/config", "ModelConfig")
    async def model_configuration(request: Request) -> Response:
        return json_reply(config_to_json(await service.model_config(*model_of(request))))


def add_repository_routes(routes: Routes, service: Service) -> None:
    @routes.add("POST", "/v2/repository/index", "list[IndexEntry]", "IndexRequest")
    async def repository_index(request: Request) -> Response:
        only_ready = (await read_object(request, service)).get("ready")
        if not isinstance(only_ready, bool | None):
            raise InvalidRequest(f'"ready" must be true or false, got {quoted(only_ready)}')
        return json_reply(await service.index(bool(only_ready)))

    @routes.add("POST", _REPOSITORY + "/load", "Loaded", "ControlRequest")
    async def load_model(request: Request) -> Response:
        """Answers once the model serves. A loaded model is loaded again, with no gap."""
        name, _ = model_of(request)
        await service.load(name, read_parameters(await read_object(request, service), "the call"))
        return json_reply({"name": name, "load": True})

    @routes.add("POST", _REPOSITORY + "/unload", "Unloaded", "ControlRequest")
    async def unload_model(request: Request) -> Response:
        name, _ = model_of(request)
        await service.unload(name, read_parameters(await read_object(request, service), "the call"))
        return json_reply({"name": name, "unload": True})


def add_memory_routes(routes: Routes, service: Service) -> None:
    memory, system, cuda = service.shared_memory, "/v2/systemsharedmemory", "/v2/cudasharedmemory"

    def region_of(request: Request) -> str:
        return model_of(request)[0] if request.path_params else ""

    @routes.add("POST", system + "/region/{name}/register", "Empty", "RegionRequest")
    async def register_region(request: Request) -> Response:
        body = await read_object(request, service)
        key, offset, size = body.get("key"), body.get("offset", 0), body.get("byte_size")
        memory.register(region_of(request), key, offset, size)
        return json_reply({})

    @routes.add("GET", system + "/status", "list[Region]")
    @routes.add("GET", system + "/region/{name}/status", "list[Region]")
    async def region_status(request: Request) -> Response:
        return json_reply(memory.status(region_of(request)))

    @routes.add("POST", system + "/unregister", "Empty")
    @routes.add("POST", system + "/region/{name}/unregister", "Empty")
    async def unregister_region(request: Request) -> Response:
        memory.unregister(region_of(request))
        return json_reply({})

    @routes.add("POST", cuda + "/region/{name}/register")
    async def register_cuda_region(request: Request) -> Response:
        raise InvalidRequest(NO_CUDA_MEMORY)

    @routes.add("GET", cuda + "/status")
    @routes.add("GET", cuda + "/region/{name}/status")
    async def cuda_region_status(request: Request) -> Response:
        if name := region_of(request):
            raise NotFound(f"no CUDA shared memory region {quoted(name)} is registered")
        return json_reply([])

    @routes.add("POST", cuda + "/unregister")
    @routes.add("POST", cuda + "/region/{name}/unregister")
    async def unregister_cuda_region(request: Request) -> Response:
        return json_reply({})


def add_logging_routes(routes: Routes, service: Service) -> None:
    @routes.add("GET", "/v2/logging", "LogSettings")
    async def log_settings(request: Request) -> Response:
        return json_reply(service.log_settings({}))

    @routes.add("POST", "/v2/logging", "LogSettings", "LogChanges")
    async def change_log_settings(request: Request) -> Response:
        return json_reply(service.log_settings(await read_object(request, service)))

    async def trace_settings(request: Request) -> Response:
        raise Unsupported(NO_TRACE)

    for method in ("GET", "POST"):
        for path in ("/v2/trace/setting", MODEL + "/trace/setting"):
            routes.add(method, path, versioned=False)(trace_settings)
