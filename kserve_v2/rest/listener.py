"""Runs uvicorn on a socket, inside the server's own event loop."""

import asyncio
import socket
from typing import Any

import uvicorn
from fastapi import FastAPI

# Longer than proxies keep an idle connection, or they reuse one that we are closing.
KEEP_ALIVE_SECONDS = 620


class HttpListener:
    def __init__(self, app: FastAPI, listening: socket.socket, protocol: Any = "httptools") -> None:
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
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
        )
        self._server = uvicorn.Server(self._config)

    async def start(self) -> None:
        # These are the first steps of uvicorn's `serve`, which would also take over signals.
        self._config.load()
        self._server.lifespan = self._config.lifespan_class(self._config)
        await self._server.startup([self._socket])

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
