"""A call of `predict` whose inputs the server has merged, and whose outputs it will cut.

Most models never look at their callers, so the requests are built only if one does.
"""

import marshal
from collections.abc import Awaitable, Sequence
from typing import Any

from kserve_v2.api.context import Context, Request
from kserve_v2.api.model import Model, deliver
from kserve_v2.ipc.frames import pack, unpack
from kserve_v2.protocol.datatypes import Array
from kserve_v2.protocol.messages import Parameters
from kserve_v2.protocol.outputs import check_rows, conform_outputs
from kserve_v2.worker.call import Call


class MergedCall(Call):
    def admit(self, entries: Any, blobs: list[Any]) -> None:
        packed, self._rows, self.parameters, self.outputs, self._entries = entries
        self._inputs = unpack(packed, blobs)
        self._answer: tuple[Any, list[Array]] | None = None

    def run(self, model: Model) -> Awaitable[None] | None:
        result = model.predict(dict(self._inputs), _LazyContext(self))
        if self.requests or type(result) is not dict:
            return deliver(result, self.built_requests())
        tensors = conform_outputs(self._signature, result, self.outputs)
        if self._rows:
            check_rows(tensors, self._rows)
        blobs: list[Array] = []
        self._answer = pack(tensors, blobs), blobs
        return None

    def returned(self, error: BaseException | None) -> None:
        if self._answer is None:
            self.built_requests()
            super().returned(error)
        else:
            for request in self.requests:  # Another thread built them just as it answered.
                self.cancel(request)
            packed, blobs = self._answer
            self._state.channel.send(((), (self.id, None), packed), blobs)

    def built_requests(self) -> Sequence[Request]:
        with self._lock:
            if entries := self._entries:
                self._entries = None
                super().admit(marshal.loads(entries), [])
                for request in self.requests:
                    request.inputs = {
                        name: each[request.rows] if self._rows else each
                        for name, each in self._inputs.items()
                    }
                    if self._answer:  # A model kept its context, and looks at it late.
                        self._abandon(request)
            return self.requests


class _LazyContext(Context):
    __slots__ = ("_call",)

    def __init__(self, call: MergedCall) -> None:
        self._call = call

    @property
    def requests(self) -> Sequence[Request]:  # type: ignore[override]
        return self._call.built_requests()

    @property
    def parameters(self) -> Parameters:
        parameters: Parameters = self._call.parameters
        return parameters

    @property
    def outputs(self) -> tuple[str, ...]:
        outputs: tuple[str, ...] = self._call.outputs
        return outputs
