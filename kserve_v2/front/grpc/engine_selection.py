"""Chooses the engine: the fast one where its library is installed, and else grpcio's."""

import logging
from collections.abc import Callable

from kserve_v2.engine.service import Service
from kserve_v2.front.grpc.engine import Engine, Methods
from kserve_v2.protocol.errors import LoadError

log = logging.getLogger("kserve_v2")


def choose_engine(wanted: str) -> Callable[[Methods, Service], Engine]:
    if wanted != "aio":
        try:
            from kserve_v2.front.grpc.fast_engine import FastEngine
        except ImportError as error:
            fault = f"the fast gRPC engine needs the package ngh2 ({error})"
            if wanted == "fast":
                raise LoadError(f"{fault}; install it, or use --grpc-engine auto") from None
            log.warning("%s; using the slower grpc.aio", fault)
        else:
            return FastEngine
    from kserve_v2.front.grpc.aio_engine import AioEngine

    return AioEngine
