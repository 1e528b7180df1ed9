"""What a model sees of its callers."""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import parse_qsl

from kserve_v2.protocol.messages import Form, Parameters, RawHeaders, Tensors
from kserve_v2.protocol.schedule import UNSCHEDULED


class ReplyPath(Protocol):
    """The way from a request back to its caller. The worker provides it."""

    def send(self, requests: Sequence["Request"], outputs: Any, final: bool) -> None: ...
    def end(self, request: "Request", error: BaseException | None) -> None: ...
    async def drain(self, request: "Request") -> None: ...
    def follow_ups(self, request: "Request") -> AsyncIterator["Request"]: ...


@dataclass(frozen=True)
class SequenceState:
    """A request's place in its sequence."""

    id: int | str
    start: bool
    end: bool
    slot: int  # no other sequence of this instance has it, until this one ends
    state: dict[str, Any]  # the model's to fill; each request of the sequence gets the same one


class Request:
    """One caller's request.

    `predict` reads these in `context.requests`. A model that overrides `execute` also answers
    through them, from any thread, during the call or after it.
    """

    __slots__ = (
        "_headers",
        "_path",
        "bytes_were_text",
        "cancelled",
        "http",
        "id",
        "input_parameters",
        "inputs",
        "output_parameters",
        "outputs",
        "parameters",
        "query_string",
        "response_headers",
        "response_output_parameters",
        "response_parameters",
        "rows",
        "schedule",
        "sequence",
        "streaming",
    )

    def __init__(
        self,
        path: ReplyPath,
        id: str,
        parameters: Parameters,
        inputs: Tensors,
        outputs: tuple[str, ...],
        input_parameters: dict[str, Parameters],
        output_parameters: dict[str, Parameters],
        headers: RawHeaders,
        query: bytes,
        rows: slice,
    ) -> None:
        self._path = path
        self._headers = headers
        self.query_string = query
        self.id = id
        self.parameters = parameters
        self.inputs = inputs
        self.outputs = outputs
        self.input_parameters = input_parameters
        self.output_parameters = output_parameters
        self.rows = rows
        self.cancelled = self.streaming = self.bytes_were_text = False
        self.http: tuple[str, str] | None = None
        self.response_output_parameters: dict[str, Parameters] = {}
        self.schedule = UNSCHEDULED
        self.sequence: SequenceState | None = None
        self.response_headers: dict[str, str] = {}
        self.response_parameters: Parameters = {}

    @property
    def headers(self) -> dict[str, str]:
        """HTTP headers or gRPC metadata, by lower-case name. Repeats are joined with commas."""
        headers: dict[str, str] = {}
        for raw_name, raw_value in self._headers:
            name, value = raw_name.decode("latin-1"), _text(raw_value)
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        return headers

    @property
    def query(self) -> dict[str, str]:
        """The query string. Of a repeated key, the last value counts."""
        return dict(parse_qsl(_text(self.query_string), keep_blank_values=True))

    def send(self, outputs: Mapping[str, Any], *, final: bool = True) -> None:
        """Answer. Only a streaming model may pass `final=False`, and then send more."""
        self._path.send((self,), outputs, final)

    def finish(self) -> None:
        """End a stream with no further reply."""
        self._path.end(self, None)

    def fail(self, error: BaseException) -> None:
        """Fail this request alone."""
        self._path.end(self, error)

    async def drain(self) -> None:
        """Wait until a stream's reader has room. Off the event loop, `send` waits by itself."""
        await self._path.drain(self)

    def follow_ups(self) -> AsyncIterator["Request"]:
        """The later requests of a stream that this one began. They are answered through this."""
        return self._path.follow_ups(self)


def _text(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")


class Context:
    """What goes with one call of `predict`."""

    __slots__ = ("requests",)

    def __init__(self, requests: Sequence[Request]) -> None:
        self.requests = requests

    @property
    def parameters(self) -> Parameters:
        """The request parameters, which are the same for the whole batch."""
        return self.requests[0].parameters

    @property
    def outputs(self) -> tuple[str, ...]:
        """The outputs that someone asked for. Only these need to be returned."""
        return wanted_outputs(self.requests)

    @property
    def request(self) -> Request:
        """The only caller."""
        if len(self.requests) != 1:
            raise RuntimeError(
                f"context.request needs one caller, but this batch has {len(self.requests)}; "
                "use context.requests, or set max_batch_size = 0"
            )
        return self.requests[0]


def wanted_outputs(requests: Sequence[Request | Form]) -> tuple[str, ...]:
    wanted = requests[0].outputs
    for request in requests:
        if request.outputs != wanted:
            wanted = tuple(dict.fromkeys(wanted + request.outputs))
    return wanted


def send_merged(requests: Sequence[Request], outputs: Any) -> None:
    """Answer each request with its own rows of `outputs`."""
    requests[0]._path.send(requests, outputs, True)
