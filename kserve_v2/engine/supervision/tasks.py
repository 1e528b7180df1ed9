"""The work that an instance is given, and the message that takes it to the worker."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from time import monotonic
from typing import Any, Protocol

import numpy as np

from kserve_v2.api.context import wanted_outputs
from kserve_v2.ipc.encodings import Encoding
from kserve_v2.ipc.frames import pack
from kserve_v2.ipc.messages import (
    Run,
    pack_callers,
)
from kserve_v2.protocol.datatypes import Array
from kserve_v2.protocol.errors import ServingError
from kserve_v2.protocol.messages import InferRequest, InferResponse, Tensors

_CREDENTIALS = frozenset({b"authorization", b"proxy-authorization", b"cookie"})


class CallHolder(Protocol):
    """The instance that runs a call."""

    def cancel(self, task: "Task") -> None: ...

    def acknowledge(self, task: "Task") -> None: ...


class Task(ABC):
    """A request, or some rows of one, as an instance runs it."""

    request: InferRequest
    inputs: Tensors
    rows: int  # 0 if the model is not batched
    sequence_slot: tuple[int, int] | None  # its sequence's slot and serial number
    call: "RunningCall | None"
    ticket: int
    resent: bool  # to another worker, after one died without reading it
    unread: int  # a stream's replies that its reader has yet to take

    @abstractmethod
    def respond(self, response: InferResponse) -> None: ...

    @abstractmethod
    def fail(self, error: ServingError) -> None: ...


class Owner(Protocol):
    """Who hands an instance its work."""

    def instances_changed(self) -> None: ...
    def fail_waiting(self, error: ServingError) -> None: ...
    def count_answers(self, now: float) -> None: ...

    def call_returned(self, call: "RunningCall", seconds: float) -> None: ...
    def call_raised(self, tasks: list[Any], error: ServingError, merged: bool) -> None: ...
    def call_never_started(self, tasks: list[Any], error: ServingError) -> None: ...


class RunningCall:
    """A task belongs to it until the task's `call` is something else."""

    __slots__ = (
        "heard",
        "id",
        "instance",
        "open",
        "overdue",
        "returned",
        "rows",
        "started",
        "tasks",
    )

    def __init__(self, instance: CallHolder, call_id: int, tasks: Sequence[Task]) -> None:
        self.instance = instance
        self.id, self.tasks, self.open = call_id, tasks, len(tasks)
        self.started = self.heard = monotonic()
        self.returned = self.overdue = False
        rows = 0
        for ticket, task in enumerate(tasks, call_id):
            task.call, task.ticket = self, ticket
            rows += task.rows
        self.rows = rows  # 0 if the model is not batched

    def task_with(self, ticket: int) -> Task | None:
        index = ticket - self.id
        is_ours = 0 <= index < len(self.tasks) and self.tasks[index].call is self
        return self.tasks[index] if is_ours else None

    def message(
        self, join: bool, with_credentials: bool, encoding: Encoding, blobs: list[Array]
    ) -> Run:
        tasks = self.tasks
        form, first = tasks[0].request.form, tasks[0].inputs
        if len(tasks) == 1:
            inputs, wanted = [pack(first, blobs)], form.outputs
        else:
            forms = dict.fromkeys([task.request.form for task in tasks])
            wanted = wanted_outputs(list(forms))
            if join:
                joined = {name: np.concatenate([t.inputs[name] for t in tasks]) for name in first}
                inputs = [pack(joined, blobs)]
            else:
                inputs = [pack(task.inputs, blobs) for task in tasks]
        callers = pack_callers(tasks, encoding)
        # One search of the whole is cheaper than a look at each header.
        if (
            not with_credentials
            and max(callers.find(b"authorization"), callers.find(b"cookie")) > 0
        ):
            for request in (task.request for task in tasks):
                request.headers = [each for each in request.headers if each[0] not in _CREDENTIALS]
            callers = pack_callers(tasks, encoding)
        return Run(self.id, len(tasks), self.rows, inputs, form.parameters, wanted, callers)
