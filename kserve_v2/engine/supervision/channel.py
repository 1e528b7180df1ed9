"""The server's end of a socket to a worker."""

import asyncio
import socket
from collections.abc import Callable, Sequence
from typing import Any, cast

from kserve_v2.ipc.frames import Framer
from kserve_v2.ipc.messages import (
    Message,
    from_plain,
    to_plain,
)
from kserve_v2.protocol.datatypes import Array


class WorkerChannel(asyncio.Protocol):
    """`closed` gets True if the worker went without reading the last message sent."""

    _transport: asyncio.Transport

    def __init__(self, framer: Framer, on_message: Callable[[Any, list[Any]], None]) -> None:
        self._framer = framer
        self.on_message = on_message
        self.closed: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    async def open(self, connection: socket.socket) -> None:
        await asyncio.get_running_loop().connect_accepted_socket(lambda: self, connection)

    @property
    def is_open(self) -> bool:
        return hasattr(self, "_transport") and not self._transport.is_closing()

    def send(self, message: Message, blobs: Sequence[Array] = ()) -> None:
        if self.is_open:
            self._transport.write(self._framer.encode(to_plain(message), blobs))

    def send_no_more(self) -> None:
        if self.is_open:
            self._transport.write_eof()

    def close(self) -> None:
        if self.is_open:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        for message, blobs in self._framer.feed(data):
            self.on_message(from_plain(message), blobs)

    def connection_lost(self, exc: Exception | None) -> None:
        self._framer = Framer()  # Unmaps the arena.
        self.closed.set_result(isinstance(exc, ConnectionResetError | BrokenPipeError))
