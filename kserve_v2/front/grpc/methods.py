"""The gRPC methods: the protocol's, its extensions', health and reflection."""

import asyncio
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from kserve_v2.engine.access import Access, KeyNeeded
from kserve_v2.engine.service import NO_CUDA_MEMORY, NO_TRACE, Service
from kserve_v2.front.codecs.v2_grpc import read_parameters, write_parameters
from kserve_v2.front.grpc.engine import Methods, Rpc
from kserve_v2.front.grpc.inference import model_infer, parse, start_infer
from kserve_v2.front.grpc.reflection import reflect
from kserve_v2.front.grpc.streaming import model_stream_infer
from kserve_v2.observability.route_metrics import RouteMetrics
from kserve_v2.protocol.errors import InvalidRequest, NotFound, ServingError, Unsupported, quoted
from kserve_v2.protocol.protobuf import HEALTH, INFERENCE, message_class, message_classes

_WATCH_INTERVAL = 0.25
_SIDES = ("inputs", "outputs")
_INDEX_FIELDS = ("name", "version", "state", "reason")
_OLDER_REPOSITORY = "inference.model_repository.ModelRepositoryService"
_LOG_FIELD = {bool: "bool_param", int: "uint32_param", str: "string_param"}


def create_methods(service: Service) -> Methods:
    methods = Methods()

    def add(name: str, answer: Callable[[Any], Any], owner: str = INFERENCE) -> None:
        """The answer, which may be awaitable, is the reply's fields."""
        request_class, reply_class = message_classes(owner, name)

        async def method(payload: bytes, rpc: Rpc) -> bytes:
            fields = answer(parse(request_class, payload))
            fields = await fields if inspect.isawaitable(fields) else fields
            reply: bytes = reply_class(**fields or {}).SerializeToString()
            return reply

        methods.unary[f"/{owner}/{name}"] = method

    _add_protocol(add, service)
    _add_extensions(add, service)
    add("Check", lambda _: _health(service), HEALTH)
    methods.unary[f"/{INFERENCE}/ModelInfer"] = partial(model_infer, service)
    methods.streaming[f"/{INFERENCE}/ModelStreamInfer"] = partial(model_stream_infer, service)
    methods.streaming[f"/{HEALTH}/Watch"] = partial(_watch_health, service)
    for version in ("v1", "v1alpha"):  # The two differ only in name.
        path = f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
        methods.streaming[path] = reflect
    for name in ("RepositoryIndex", "RepositoryModelLoad", "RepositoryModelUnload"):
        methods.unary[f"/{_OLDER_REPOSITORY}/{name}"] = methods.unary[f"/{INFERENCE}/{name}"]
    methods.direct[f"/{INFERENCE}/ModelInfer"] = partial(start_infer, service)
    if access := service.access:
        tables: list[dict[str, Any]] = [methods.unary, methods.streaming, methods.direct]
        for each in tables:
            for path, method in each.items():
                each[path] = partial(
                    _guarded, access, _need_of(path), each is methods.streaming, method
                )
    if route_metrics := service.route_metrics:
        methods.direct.clear()
        for table in (methods.unary, methods.streaming):
            for path, method in table.items():
                table[path] = partial(
                    _counted, route_metrics, path, table is methods.streaming, method
                )
    return methods


def _need_of(path: str) -> KeyNeeded:
    _, owner, name = path.split("/")
    if owner == HEALTH or name in ("ServerLive", "ServerReady", "ModelReady"):
        return KeyNeeded.NOTHING
    return KeyNeeded.CONTROL_KEY if name.startswith("RepositoryModel") else KeyNeeded.API_KEY


def _guarded(access: Access, need: KeyNeeded, streams: bool, method: Any, *given: Any) -> Any:
    rpc: Rpc = given[0] if streams else given[1]
    access.check(rpc.headers, need)
    return method(*given)


async def _counted(
    route_metrics: RouteMetrics, path: str, streams: bool, method: Any, *given: Any
) -> Any:
    route_metrics.grpc_event(path, streams)
    code = "CANCELLED"
    try:
        reply, code = await method(*given), "OK"
    except Exception as error:
        code = error.grpc_code if isinstance(error, ServingError) else "INTERNAL"
        raise
    finally:
        route_metrics.grpc_event(path, streams, code)
    return reply


