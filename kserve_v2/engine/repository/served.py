"""One loaded copy of one version of a model."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from copy import copy
from dataclasses import replace
from itertools import count
from time import monotonic
from typing import Any

from kserve_v2.api.source import Ensemble, ModelSource, Step
from kserve_v2.engine.scheduling.cache import Hit, ResponseCache, Storing, cache_key
from kserve_v2.engine.scheduling.ensemble import EnsembleScheduler
from kserve_v2.engine.scheduling.merging import BatchKeys
from kserve_v2.engine.scheduling.padding import pad
from kserve_v2.engine.scheduling.scheduler import Scheduler
from kserve_v2.engine.scheduling.sequence_scheduler import SequenceScheduler
from kserve_v2.engine.supervision.handle_calls import ServiceCalls
from kserve_v2.engine.supervision.pool import Pool
from kserve_v2.ipc.description import Description
from kserve_v2.ipc.messages import (
    LogSettings,
)
from kserve_v2.observability import logs
from kserve_v2.observability.stats import Stats
from kserve_v2.protocol.errors import LoadError, ServingError
from kserve_v2.protocol.messages import Handle, InferRequest, Listener
from kserve_v2.protocol.target import Target

_copies = count()


async def start_scheduler(
    source: ModelSource,
    stats: Stats,
    service: ServiceCalls,
    member: Callable[[Step], Description],
    fingerprint: Callable[[], Awaitable[int]],
) -> Scheduler | EnsembleScheduler:
    """Raises LoadError."""
    if isinstance(source.adapter, Ensemble):
        try:
            return EnsembleScheduler(source, stats, service, member)
        except ServingError as error:
            raise LoadError(str(error)) from None
    pool = Pool(source, service, fingerprint)
    await pool.start()
    return (SequenceScheduler if pool.description.settings.sequences else Scheduler)(pool, stats)


class ServedModel:
    fingerprint = 0
    load_seconds = 0.0
    held_name = ""  # if it is one of the models that its workers hold
    # For models that load on demand:
    memory_bytes = resident_bytes = 0  # what is its own, and that with what it shares
    measured_at = 0.0

    def __init__(self, scheduler: Scheduler | EnsembleScheduler, cache: ResponseCache) -> None:
        self.scheduler = scheduler
        self.source = source = scheduler.source
        self.name, self.version, self.dialect = source.name, source.version, source.dialect
        self.description = description = scheduler.description
        self.signature = description.signature
        self.target = Target(self.signature, self.dialect, description.settings.max_batch_size > 0)
        self.pool = scheduler.pool if isinstance(scheduler, Scheduler) else None
        self._pads = bool(description.settings.pad_inputs)
        self.notes = source.notes + description.notes
        self._cache = cache if description.settings.response_cache and cache.most_bytes else None
        self._cache_keys = BatchKeys(self.signature, description.settings.vary_headers, exact=True)
        self._copy = next(_copies)
        self.last_busy = monotonic()
        self.submit: Callable[[InferRequest, Listener], Handle] = (
            self._pad_or_look_up if self._pads or self._cache else scheduler.submit
        )
        self.held: dict[str, ServedModel] = {}
        for name, metadata in (description.held_models or {}).items():
            self.held[name] = self.as_held(name, metadata)

    def as_held(self, name: str, metadata: Mapping[str, Any]) -> "ServedModel":
        """One of the models that its workers hold. They all share its queue."""
        model, header = copy(self), (b":model", name.encode())

        def submit(request: InferRequest, listener: Listener) -> Handle:
            request.headers = [*request.headers, header]
            return self.scheduler.submit(request, listener)

        model.name = model.held_name = name
        model.description, model.submit = replace(self.description, metadata=metadata), submit
        return model

    @property
    def stats(self) -> Stats:
        return self.scheduler.stats.summed()

    @property
    def waiting(self) -> int:
        return self.scheduler.waiting

    @property
    def last_used(self) -> float:
        return max(self.scheduler.stats.last_arrival, self.last_busy)

    @property
    def restarts(self) -> int:
        return self.pool.restarts if self.pool else 0

    async def is_ready(self) -> bool:
        if self.scheduler.fault:
            return False
        if self.pool is None or not self.description.reports_ready:
            return True
        asking = (each.reports_ready(self.held_name) for each in self.pool.instances)
        return all(await asyncio.gather(*asking))

    def _pad_or_look_up(self, request: InferRequest, listener: Listener) -> Handle:
        if self._pads and not request.http:
            listener = pad(request, listener, self.description.settings)
        if self._cache is None or request.schedule.sequence_id or request.streaming or request.http:
            return self.scheduler.submit(request, listener)
        start, stats = monotonic(), self.scheduler.stats
        keys = self._cache_keys
        key = (
            self._copy,
            cache_key(keys.with_headers(keys.of(request.form), request.headers), request),
        )
        if response := self._cache.get(key):
            response.id, stats.last_arrival = request.id, start
            stats.cache_hits.add(monotonic() - start)
            return Hit(response, listener)
        stats.cache_misses.add(monotonic() - start)
        return self.scheduler.submit(request, Storing(self._cache, key, listener))

    def take_over_from(self, old: "ServedModel") -> None:
        """Sequences that have begun on the old copy finish there."""
        new, previous = self.scheduler, old.scheduler
        if isinstance(new, SequenceScheduler) and isinstance(previous, SequenceScheduler):
            new.follow(previous)

    def forget_answers(self) -> None:
        self._copy = next(_copies)

    def share_log_settings(self) -> None:
        for instance in self.pool.instances if self.pool else ():
            instance.tell(LogSettings(dict(logs.settings)))

    @property
    def _has_no_worker(self) -> bool:
        """And none is on its way."""
        return bool(self.pool and self.pool.failure and not self.pool.can_serve)

    async def retire(self, hurry: asyncio.Event) -> None:
        """Answer what has been accepted, however long that takes, and then stop."""
        try:
            while not (self.scheduler.is_idle or hurry.is_set() or self._has_no_worker):
                await asyncio.sleep(0.01)
        finally:
            await self.scheduler.stop()
