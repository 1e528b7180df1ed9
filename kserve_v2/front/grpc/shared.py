"""What the calls of the fast engine know of their server, and of their connection."""

import asyncio
from typing import Any, Protocol

import ngh2

from kserve_v2.engine.service import Service
from kserve_v2.front.grpc.engine import Methods, request_limit


class Shared:
    def __init__(self, methods: Methods, service: Service) -> None:
        self.methods = methods
        self.options, self.uploads, self.unsent = service.options, service.uploads, service.unsent
        self.limit = request_limit(self.options)
        self.uploads.most_bytes = max(self.uploads.most_bytes, self.limit)
        self.loop = asyncio.get_running_loop()
        self.read_buffer = memoryview(bytearray(1 << 20))  # Each read is used up at once.
        self.is_stopping = False


class CallConnection(Protocol):
    shared: Shared
    h2: ngh2.Connection
    calls: dict[int, Any]
    unsent: set[Any]  # the calls whose replies the library may still hold
    sent: int

    def flush(self) -> None: ...

    def reset(self, id: int, code: int) -> None: ...