def _add_protocol(add: Callable[..., None], service: Service) -> None:
    async def server_ready(request: Any) -> dict[str, Any]:
        return {"ready": await service.is_ready()}

    async def model_ready(request: Any) -> dict[str, Any]:
        try:
            return {"ready": await service.is_model_ready(request.name, request.version)}
        except NotFound:
            return {"ready": False}

    async def model_metadata(request: Any) -> dict[str, Any]:
        return _metadata(await service.model_metadata(request.name, request.version))

    add("ServerLive", lambda _: {"live": True})
    add("ServerReady", server_ready)
    add("ServerMetadata", lambda _: service.server_metadata())
    add("ModelReady", model_ready)
    add("ModelMetadata", model_metadata)


def _metadata(described: dict[str, Any]) -> dict[str, Any]:
    """A model's or a tensor's fields, with their parameters typed."""
    holder = message_class("inference.ModelMetadataResponse")()
    described.pop("task", None)  # The message has no field for it.
    given = described.get("parameters") or {}
    write_parameters({k: v for k, v in given.items() if v is not None}, holder.parameters)
    tensors = {key: list(map(_metadata, described[key])) for key in _SIDES if key in described}
    return described | tensors | {"parameters": holder.parameters}


def _add_extensions(add: Callable[..., None], service: Service) -> None:
    memory = service.shared_memory

    async def config(request: Any) -> dict[str, Any]:
        return {"config": await service.model_config(request.name, request.version)}

    async def index(request: Any) -> dict[str, Any]:
        entries = await service.index(request.ready)
        return {"models": [{key: each.get(key) for key in _INDEX_FIELDS} for each in entries]}

    async def control(action: Callable[..., Any], done: str, request: Any) -> dict[str, Any]:
        # KServe's message has the model's name where Triton's has the repository's.
        name = request.model_name or request.repository_name
        await action(name, read_parameters(request.parameters))
        return {"model_name": name, done: True}

    def log_settings(request: Any) -> dict[str, Any]:
        settings = service.log_settings(read_parameters(request.settings))
        return {"settings": {key: {_LOG_FIELD[type(v)]: v} for key, v in settings.items()}}

    def cuda_status(request: Any) -> None:
        if request.name:
            raise NotFound(f"no CUDA shared memory region {quoted(request.name)} is registered")

    def refuse(kind: type[Exception], message: str, request: Any) -> NoReturn:
        raise kind(message)

    add("ModelConfig", config)
    add("ModelStatistics", lambda request: service.statistics(request.name, request.version))
    add("RepositoryIndex", index)
    add("RepositoryModelLoad", partial(control, service.load, "isLoaded"))
    add("RepositoryModelUnload", partial(control, service.unload, "isUnloaded"))
    add("LogSettings", log_settings)
    add("TraceSetting", partial(refuse, Unsupported, NO_TRACE))
    add(
        "SystemSharedMemoryRegister",
        lambda r: memory.register(r.name, r.key, r.offset, r.byte_size),
    )
    add("SystemSharedMemoryUnregister", lambda request: memory.unregister(request.name))
    add(
        "SystemSharedMemoryStatus",
        lambda request: {"regions": {each["name"]: each for each in memory.status(request.name)}},
    )
    add("CudaSharedMemoryRegister", partial(refuse, InvalidRequest, NO_CUDA_MEMORY))
    add("CudaSharedMemoryUnregister", lambda _: None)
    add("CudaSharedMemoryStatus", cuda_status)


async def _health(service: Service) -> dict[str, Any]:
    """Any service name means the server, as in Triton."""
    return {"status": "SERVING" if await service.is_ready() else "NOT_SERVING"}


async def _watch_health(service: Service, rpc: Rpc) -> None:
    _, reply_class = message_classes(HEALTH, "Watch")
    await rpc.read()
    told = None
    while True:
        if (health := await _health(service)) != told:
            told = health
            await rpc.write(reply_class(**health).SerializeToString())
        elif service.stopping:
            return
        await asyncio.sleep(_WATCH_INTERVAL)
