"""A worker's end of its two sockets."""

import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from kserve_v2.ipc.arena import Arena
from kserve_v2.ipc.encodings import NATIVE, Encoding
from kserve_v2.ipc.frames import Framer
from kserve_v2.ipc.messages import (
    Message,
    from_plain,
    to_plain,
)
from kserve_v2.protocol.datatypes import Array


class ServerChannel:
    def __init__(
        self,
        work: socket.socket,
        control: socket.socket,
        arena: int | None,
        encoding: Encoding = NATIVE,
    ) -> None:
        self._encoding = encoding
        self._work = work
        self._control = control
        self._framer = Framer(None if arena is None else Arena(arena, lane=1), encoding)
        self._sending = threading.Lock()
        self._telling = threading.Lock()

    def send(self, message: Message, blobs: Sequence[Array] = ()) -> None:
        with self._sending, suppress(OSError):  # The server has gone; the readers will notice.
            self._work.sendall(self._framer.encode(to_plain(message), blobs))

    def tell(self, message: Message, blobs: Sequence[Array] = ()) -> None:
        with self._telling, suppress(OSError):
            self._control.sendall(Framer(None, self._encoding).encode(to_plain(message), blobs))

    def calls(self) -> Iterator[tuple[Any, list[Any]]]:
        """Ends when the server has no more work."""
        return _messages(self._work, self._framer)

    def listen(
        self, on_message: Callable[[Message, list[Any]], None], on_closed: Callable[[], None]
    ) -> None:
        def read() -> None:
            with self._control:
                for message, blobs in _messages(self._control, Framer(None, self._encoding)):
                    on_message(message, blobs)
            on_closed()

        threading.Thread(target=read, name="kserve-v2 control", daemon=True).start()

    def close(self) -> None:
        with self._sending:
            self._work.close()


def _messages(connection: socket.socket, framer: Framer) -> Iterator[tuple[Any, list[Any]]]:
    with suppress(OSError):
        while data := connection.recv(1 << 16):
            for plain, blobs in framer.feed(data):
                yield from_plain(plain), blobs
                del plain, blobs  # An idle worker should not hold its last inputs.
