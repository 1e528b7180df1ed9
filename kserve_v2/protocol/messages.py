"""Requests and responses, as they are between the codecs, and who hears of them."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from kserve_v2.protocol.datatypes import Array
from kserve_v2.protocol.errors import ServingError
from kserve_v2.protocol.schedule import UNSCHEDULED, Schedule

Parameters: TypeAlias = dict[str, Any]
Tensors: TypeAlias = dict[str, Array]
# The name, dtype and shape of each tensor.
TensorTypes: TypeAlias = tuple[tuple[str, Any, tuple[int, ...]], ...]
# Lower-case names. They stay bytes because most models never read them.
RawHeaders: TypeAlias = Sequence[tuple[bytes, bytes]]

# A tensor with this parameter has its data in shared memory, and none in the message.
REGION = "shared_memory_region"
# Under a dialect with loose shapes: the shape on the wire, where it is not the array's.
DECLARED_SHAPE = "declared_shape"


@dataclass(slots=True, eq=False)
class Form:
    """All that a request says, but for its values, its id and its headers.

    Callers send the same few forms again and again, so requests share one, and what follows from
    it is worked out once. Nobody changes a form: `dataclasses.replace` makes another.
    """

    inputs: TensorTypes
    parameters: Parameters = field(default_factory=dict)
    outputs: tuple[str, ...] = ()  # as asked for; empty means the model's defaults
    input_parameters: dict[str, Parameters] = field(default_factory=dict)  # of those that have any
    output_parameters: dict[str, Parameters] = field(default_factory=dict)
    # Where the service and the scheduler keep what they have worked out.
    plan: Any = field(default=None, init=False)
    measures: Any = field(default=None, init=False)


@dataclass(slots=True)
class InferRequest:
    form: Form
    inputs: Tensors  # without those in shared memory, until the service has read them
    id: str = ""
    bytes_were_text: bool = False
    headers: RawHeaders = ()
    query: bytes = b""
    wire_size: int = 0
    deadline: float | None = None  # on the monotonic clock
    schedule: Schedule = UNSCHEDULED
    streaming: bool = False  # it asks for a stream, of a model that streams on request
    http: tuple[str, str] | None = None  # the method and path, on a model's own route
    # Reads the next request of the same stream; None at its end.
    read_more: "Callable[[], Awaitable[InferRequest | None]] | None" = None


def types_of(tensors: Tensors) -> TensorTypes:
    return tuple([(name, each.dtype, each.shape) for name, each in tensors.items()])


@dataclass(slots=True)
class InferResponse:
    outputs: Tensors | None  # None: a stream's bare end mark
    parameters: Parameters
    headers: dict[str, str]
    final: bool = True
    compute_seconds: float = 0.0
    output_parameters: dict[str, Parameters] | None = None
    # The scheduler fills in the rest.
    model_name: str = ""
    model_version: str = ""
    id: str = ""
    queue_seconds: float = 0.0


class Listener(Protocol):
    """The caller's side of a request. It hears a final response or an error, never both.

    It hears nothing until the call that took the request has returned.
    If `on_response` raises, the request fails with that error.
    """

    def on_response(self, response: InferResponse) -> None: ...
    def on_error(self, error: ServingError) -> None: ...


class Handle(Protocol):
    """The caller's hold on a request that was accepted."""

    def cancel(self) -> None:
        """The caller has left. What has not started never runs."""

    def acknowledge(self) -> None:
        """The caller has taken one of a stream's replies, so the model may make another."""
