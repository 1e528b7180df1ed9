"""Runs uvicorn on a socket, inside the server's own event loop."""

import asyncio
import socket
import ssl
from typing import Any

import uvicorn
from fastapi import FastAPI

# A caller who is sending as we stop should get a reply that says so, and not a reset.
_LINGER_SECONDS = 0.1


class HttpListener:
    def __init__(
        self,
        app: FastAPI,
        listening: socket.socket,
        protocol: Any = "httptools",
        keep_alive: Any = 5,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._tls = tls
        self._socket = listening
        self._config = uvicorn.Config(
            app,
            http=protocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=keep_alive,
        )
        self._server = uvicorn.Server(self._config)

    async def start(self) -> None:
        # These are the first steps of uvicorn's `serve`, which would also take over signals.
        self._config.load()
        self._config.ssl = self._tls
        self._server.lifespan = self._config.lifespan_class(self._config)
        await self._server.startup([self._socket])

    async def finish(self, grace: float) -> None:
        """Wait for the requests that have begun. Probes and refusals go on meanwhile."""
        connections, clock = self._server.server_state.connections, asyncio.get_running_loop().time
        begun = {each: cycle for each in connections if (cycle := getattr(each, "cycle", None))}
        deadline = clock() + grace
        await asyncio.sleep(min(_LINGER_SECONDS, grace) if connections else 0)
        while clock() < deadline and any(
            each in connections and not cycle.response_complete for each, cycle in begun.items()
        ):
            await asyncio.sleep(0.01)

    async def stop(self, grace: float) -> None:
        """Stop accepting, close idle connections, and let the others finish."""
        for server in self._server.servers:
            server.close()
        connections = self._server.server_state.connections
        for connection in list(connections):
            connection.shutdown()
        deadline = asyncio.get_running_loop().time() + grace
        while connections and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.01)
        for connection in list(connections):
            connection.transport.abort()
