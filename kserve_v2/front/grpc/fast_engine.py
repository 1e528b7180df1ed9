"""An engine that speaks HTTP/2 on the event loop, with no thread and no grpcio."""

import asyncio
import socket
from time import monotonic
from typing import Any

from kserve_v2.engine.service import Service
from kserve_v2.front.grpc.connection import Connection
from kserve_v2.front.grpc.engine import Methods
from kserve_v2.front.grpc.shared import Shared
from kserve_v2.front.tls import Tls


class FastEngine:
    def __init__(self, methods: Methods, service: Service) -> None:
        self._shared = Shared(methods, service)
        self._connections: set[Connection] = set()

    async def start(self, listening: socket.socket, tls: Tls | None) -> int:
        secure: dict[str, Any] = {}
        if tls:
            timeout = self._shared.options.read_timeout_secs
            secure = {"ssl": tls.context_for("h2"), "ssl_handshake_timeout": timeout}
        port: int = listening.getsockname()[1]
        self._server = await self._shared.loop.create_server(
            lambda: Connection(self._shared, self._connections),
            sock=listening,
            backlog=2048,
            **secure,
        )
        return port

    async def stop(self, grace: float) -> None:
        self._shared.is_stopping, deadline = True, monotonic() + grace
        self._server.close()
        try:
            for connection in list(self._connections):
                connection.retire()
                for call in connection.calls.values():
                    call.stop_reading()
            while monotonic() < deadline and not all(each.is_done for each in self._connections):
                await asyncio.sleep(0.01)
        finally:
            for connection in list(self._connections):
                connection.drop()
        await asyncio.sleep(0)  # Their calls are cancelled as they close.
