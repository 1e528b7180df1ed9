"""Iterative sequences: a request runs again and again, until the model stops rescheduling it."""

import threading
from collections.abc import Callable
from itertools import count
from queue import SimpleQueue

from kserve_v2 import InvalidRequest
from kserve_v2_adapters.servers.triton.config_file import Config
from kserve_v2_adapters.servers.triton.pb_utils.requests import SEQUENCE_START, IncomingRequest
from kserve_v2_adapters.servers.triton.sequences import SequenceInputs


class IterativeScheduler:
    """It has a thread of its own, so that new requests join between two steps."""

    def __init__(
        self, run: Callable[[list[IncomingRequest]], None], inputs: SequenceInputs, config: Config
    ) -> None:
        self._run = run
        self._inputs = inputs
        self._batch_size = max(config["max_batch_size"], 1)
        oldest = config["sequence_batching"].get("oldest", {})
        self._free_slots = threading.Semaphore(
            oldest.get("max_candidate_sequences") or self._batch_size
        )
        self._ids = count(1)
        self._waiting: SimpleQueue[IncomingRequest] = SimpleQueue()
        threading.Thread(target=self._iterate, name="iterations", daemon=True).start()

    def add(self, requests: list[IncomingRequest]) -> None:
        for request in requests:
            if not request.sequence_id:
                number = next(self._ids)
                request.sequence_id = str(number) if self._inputs.has_text_ids else number
            try:
                self._prepare(request, start=True)
            except InvalidRequest as error:
                request.fail(error)
                continue
            self._free_slots.acquire()
            self._waiting.put(request)

    def _prepare(self, request: IncomingRequest, start: bool) -> None:
        request.is_rescheduled = False
        request.set_flags(SEQUENCE_START if start else 0)
        request.replace_inputs(self._inputs.controls(request.sequence_id, start, False))

    def _iterate(self) -> None:
        while True:
            batch = [self._waiting.get()]
            while len(batch) < self._batch_size and not self._waiting.empty():
                batch.append(self._waiting.get())
            self._step(batch)
            del batch

    def _step(self, batch: list[IncomingRequest]) -> None:
        try:
            self._run(batch)
        except BaseException as error:
            for request in batch:
                request.is_rescheduled = False
                request.fail(error)
        for request in batch:
            if request.is_rescheduled and not request.is_cancelled():
                self._prepare(request, start=False)
                self._waiting.put(request)
            else:
                self._free_slots.release()
