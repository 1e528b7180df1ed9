"""Every message between the front process and a worker, but the questions of `api.questions`.

Calls and their results use the work socket. All else uses the control socket, which a thread of
the worker reads, so that it is heard while the model is busy.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias, get_args

from kserve_v2.api.questions import Question, UpdateMetric
from kserve_v2.ipc.encodings import NATIVE, PORTABLE, PORTABLE_MARK, Encoding
from kserve_v2.ipc.frames import Packed
from kserve_v2.protocol.messages import InferRequest, Parameters, RawHeaders
from kserve_v2.protocol.schedule import UNSCHEDULED

# How many of a stream's replies may be on their way before the model has to wait.
STREAM_WINDOW = 8

ErrorArguments: TypeAlias = tuple[str, int, str]  # of a ServingError


class Loaded(NamedTuple):
    description: dict[str, Any]


class LoadFailed(NamedTuple):
    reason: str


class LoadTimeout(NamedTuple):
    milliseconds: float


class Run(NamedTuple):
    """One call into the model. Its requests have the tickets from `call` upwards."""

    call: int
    size: int  # in requests
    rows: int  # 0 if the model is not batched
    inputs: list[Packed]  # of the whole batch; or of each request, if they cannot be joined
    parameters: Parameters
    outputs: tuple[str, ...]  # all that any request wants
    callers: bytes  # Most models never look at them, so they are unpacked on demand.


class Caller(NamedTuple):
    """One request of a call, without its tensors."""

    id: str
    headers: RawHeaders
    query: bytes
    rows: int
    bytes_were_text: bool
    parameters: Parameters
    outputs: tuple[str, ...]
    input_parameters: dict[str, Parameters]
    output_parameters: dict[str, Parameters]
    schedule: tuple[Any, ...] | None
    sequence_slot: tuple[int, int] | None  # with the sequence's serial number
    streaming: bool
    http: tuple[str, str] | None


class _Task(Protocol):
    request: InferRequest
    rows: int
    sequence_slot: tuple[int, int] | None


def pack_callers(tasks: Sequence[_Task], encoding: Encoding) -> bytes:
    """As bare tuples, because a Caller for each would slow every request."""
    callers = [
        (
            (request := task.request).id,
            request.headers,
            request.query,
            task.rows,
            request.bytes_were_text,
            (form := request.form).parameters,
            form.outputs,
            form.input_parameters,
            form.output_parameters,
            None if request.schedule is UNSCHEDULED else tuple(request.schedule),
            task.sequence_slot,
            request.streaming,
            request.http,
        )
        for task in tasks
    ]
    return encoding.dumps(callers, encoding.version)


def unpack_callers(packed: bytes) -> list[Caller]:
    encoding = PORTABLE if packed.startswith(PORTABLE_MARK) else NATIVE
    return list(map(partial(tuple.__new__, Caller), encoding.loads(packed)))


class Answered(NamedTuple):
    """The call has returned, and these outputs answer all of its requests."""

    call: int
    outputs: Packed


class Reply(NamedTuple):
    """To one request."""

    ticket: int
    outputs: Packed | None  # None for an error, or a stream's bare end mark
    final: bool
    parameters: Parameters
    headers: dict[str, str]
    output_parameters: dict[str, Parameters] | None
    error: ErrorArguments | None


class Replied(NamedTuple):
    """Some replies of a call, and whether the model's method has now returned or raised."""

    call: int
    replies: list[tuple[Any, ...]]  # the fields of each Reply
    returned: bool
    raised: ErrorArguments | None


class Cancel(NamedTuple):
    number: int  # a request's ticket; from a worker, a question's number


class Credit(NamedTuple):
    """A stream's reader has taken one reply."""

    number: int  # as for Cancel


class DropSequence(NamedTuple):
    slot: int
    serial: int


class LogSettings(NamedTuple):
    values: dict[str, Any]


class Probe(NamedTuple):
    """Asks the model's `report_ready`, or its `report_held_ready` about this name."""

    name: str


class ProbeResult(NamedTuple):
    name: str
    ready: bool


class Answer(NamedTuple):
    """The last word on a question."""

    number: int
    value: bool | float | dict[str, Any] | None = None
    error: ErrorArguments | None = None


class InferReply(NamedTuple):
    number: int
    outputs: Packed | None
    parameters: Parameters
    model_version: str
    final: bool


class FollowUp(NamedTuple):
    """It answers NextRequest."""

    number: int
    id: str
    parameters: Parameters
    inputs: Any  # packed, until the worker has unpacked them
    outputs: tuple[str, ...]
    input_parameters: dict[str, Parameters]
    output_parameters: dict[str, Parameters]


_Work: TypeAlias = Loaded | LoadFailed | Run | Answered | Replied
_Control: TypeAlias = (
    Cancel | Credit | DropSequence | LoadTimeout | LogSettings | Probe | ProbeResult
)
Answers: TypeAlias = Answer | InferReply | FollowUp
Message: TypeAlias = _Work | _Control | Question | UpdateMetric | Answers

_BY_NAME = {kind.__name__: kind for kind in get_args(Message)}


def to_plain(message: Message) -> tuple[Any, ...]:
    return type(message).__name__, *message


def from_plain(plain: tuple[Any, ...]) -> Message:
    message: Message = tuple.__new__(_BY_NAME[plain[0]], plain[1:])
    return message
