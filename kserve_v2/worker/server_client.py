"""The worker's side of what a model asks of the server through `self.server`."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import count
from queue import SimpleQueue
from typing import Any

from kserve_v2.api.handle import Deliver, Reply
from kserve_v2.api.questions import (
    Infer,
    IsReady,
    Load,
    Question,
    Unload,
    UpdateMetric,
)
from kserve_v2.ipc.frames import pack, unpack
from kserve_v2.ipc.messages import (
    Answer,
    Cancel,
    Credit,
    FollowUp,
    InferReply,
)
from kserve_v2.protocol.datatypes import Array
from kserve_v2.protocol.errors import ServingError, Unavailable
from kserve_v2.protocol.outputs import conform_outputs
from kserve_v2.protocol.specs import Signature
from kserve_v2.worker.channel import ServerChannel
from kserve_v2.worker.forks import Forks
from kserve_v2.worker.imports import ModelImports
from kserve_v2.worker.sanitize import clean_parameters

_ANY_TENSORS = Signature("", (), ())


class ServerClient:
    def __init__(self, channel: ServerChannel, model_name: str) -> None:
        self.can_call_itself = True
        self._model_name = model_name
        self._closed = False
        self._loading: tuple[ModelImports, int] | None = None  # with the thread that loads
        self._begin(channel)

    def _begin(self, channel: ServerChannel) -> None:
        self._channel = channel
        self._pid = os.getpid()
        self._first_number = (self._pid << 40) + 1  # A forked child's must differ from ours.
        self._numbers = count(self._first_number)
        self._waiting: dict[int, Deliver] = {}
        self._forks = Forks(channel)
        # A cancellation may come from the garbage collector, in the middle of another message.
        self._cancellations: SimpleQueue[int | None] = SimpleQueue()

    def serve_forks(self) -> None:
        """From now on, a forked child asks through this process."""

        def in_child() -> None:
            self._begin(channel := self._forks.in_child())
            channel.listen(self.answered, self.close)

        os.register_at_fork(
            before=lambda: self._forks.before(),
            after_in_parent=lambda: self._forks.in_parent(),
            after_in_child=in_child,
        )

    @contextmanager
    def loading(self, imports: ModelImports) -> Iterator[None]:
        self._loading = imports, threading.get_ident()
        try:
            yield
        finally:
            self._loading = None

    def waiting_on(self, question: Question) -> AbstractContextManager[None]:
        if loading := self._loading:
            imports, thread = loading
            if isinstance(question, Load | Unload):
                if question.model == self._model_name:
                    raise ServingError("a model cannot load or unload itself while it loads")
                return imports.set_aside()
            if isinstance(question, IsReady) and threading.get_ident() == thread:
                return imports.set_aside()
        return nullcontext()

    def ask(self, question: Question, deliver: Deliver) -> int:
        if os.getpid() != self._pid:
            raise ServingError(
                'a child process cannot reach the server under isolation = "thread"; '
                "use threads, or give the model its own process"
            )
        blobs: list[Array] = []
        if isinstance(question, Infer):
            question = self._packed(question, blobs)
        number = next(self._numbers)
        if number == self._first_number:
            threading.Thread(target=self._send_cancellations, daemon=True).start()
        self._waiting[number] = deliver
        self._channel.tell(question._replace(number=number), blobs)
        if self._closed:
            self.close()
        return number

    def acknowledge(self, number: int) -> None:
        self._channel.tell(Credit(number))

    def cancel(self, number: int) -> None:
        self._waiting.pop(number, None)
        self._cancellations.put(number)

    def update_metric(self, update: UpdateMetric) -> None:
        self._channel.tell(update)

    def answered(self, message: Any, blobs: list[Any]) -> None:
        if self._forks.pass_on(message, blobs):
            return
        value: Any = None
        final = True
        match message:
            case Answer():
                value = ServingError(*message.error) if message.error else message.value
            case FollowUp():
                value = message._replace(inputs=unpack(message.inputs, blobs))
            case InferReply(_, outputs, parameters, version, final) if outputs is not None:
                value = Reply(unpack(outputs, blobs), parameters, version, final)
        number = message.number
        if deliver := self._waiting.pop(number, None) if final else self._waiting.get(number):
            deliver(value, final)

    def close(self) -> None:
        self._closed = True
        self._cancellations.put(None)
        for number in list(self._waiting):
            if deliver := self._waiting.pop(number, None):
                deliver(Unavailable("the server is stopping"), True)

    def _packed(self, question: Infer, blobs: list[Array]) -> Infer:
        if question.model == self._model_name and not (question.version or self.can_call_itself):
            raise ServingError("a model with one instance would wait for ever if it called itself")
        try:
            packed = pack(conform_outputs(_ANY_TENSORS, question.inputs, ()), blobs)
        except ServingError as error:
            raise ValueError(f"inputs must be arrays by name ({error})") from None
        return question._replace(inputs=packed, parameters=clean_parameters(question.parameters))

    def _send_cancellations(self) -> None:
        while (number := self._cancellations.get()) is not None:
            self._channel.tell(Cancel(number))
