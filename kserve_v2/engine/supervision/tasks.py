"""The work that an instance is given, and the message that takes it to the worker."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from time import monotonic
from typing import Any, Protocol

import numpy as np

from kserve_v2.api.context import wanted_outputs
from kserve_v2.ipc.frames import pack
from kserve_v2.ipc.messages import (
    Run,
    pack_callers,
)
from kserve_v2.protocol.datatypes import Array
from kserve_v2.protocol.errors import ServingError
from kserve_v2.protocol.messages import InferRequest, InferResponse, Tensors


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


def pack_tasks(call: int, tasks: Sequence[Task], join: bool, blobs: list[Array]) -> Run:
    first = tasks[0]
    inputs, rows, wanted = [first.inputs], first.rows, first.request.outputs
    if len(tasks) > 1:
        inputs = [task.inputs for task in tasks]
        if join:
            inputs = [{name: np.concatenate([each[name] for each in inputs]) for name in inputs[0]}]
        rows, wanted = sum(task.rows for task in tasks), wanted_outputs([t.request for t in tasks])
    packed = [pack(each, blobs) for each in inputs]
    return Run(
        call, len(tasks), rows, packed, first.request.parameters, wanted, pack_callers(tasks)
    )
