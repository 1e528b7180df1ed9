"""Requests and responses, as they are between the codecs."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from kserve_v2.protocol.datatypes import Array

Parameters: TypeAlias = dict[str, Any]
Tensors: TypeAlias = dict[str, Array]
# Lower-case names. They stay bytes because most models never read them.
RawHeaders: TypeAlias = list[tuple[bytes, bytes]]


@dataclass(slots=True)
class InferRequest:
    id: str
    parameters: Parameters
    inputs: Tensors
    outputs: tuple[str, ...]  # as asked for; empty means the model's defaults
    input_parameters: dict[str, Parameters]  # only for tensors that have some
    output_parameters: dict[str, Parameters]
    headers: RawHeaders
    query: bytes = b""
    wire_size: int = 0
    deadline: float | None = None  # on the monotonic clock


@dataclass(slots=True)
class InferResponse:
    outputs: Tensors | None  # None: a stream's bare end mark
    parameters: Parameters
    headers: dict[str, str]
    final: bool = True
    compute_seconds: float = 0.0
    # The scheduler fills in the rest.
    model_name: str = ""
    model_version: str = ""
    id: str = ""
    queue_seconds: float = 0.0
