"""Iterative sequences: a request runs again and again, until the model stops rescheduling it."""

import threading
from collections import deque
from collections.abc import Callable
from itertools import count

from kserve_v2_adapters.triton.config_file import Config
from kserve_v2_adapters.triton.pb_utils.requests import IncomingRequest
from kserve_v2_adapters.triton.sequences import SequenceInputs


class Iterations:
    """It has a thread of its own, so that new requests join between two steps."""

    def __init__(
        self, run: Callable[[list[IncomingRequest]], None], inputs: SequenceInputs, config: Config
    ) -> None:
        self._run = run
        self._inputs = inputs
        self._batch_size = max(config["max_batch_size"], 1)
        oldest = config["sequence_batching"].get("oldest", {})
        self._room = threading.Semaphore(oldest.get("max_candidate_sequences") or self._batch_size)
        self._ids = count(1)
        self._waiting: deque[IncomingRequest] = deque()
        self._arrived = threading.Condition()
        threading.Thread(target=self._iterate, name="iterations", daemon=True).start()

    def add(self, requests: list[IncomingRequest]) -> None:
        for request in requests:
            self._room.acquire()
            request.sequence_id = request.sequence_id or next(self._ids)
            request.set_flags(1)
            with self._arrived:
                self._waiting.append(request)
                self._arrived.notify()

    def _iterate(self) -> None:
        while True:
            with self._arrived:
                self._arrived.wait_for(lambda: self._waiting)
                size = min(len(self._waiting), self._batch_size)
                batch = [self._waiting.popleft() for _ in range(size)]
            self._step(batch)
            del batch

    def _step(self, batch: list[IncomingRequest]) -> None:
        try:
            for request in batch:
                request.is_rescheduled = False
                request.replace_inputs(
                    self._inputs.controls(request.sequence_id, bool(request.flags()), False)
                )
            self._run(batch)
        except Exception as error:
            for request in batch:
                request.is_rescheduled = False
                request.fail(error)
        for request in batch:
            if request.is_rescheduled and not request.is_cancelled():
                request.set_flags(0)
                self._waiting.append(request)
            else:
                self._room.release()
