"""The seam between our methods and whatever speaks HTTP/2 for them.

Messages cross it as bytes. A method fails its call by raising a ServingError, and is
cancelled when its caller leaves.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

from kserve_v2.protocol.messages import RawHeaders


class Rpc(Protocol):
    @property
    def headers(self) -> RawHeaders: ...

    @property
    def deadline(self) -> float | None:
        """On the monotonic clock."""

    def set_reply_headers(self, headers: Mapping[str, str]) -> None:
        """Send these as trailing metadata, and as initial metadata if there is still time."""

    async def read(self) -> bytes | None:
        """A stream's next request, or None at its end or once the engine is stopping.

        A stream that was cut short like that ends with UNAVAILABLE when its method returns.
        """

    async def write(self, message: bytes) -> None:
        """Returns once the reader's flow control has let the message go. One at a time."""


Unary: TypeAlias = Callable[[bytes, Rpc], Awaitable[bytes]]
Streaming: TypeAlias = Callable[[Rpc], Awaitable[None]]


@dataclass
class Methods:
    """By path: "/<service>/<method>"."""

    unary: dict[str, Unary] = field(default_factory=dict)
    streaming: dict[str, Streaming] = field(default_factory=dict)


class Engine(Protocol):
    def bind(self, address: str) -> int:
        """Returns the port. Raises OSError if it cannot be had."""

    async def start(self) -> None: ...

    async def stop(self, grace: float) -> None:
        """Refuse new calls, and give those running this long to finish."""
