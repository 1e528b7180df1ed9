"""Accepts the connections of one HTTP port, and ends them when the server stops."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from functools import partial

from kserve_v2.front.http.connection import Connection
from kserve_v2.front.http.replies import FIRST_LINES
from kserve_v2.front.http.site import Site

# A caller who is sending as we stop should get a reply that says so, and not a reset.
_LINGER_SECONDS = 0.1


class HttpListener:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._connections: set[Connection] = set()

    async def start(self, listening: socket.socket, tls: ssl.SSLContext | None = None) -> None:
        self._server = await asyncio.get_running_loop().create_server(
            partial(Connection, self._site, self._connections),
            sock=listening,
            backlog=2048,
            ssl=tls,
            ssl_handshake_timeout=self._site.service.options.read_timeout_secs if tls else None,
        )
        self._renew_date()

    def _renew_date(self) -> None:
        FIRST_LINES.clear()
        self._timer = asyncio.get_running_loop().call_later(1, self._renew_date)

    async def finish(self, grace: float) -> None:
        """Wait for the requests that have begun. Probes and refusals go on meanwhile."""
        begun = {each: each.calls[-1] for each in self._connections if each.calls}
        await asyncio.sleep(linger := min(_LINGER_SECONDS, grace) if self._connections else 0)
        await _while(
            lambda: any(call in each.calls for each, call in begun.items()), grace - linger
        )

    async def stop(self, grace: float) -> None:
        """Stop accepting, close idle connections, and let the others finish."""
        self._server.close()
        self._timer.cancel()
        for connection in list(self._connections):
            connection.shut_down()
        await _while(lambda: bool(self._connections), grace)
        for connection in list(self._connections):
            connection.abort()


async def _while(condition: Callable[[], bool], seconds: float) -> None:
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    while condition() and clock() < deadline:
        await asyncio.sleep(0.01)
