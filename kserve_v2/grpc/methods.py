"""The gRPC methods: the protocol's, health and reflection."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from kserve_v2.grpc.engine import Methods, Rpc
from kserve_v2.grpc.inference import model_infer, parse
from kserve_v2.grpc.schema import HEALTH, INFERENCE, POOL, message_classes
from kserve_v2.grpc.streaming import model_stream_infer
from kserve_v2.protocol.errors import NotFound
from kserve_v2.service import Service

_WATCH_INTERVAL = 0.25


def create_methods(service: Service) -> Methods:
    methods = Methods()

    def add(name: str, answer: Callable[[Any], dict[str, Any]], owner: str = INFERENCE) -> None:
        request_class, reply_class = message_classes(owner, name)

        async def method(payload: bytes, rpc: Rpc) -> bytes:
            reply: bytes = reply_class(**answer(parse(request_class, payload))).SerializeToString()
            return reply

        methods.unary[f"/{owner}/{name}"] = method

    def is_model_ready(request: Any) -> bool:
        try:
            return service.is_model_ready(request.name, request.version)
        except NotFound:
            return False

    add("ServerLive", lambda _: {"live": True})
    add("ServerReady", lambda _: {"ready": service.is_ready()})
    add("ServerMetadata", lambda _: service.server_metadata())
    add("ModelReady", lambda request: {"ready": is_model_ready(request)})
    add("ModelMetadata", lambda request: service.model_metadata(request.name, request.version))
    add("RepositoryIndex", lambda request: {"models": service.index(request.ready)})
    add("Check", lambda _: _health(service), HEALTH)
    methods.unary[f"/{INFERENCE}/ModelInfer"] = partial(model_infer, service)
    methods.streaming[f"/{INFERENCE}/ModelStreamInfer"] = partial(model_stream_infer, service)
    methods.streaming[f"/{HEALTH}/Watch"] = partial(_watch_health, service)
    for version in ("v1", "v1alpha"):  # The two differ only in name.
        path = f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
        methods.streaming[path] = _reflect
    return methods


def _health(service: Service) -> dict[str, Any]:
    """Any service name means the server, as in Triton."""
    return {"status": "SERVING" if service.is_ready() else "NOT_SERVING"}


async def _watch_health(service: Service, rpc: Rpc) -> None:
    _, reply_class = message_classes(HEALTH, "Watch")
    await rpc.read()
    told = None
    while True:
        if (health := _health(service)) != told:
            told = health
            await rpc.write(reply_class(**health).SerializeToString())
        elif service.stopping:
            return
        await asyncio.sleep(_WATCH_INTERVAL)


async def _reflect(rpc: Rpc) -> None:
    from grpc_reflection.v1alpha import reflection, reflection_pb2

    servicer = reflection.ReflectionServicer([INFERENCE, HEALTH], POOL)
    while (payload := await rpc.read()) is not None:
        request = parse(reflection_pb2.ServerReflectionRequest, payload)
        with suppress(KeyError):  # The pool cannot find a method's file, only its service's.
            method = POOL.FindMethodByName(request.file_containing_symbol)  # type: ignore[no-untyped-call, unused-ignore]
            request.file_containing_symbol = method.containing_service.full_name
        for reply in servicer.ServerReflectionInfo([request], None):
            await rpc.write(reply.SerializeToString())
