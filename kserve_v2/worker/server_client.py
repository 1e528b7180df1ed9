"""The worker's side of what a model asks of the server through `self.server`."""

import threading
from itertools import count
from queue import SimpleQueue
from typing import Any

from kserve_v2.api.handle import Deliver, Reply
from kserve_v2.api.questions import (
    Infer,
    Question,
    UpdateMetric,
)
from kserve_v2.ipc.frames import pack, unpack
from kserve_v2.ipc.messages import (
    Answer,
    Answers,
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
from kserve_v2.worker.sanitize import clean_parameters

_ANY_TENSORS = Signature("", (), ())


class ServerClient:
    def __init__(self, channel: ServerChannel, model_name: str) -> None:
        self.can_call_itself = True
        self._channel = channel
        self._model_name = model_name
        self._numbers = count(1)
        self._waiting: dict[int, Deliver] = {}
        self._closed = False
        # A cancellation may come from the garbage collector, in the middle of another message.
        self._cancellations: SimpleQueue[int | None] = SimpleQueue()

    def ask(self, question: Question, deliver: Deliver) -> int:
        blobs: list[Array] = []
        if isinstance(question, Infer):
            question = self._packed(question, blobs)
        number = next(self._numbers)
        if number == 1:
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

    def answered(self, message: Answers, blobs: list[Any]) -> None:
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
