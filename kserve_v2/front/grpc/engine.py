"""The seam between our methods and whatever speaks HTTP/2 for them.

Messages cross it as bytes. A method fails its call by raising a ServingError, and is
cancelled when its caller leaves.
"""

import base64
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from kserve_v2.engine.options import Options
from kserve_v2.observability.failures import HEADER, report_failure
from kserve_v2.protocol.errors import ServingError
from kserve_v2.protocol.messages import Handle, RawHeaders

MAX_PENDING_CALLS = 20_000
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
    def bind(self, address: str, credentials: Any = None) -> int:
        """Returns the port. Raises OSError if it cannot be had."""

    async def start(self) -> None: ...

    async def stop(self, grace: float) -> None:
        """Refuse new calls, and give those running this long to finish."""


def server_options(options: Options) -> dict[str, int]:
    max_request_bytes = options.max_grpc_request_bytes or options.max_request_bytes
    age = int((options.max_connection_age_secs or 0) * 1000)
    return {
        **({"grpc.max_connection_age_ms": min(age, (1 << 31) - 1)} if age else {}),
        "grpc.max_receive_message_length": min(max_request_bytes, (1 << 31) - 1),
        "grpc.max_send_message_length": -1,
        "grpc.max_metadata_size": 1 << 16,  # as for REST; tokens outgrow the default 8 KiB
        "grpc.so_reuseport": 0,  # or a taken port would be shared in silence
        # Past 1,000 calls that the loop has yet to take, gRPC would cancel some at random.
        "grpc.server.max_pending_requests": MAX_PENDING_CALLS,
        "grpc.server.max_pending_requests_hard_limit": MAX_PENDING_CALLS,
        # Clients that ping to keep a connection alive are not to be sent away.
        "grpc.keepalive_permit_without_calls": 1,
        "grpc.http2.min_ping_interval_without_data_ms": 1000,
        "grpc.enable_channelz": 0,
    }


def raw_headers(metadata: Iterable[Any]) -> RawHeaders:
    return [
        (name.encode(), base64.b64encode(value) if type(value) is bytes else value.encode())
        for name, value in metadata
    ]


def details_of(error: ServingError, rpc: Rpc) -> str:
    """It also logs the failure, and puts its id in the call's metadata."""
    id, message = report_failure(error, rpc.headers, rpc.request_id)
    rpc.set_reply_headers({HEADER: id})
    return message.encode(errors="replace")[:_MOST_DETAIL_BYTES].decode(errors="ignore")
