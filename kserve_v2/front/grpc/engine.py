"""The seam between our methods and whatever speaks HTTP/2 for them.

Messages cross it as bytes. A method fails its call by raising a ServingError, and is
cancelled when its caller leaves.
"""

import socket
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

from kserve_v2.engine.options import Options
from kserve_v2.front.tls import Tls
from kserve_v2.observability.failures import HEADER, report_failure
from kserve_v2.protocol.errors import ServingError
from kserve_v2.protocol.messages import Handle, RawHeaders

MAX_METADATA_BYTES = 1 << 16  # as for REST; tokens outgrow the usual 8 KiB
# A status travels in metadata, percent-encoded, and clients refuse more than 8 KiB of that.
_MOST_DETAIL_BYTES = 2000


class Rpc(Protocol):
    request_id: str  # of its inference request, once that is known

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

    def bytes_sent(self) -> int:
        """A count that grows as the caller reads."""

    def drop(self) -> None:
        """End the call now, as its caller does not read."""


Unary: TypeAlias = Callable[[bytes, Rpc], Awaitable[bytes]]
Streaming: TypeAlias = Callable[[Rpc], Awaitable[None]]
# A unary method that needs no task: it hands its outcome to the function that it is given.
Direct: TypeAlias = Callable[[bytes, Rpc, Callable[[bytes | ServingError], None]], Handle]


@dataclass
class Methods:
    """By path: "/<service>/<method>". Each direct method is among the unary ones too."""

    unary: dict[str, Unary] = field(default_factory=dict)
    streaming: dict[str, Streaming] = field(default_factory=dict)
    direct: dict[str, Direct] = field(default_factory=dict)


class Engine(Protocol):
    async def start(self, listening: socket.socket, tls: Tls | None) -> int:
        """Returns the port. Raises OSError if it cannot be had."""

    async def stop(self, grace: float) -> None:
        """Refuse new calls, and give those running this long to finish."""


def request_limit(options: Options) -> int:
    return options.max_grpc_request_bytes or options.max_request_bytes


def connection_age(options: Options) -> float | None:
    return options.max_grpc_connection_age_secs or options.max_connection_age_secs


def details_of(error: ServingError, rpc: Rpc) -> str:
    """It also logs the failure, and puts its id in the call's metadata."""
    id, message = report_failure(error, rpc.headers, rpc.request_id)
    rpc.set_reply_headers({HEADER: id})
    return message.encode(errors="replace")[:_MOST_DETAIL_BYTES].decode(errors="ignore")
