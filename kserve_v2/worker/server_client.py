"""The worker's side of what a model asks of the server through `self.server`."""

import threading
from itertools import count
from queue import SimpleQueue
from typing import Any

from kserve_v2.api.handle import Deliver, Reply
from kserve_v2.ipc.frames import CANCEL, pack, unpack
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

    def ask(self, kind: str, question: Any, deliver: Deliver) -> int:
        blobs: list[Array] = []
        if kind == "infer":
            question = self._packed(blobs, *question)
        number = next(self._numbers)
        if number == 1:
            threading.Thread(target=self._send_cancellations, daemon=True).start()
        self._waiting[number] = deliver
        self._channel.tell((kind, number, question), blobs)
        if self._closed:
            self.close()
        return number

    def tell(self, kind: str, number: int, payload: Any = None) -> None:
        if kind == CANCEL:
            self._waiting.pop(number, None)
            self._cancellations.put(number)
        else:
            self._channel.tell((kind, number, payload))

    def answered(self, number: int, payload: Any, blobs: list[Any]) -> None:
        value, final, error = payload
        deliver = self._waiting.pop(number, None) if final else self._waiting.get(number)
        if deliver is None:
            return
        if error:
            value = ServingError(*error)
        elif type(value) is tuple:
            value = Reply(unpack(value[0], blobs), value[1], value[2], final)
        elif type(value) is dict:  # a follow-up request
            value["inputs"] = unpack(value["inputs"], blobs)
        deliver(value, final)

    def close(self) -> None:
        self._closed = True
        self._cancellations.put(None)
        for number in list(self._waiting):
            if deliver := self._waiting.pop(number, None):
                deliver(Unavailable("the server is stopping"), True)

    def _packed(
        self, blobs: list[Array], inputs: Any, parameters: Any, can_stream: bool, *names: Any
    ) -> Any:
        if names[0] == self._model_name and not names[1] and not self.can_call_itself:
            raise ServingError("a model with one instance would wait for ever if it called itself")
        try:
            packed = pack(conform_outputs(_ANY_TENSORS, inputs, ()), blobs)
        except ServingError as error:
            raise ValueError(f"inputs must be arrays by name ({error})") from None
        return packed, clean_parameters(parameters), can_stream, *names

    def _send_cancellations(self) -> None:
        while (number := self._cancellations.get()) is not None:
            self._channel.tell((CANCEL, number, None))
