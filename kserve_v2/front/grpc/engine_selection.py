"""Chooses the engine: the fast one if it works with this grpcio, and else the public one."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import grpc

from kserve_v2.engine.options import Options
from kserve_v2.front.grpc.aio_engine import AioEngine
from kserve_v2.front.grpc.engine import Engine, Methods, Rpc
from kserve_v2.front.tls import Tls
from kserve_v2.protocol.errors import LoadError

log = logging.getLogger("kserve_v2")
_TRIAL_SECONDS = 20

EngineType = Callable[[Methods, Options], Engine]


async def choose_engine(wanted: str) -> EngineType:
    if wanted == "aio":
        return AioEngine
    try:
        from kserve_v2.front.grpc.queue_engine import QueueEngine

        await _try(QueueEngine)
    except Exception as error:
        fault = f"the fast gRPC engine does not work with grpcio {grpc.__version__} ({error!r})"
        if wanted == "fast":
            raise LoadError(f"{fault}; use --grpc-engine auto") from None
        log.warning("%s; using the slower, public one", fault)
        return AioEngine
    return QueueEngine


def credentials_from(tls: Tls) -> Any:
    pairs: Any = [(tls.key, tls.chain)]
    return grpc.ssl_server_credentials(pairs, tls.roots or None, bool(tls.roots))


async def _try(kind: EngineType) -> None:
    """One real call, on a server of its own."""

    async def echo(payload: bytes, rpc: Rpc) -> bytes:
        assert rpc.deadline is not None
        return payload + dict(rpc.headers)[b"word"]

    def call(port: int) -> Any:
        with grpc.insecure_channel(
            f"ipv4:127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]
        ) as line:
            method: Any = line.unary_unary("/trial/Echo")
            return method(b"a", _TRIAL_SECONDS, (("word", "b"),))

    engine = kind(Methods(unary={"/trial/Echo": echo}), Options())
    port = engine.bind("127.0.0.1:0")
    await engine.start()
    try:
        answer = await asyncio.to_thread(call, port)
    finally:
        await engine.stop(0)
    if answer != b"ab":
        raise ValueError(f"a trial call answered {answer!r}")
