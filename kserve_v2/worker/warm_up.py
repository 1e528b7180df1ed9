"""Runs a model's warm-up calls, before it is ready."""

from collections.abc import AsyncIterator, Mapping, Sequence
from queue import SimpleQueue
from typing import Any

import numpy as np

from kserve_v2.api.context import Request, SequenceState
from kserve_v2.ipc.description import Description
from kserve_v2.protocol.errors import LoadError
from kserve_v2.protocol.parameters import take_declared


class WarmUp:
    """The requests of one call. Their answers go nowhere."""

    def __init__(self, description: Description, batch: Sequence[Mapping[str, Any]]) -> None:
        self._endings: SimpleQueue[BaseException | None] = SimpleQueue()
        self.requests = []
        outputs, start = description.signature.default_outputs, 0
        for slot, given in enumerate(batch):
            inputs = {name: np.array(value) for name, value in given.items()}
            rows = slice(None)
            if description.settings.max_batch_size and inputs:
                rows = slice(start, start := start + len(next(iter(inputs.values()))))
            defaults = take_declared(description.signature.parameters, {})
            request = Request(self, "", defaults, inputs, outputs, {}, {}, [], b"", rows)
            if description.settings.sequences:
                request.sequence = SequenceState(0, True, True, slot, {})
            self.requests.append(request)

    def wait(self) -> None:
        for _ in self.requests:
            if error := self._endings.get():
                raise LoadError(f"a warm-up request failed: {error}")

    def send(self, requests: Sequence[Request], outputs: Any, final: bool) -> None:
        for _ in requests if final else ():
            self._endings.put(None)

    def end(self, request: Request, error: BaseException | None) -> None:
        self._endings.put(error)

    async def drain(self, request: Request) -> None:
        pass

    def follow_ups(self, request: Request) -> AsyncIterator[Request]:
        raise LoadError("a warm-up request is not a stream")
