"""Loads a model on its first call, and keeps what is loaded in line with the files."""

import logging
from collections.abc import Mapping
from time import monotonic

from kserve_v2.engine.options import Options
from kserve_v2.engine.repository.catalog import UNLOADED, Catalog
from kserve_v2.engine.repository.control import Control
from kserve_v2.engine.repository.finder import Found
from kserve_v2.engine.repository.loader import Loader, NoRoom
from kserve_v2.engine.repository.memory_budget import MemoryBudget
from kserve_v2.engine.repository.waiting import MOST_WAITING, LoadQueue, Totals, WaitingCall
from kserve_v2.engine.repository.watcher import watch
from kserve_v2.engine.supervision.templates import Templates
from kserve_v2.observability.stats import Residency
from kserve_v2.protocol.errors import (
    LoadError,
    ServingError,
    Unavailable,
    as_serving_error,
    quoted,
)

log = logging.getLogger("kserve_v2")

_FIRST_BACKOFF, _LONGEST_BACKOFF = 1.0, 60.0


class Demand:
    def __init__(
        self,
        catalog: Catalog,
        loader: Loader,
        control: Control,
        templates: Templates,
        options: Options,
    ) -> None:
        self.memory = MemoryBudget(catalog, loader, templates, options)
        self._catalog = catalog
        self._loader = loader
        self._control = control
        self._poll_seconds = options.repository_poll_secs
        self._queues: dict[str, LoadQueue] = {}  # of the models that are being loaded for a call
        self._totals = Totals()
        self._backoffs: dict[str, tuple[float, float]] = {}  # how long, and until when
        loader.room_for, loader.on_serving = self.memory.room_for, self._on_serving
        control.background += [self.memory.keep, self._watch]

    def wait(self, name: str, call: WaitingCall) -> WaitingCall:
        """For a model that is not loaded. It raises if it refuses; else the call hears later."""
        if queue := self._queues.get(name):
            queue.add(call)
            return call
        if self._is_backing_off(name):
            raise self._catalog.missing(name)
        if self._loader.abandoned or len(self._queues) >= MOST_WAITING:
            raise Unavailable("the server cannot start another load; try again later")
        queue = LoadQueue(name, self._totals)
        queue.add(call)
        self._queues[name] = queue
        self._loader.spawn(self._load(name, queue))
        return call

    async def can_load(self, name: str, version: str) -> bool:
        """For a probe, which loads nothing. Raises NotFound."""
        found = await self._control.peek(name)
        if found is None:
            raise self._catalog.unknown(name)
        versions = [source.version for source in found.sources]
        if version and versions and version not in versions:
            raise self._catalog.unknown_version(name, version, versions)
        return not found.error and not self._is_backing_off(name)

    def residency(self) -> Residency:
        catalog, memory = self._catalog, self.memory
        waiting = self._totals.calls
        return Residency(memory.used, memory.limit, waiting, catalog.loads, catalog.evictions)

    def _is_backing_off(self, name: str) -> bool:
        """An unload call, or the removal of its folder, ends that."""
        status = self._catalog.absent.get(name)
        if status is None or status.reason == UNLOADED:
            self._backoffs.pop(name, None)
        return name in self._backoffs and monotonic() < self._backoffs[name][1]

    async def _load(self, name: str, queue: LoadQueue) -> None:
        error: ServingError | None = Unavailable("the server is stopping; send the call to another")
        try:
            models = await self._control.find({name})
            if name not in models:
                raise self._catalog.unknown(name)
            if models[name].sources:
                queue.follow(models[name].sources[-1])
            await self._loader.load(name, models)
            error = None
        except NoRoom as fault:
            error = Unavailable(str(fault))
        except LoadError as fault:
            last, _ = self._backoffs.get(name, (0.0, 0.0))
            seconds = min(max(2 * last, _FIRST_BACKOFF), _LONGEST_BACKOFF)
            self._backoffs[name] = seconds, monotonic() + seconds
            log.error("%s; a call after %g s tries again", fault, seconds)
            error = self._catalog.missing(name)
        except Exception as fault:
            error = as_serving_error(fault)
        finally:
            if self._queues.get(name) is queue:
                self._queues.pop(name).end(error)

    def _on_serving(self, name: str) -> None:
        """Whoever asked for the load: a call, a load call or an ensemble."""
        log.debug("loaded model %s", quoted(name))
        self._backoffs.pop(name, None)
        if queue := self._queues.pop(name, None):
            queue.end()

    async def _watch(self) -> None:
        offered: Mapping[str, Found] = {}

        async def read_loaded() -> Mapping[str, Found]:
            nonlocal offered
            offered = await self._control.scan()
            return await self._control.find(set(self._catalog.serving))

        async def follow(name: str, models: Mapping[str, Found] | None) -> None:
            """One that has been evicted meanwhile stays so."""
            if name in self._catalog.serving and (models or name not in offered):
                await self._control.follow(name, models)

        await watch(read_loaded, follow, {}, self._loader, self._poll_seconds)
