"""Serves an ensemble: a model whose steps are calls to other models."""

import asyncio
from collections import deque
from collections.abc import Callable
from time import monotonic

from kserve_v2.api.settings import Settings
from kserve_v2.api.source import Ensemble, ModelSource, Step
from kserve_v2.engine.scheduling.ensemble_graph import check_members, output_labels
from kserve_v2.engine.scheduling.ensemble_run import EnsembleRun
from kserve_v2.engine.scheduling.scheduler import MAX_QUEUE_BYTES, queue_full, too_many_rows
from kserve_v2.engine.supervision.handle_calls import ServiceCalls
from kserve_v2.ipc.description import Description
from kserve_v2.observability.stats import Stats
from kserve_v2.protocol.checks import count_rows
from kserve_v2.protocol.classification import place_labels
from kserve_v2.protocol.errors import Unavailable, quoted
from kserve_v2.protocol.messages import InferRequest, Listener
from kserve_v2.protocol.specs import Signature
from kserve_v2.protocol.tensors import bytes_held


class EnsembleScheduler:
    """Each step waits in its own model's queue. Only the requests of a sequence wait here."""

    def __init__(
        self,
        source: ModelSource,
        stats: Stats,
        service: ServiceCalls,
        member: Callable[[Step], Description],
    ) -> None:
        """`member` raises a ServingError if a step's model cannot serve."""
        assert isinstance(source.adapter, Ensemble)
        self.source = source
        self.ensemble = ensemble = source.adapter
        self.stats = stats
        self.service = service
        self.member = member
        members = [member(step) for step in ensemble.steps]
        check_members(ensemble, [each.signature for each in members])
        streaming = any(each.signature.streaming for each in members)
        settings = Settings(**source.settings)
        cached = settings.response_cache and not streaming
        config = ensemble.reported_config
        if config is not None:
            config = {**config, "model_transaction_policy": {"decoupled": streaming}}
        self.description = Description(
            Signature("ensemble", ensemble.inputs, ensemble.outputs, streaming=streaming),
            Settings(**{**source.settings, "response_cache": cached}),
            labels=output_labels(ensemble, [each.labels for each in members])
            | place_labels(source.output_labels, ensemble.outputs),
            config=config,
        )
        self._runs: set[EnsembleRun] = set()
        # Steps may overtake one another, so the requests of a sequence take turns.
        self._turns: dict[int | str, deque[EnsembleRun]] = {}
        self._waiting: dict[EnsembleRun, int] = {}  # for their turn, with their bytes
        self._waiting_bytes = 0

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def is_idle(self) -> bool:
        return not self._runs

    @property
    def fault(self) -> str:
        try:
            for step in self.ensemble.steps:
                self.member(step)
        except Exception as error:
            return str(error)
        return ""

    async def stop(self) -> None:
        error = Unavailable(f"model {quoted(self.source.name)} is being unloaded")
        for run in list(self._runs):
            run.fail(error)

    def submit(self, request: InferRequest, listener: Listener) -> EnsembleRun:
        settings, id = self.description.settings, request.schedule.sequence_id
        rows = count_rows(request.form.inputs) if (most := settings.max_batch_size) else 1
        if most and rows > most and settings.oversize == "refuse":
            raise too_many_rows(self.source.name, request.form, rows, most)
        takes_turns = id and not self.description.signature.streaming
        weight = bytes_held(request.inputs) if takes_turns and id in self._turns else None
        if weight is not None and self._waiting:
            is_heavy = self._waiting_bytes + weight > MAX_QUEUE_BYTES
            if is_heavy or self.waiting >= settings.max_queue_size:
                raise queue_full(self.source.name, self.waiting)
        run = EnsembleRun(self, request, listener, rows)
        self.stats.last_arrival = monotonic()
        self._runs.add(run)
        if takes_turns:
            self._turns.setdefault(id, deque()).append(run)
        if weight is None:
            asyncio.get_running_loop().call_soon(run.start)
        else:
            self._waiting[run] = weight
            self._waiting_bytes += weight
        return run

    def forget(self, run: EnsembleRun) -> None:
        self._runs.remove(run)
        self._waiting_bytes -= self._waiting.pop(run, 0)
        id = run.request.schedule.sequence_id
        if turns := self._turns.get(id):
            turns.remove(run)
            if turns:
                self._waiting_bytes -= self._waiting.pop(turns[0], 0)
                asyncio.get_running_loop().call_soon(turns[0].start)
            else:
                del self._turns[id]
