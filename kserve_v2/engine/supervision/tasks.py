"""The work that an instance is given, and the message that takes it to the worker."""

import marshal
from abc import ABC, abstractmethod
from collections.abc import Sequence
from time import monotonic
from typing import Any, Protocol

import numpy as np

from kserve_v2.api.context import wanted_outputs
from kserve_v2.ipc.frames import pack
from kserve_v2.protocol.datatypes import Array
from kserve_v2.protocol.errors import ServingError
from kserve_v2.protocol.messages import InferRequest, InferResponse, Tensors
from kserve_v2.protocol.schedule import UNSCHEDULED


class CallHolder(Protocol):
    """The instance that runs a call."""

    def cancel(self, task: "Task") -> None: ...

    def acknowledge(self, task: "Task") -> None: ...


class Task(ABC):
    """A request, or some rows of one, as an instance runs it."""

    __slots__ = ("call", "inputs", "request", "rows", "sequence_slot", "ticket", "unread")
    request: InferRequest
    inputs: Tensors
    rows: int  # 0 if the model is not batched
    sequence_slot: tuple[int, int] | None  # its sequence's slot and serial number
    call: "RunningCall | None"
    ticket: int
    unread: int  # a stream's replies that its reader has yet to take

    @abstractmethod
    def respond(self, response: InferResponse) -> None: ...

    @abstractmethod
    def fail(self, error: ServingError) -> None: ...


class Owner(Protocol):
    """Who hands an instance its work."""

    def instances_changed(self) -> None: ...
    def fail_waiting(self, error: ServingError) -> None: ...
    def call_returned(self, call: "RunningCall", seconds: float) -> None: ...
    def call_raised(self, tasks: list[Any], error: ServingError, merged: bool) -> None: ...
    def call_never_started(self, tasks: list[Any], error: ServingError) -> None: ...


class RunningCall:
    __slots__ = (
        "heard",
        "id",
        "instance",
        "open",
        "overdue",
        "returned",
        "rows",
        "size",
        "started",
    )

    def __init__(self, instance: CallHolder, call_id: int, size: int) -> None:
        self.instance = instance
        self.id = call_id
        self.size = self.open = size
        self.rows: list[int] = []  # of each task
        self.started = self.heard = monotonic()
        self.returned = self.overdue = False


def pack_tasks(tasks: Sequence[Task], merge: bool, blobs: list[Array]) -> Any:
    """A list for a Call to admit, or a tuple for a MergedCall."""
    entries = []
    for task in tasks:
        request, unusual = task.request, None
        if request.schedule is not UNSCHEDULED or request.streaming or request.http:
            unusual = tuple(request.schedule), task.sequence_slot, request.streaming, request.http
        entries.append(
            (
                request.id,
                request.parameters,
                () if merge else pack(task.inputs, blobs),
                task.rows,
                request.bytes_were_text,
                unusual,
                request.outputs,
                request.input_parameters,
                request.output_parameters,
                request.headers,
                request.query,
            )
        )
    if not merge:
        return entries
    first = tasks[0]
    inputs, rows, wanted = first.inputs, first.rows, first.request.outputs
    if len(tasks) > 1:
        inputs = {name: np.concatenate([task.inputs[name] for task in tasks]) for name in inputs}
        rows, wanted = sum(task.rows for task in tasks), wanted_outputs([t.request for t in tasks])
    return pack(inputs, blobs), rows, first.request.parameters, wanted, marshal.dumps(entries, 2)
