"""What a model's handle asks of the server. `number` pairs each question with its answers."""

from typing import Any, NamedTuple, TypeAlias

from kserve_v2.protocol.messages import Parameters

# A metric's name, and its labels in order.
Series: TypeAlias = tuple[str, tuple[tuple[str, str], ...]]


class Infer(NamedTuple):
    model: str
    version: str
    inputs: Any  # the model's own values, until the worker packs them
    outputs: tuple[str, ...]
    parameters: Parameters
    id: str
    can_stream: bool
    number: int = 0


class IsReady(NamedTuple):
    model: str
    version: str
    number: int = 0


class Load(NamedTuple):
    model: str
    parameters: Parameters
    number: int = 0


class Unload(NamedTuple):
    model: str
    parameters: Parameters
    number: int = 0


class CheckSettings(NamedTuple):
    values: dict[str, Any]
    number: int = 0


class CompleteConfig(NamedTuple):
    config: dict[str, Any]
    number: int = 0


class NextRequest(NamedTuple):
    """Of the stream that the request with this ticket began."""

    ticket: int
    number: int = 0


class MakeMetric(NamedTuple):
    series: Series
    kind: str
    description: str
    bounds: tuple[float, ...]
    number: int = 0


class ReadMetric(NamedTuple):
    series: Series
    number: int = 0


class UpdateMetric(NamedTuple):
    """It gets no answer."""

    series: Series
    how: str
    value: float
    times: int


Question: TypeAlias = (
    Infer
    | IsReady
    | Load
    | Unload
    | CheckSettings
    | CompleteConfig
    | NextRequest
    | MakeMetric
    | ReadMetric
)
