"""Loads, swaps and unloads models. A new copy is warm before it takes the old one's place."""

import asyncio
import logging
from collections.abc import Coroutine, Mapping
from time import monotonic
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from kserve_v2.protocol.errors import LoadError, quoted
from kserve_v2.repository.catalog import LOADING, UNAVAILABLE, UNLOADED, Absence, Catalog
from kserve_v2.repository.finder import Found
from kserve_v2.repository.fingerprints import fingerprints
from kserve_v2.repository.served import ServedModel, start_scheduler
from kserve_v2.scheduling.cache import ResponseCache
from kserve_v2.scheduling.stats import Stats
from kserve_v2.source import ModelSource
from kserve_v2.workers.errands import Desk

log = logging.getLogger("kserve_v2")
T = TypeVar("T")


class Loader:
    def __init__(self, catalog: Catalog, desk: Desk, cache_bytes: int, reloads: bool) -> None:
        self._catalog = catalog
        self._desk = desk
        self._cache = ResponseCache(cache_bytes)
        self._reloads = reloads
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._attempted: dict[str, float] = {}  # when each model's last load began
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Work that carries on if its caller leaves, and ends with the server."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return task

    async def load(
        self, name: str, models: Mapping[str, Found], again: bool = False, since: float = 0.0
    ) -> None:
        """Bring a model in line with its files, and first the models that it is made of.

        Versions whose files are unchanged stay, unless all are and it is to be loaded `again`.
        A load that began after the time `since` serves for this one too. Raises LoadError.
        """
        found = models[name]
        versions = tuple(source.version for source in found.sources)
        async with self._locks.setdefault(name, asyncio.Lock()):
            absence = self._catalog.absent.get(name)
            if since and self._attempted.get(name, 0.0) > since:
                if absence:
                    raise _failed(name, absence.reason)
                return
            self._attempted[name] = monotonic()
            self._catalog.absent[name] = Absence(LOADING, versions)
            try:
                if found.error:
                    raise LoadError(found.error)
                await self._load_members(name, models)
                self._swap(name, await self._copies(name, found, again))
            except LoadError as error:
                self._catalog.absent[name] = Absence(UNAVAILABLE, versions, str(error))
                raise _failed(name, str(error)) from None

    async def unload(self, name: str) -> None:
        """New requests are refused at once. Those accepted are answered, which is not awaited."""
        async with self._locks.setdefault(name, asyncio.Lock()):
            old = self._catalog.serving.pop(name, {})
            self._attempted.pop(name, None)
            if old or name in self._catalog.absent:
                self._catalog.absent[name] = Absence(UNAVAILABLE, tuple(old), UNLOADED)
            self._desk.model_metrics.forget(name)
            idle = [model for model in old.values() if model.scheduler.is_idle]
            retiring = {model: self.spawn(model.retire()) for model in old.values()}
            if old:
                log.info("unloaded model %s", quoted(name))
            if idle:
                await asyncio.wait([retiring[model] for model in idle])

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*(model.scheduler.stop() for model in self._catalog))

    async def _load_members(self, name: str, models: Mapping[str, Found]) -> None:
        _check_circles(name, models, ())
        members = {member for source in models[name].sources for member in source.members}
        for member in sorted(members - models.keys() - self._catalog.serving.keys()):
            raise LoadError(f"its step {quoted(member)} is not in the repository; add that model")
        loads = [self._load_member(member, models) for member in members & models.keys()]
        for outcome in await asyncio.gather(*loads, return_exceptions=True):
            if outcome:
                raise outcome

    async def _load_member(self, name: str, models: Mapping[str, Found]) -> None:
        try:
            await self.load(
                name, models, since=0.0 if name in self._catalog.serving else monotonic()
            )
        except LoadError:
            if name not in self._catalog.serving:
                raise

    async def _copies(self, name: str, found: Found, again: bool) -> dict[str, ServedModel]:
        old = self._catalog.serving.get(name, {})
        prints = await asyncio.to_thread(fingerprints, found) if self._reloads else {}
        kept = {
            source.version: model
            for source in found.sources
            if (model := old.get(source.version))
            and model.fingerprint == prints.get(source.version, 0)
            and (model.source == source or not again)
        }
        if again and len(kept) == len(old) == len(found.sources):
            kept = {}
        fresh: dict[str, ServedModel] = {}

        async def start(source: ModelSource) -> None:
            began, previous = monotonic(), old.get(source.version)
            stats = previous.stats if previous else Stats()
            try:
                scheduler = await start_scheduler(source, stats, self._desk, self._catalog.member)
            except LoadError as error:
                several = len(found.sources) > 1
                raise LoadError(f"version {source.version}: " * several + str(error)) from None
            model = fresh[source.version] = ServedModel(scheduler, self._cache)
            model.fingerprint = prints.get(source.version, 0)
            model.load_seconds = monotonic() - began

        try:
            async with asyncio.TaskGroup() as group:
                for source in found.sources:
                    if source.version not in kept:
                        group.create_task(start(source))
        except BaseException as error:
            await asyncio.gather(*(model.scheduler.stop() for model in fresh.values()))
            raise (error.exceptions[0] if isinstance(error, ExceptionGroup) else error) from None
        return {source.version: (kept | fresh)[source.version] for source in found.sources}

    def _swap(self, name: str, new: dict[str, ServedModel]) -> None:
        old = self._catalog.serving.get(name, {})
        self._catalog.serving[name] = new
        del self._catalog.absent[name]
        replaced = [model for model in old.values() if model not in new.values()]
        for model in replaced:
            (new.get(model.version) or self._catalog.find(name, "")).take_over_from(model)
            self.spawn(model.retire())
        for model in new.values():
            for note in model.notes if model not in old.values() else ():
                log.info("model %s: %s", quoted(name), note)


def _check_circles(name: str, models: Mapping[str, Found], within: tuple[str, ...]) -> None:
    if name in within:
        raise LoadError(f"ensembles hold one another: {' > '.join(map(quoted, (*within, name)))}")
    for source in models[name].sources if name in models else ():
        for member in source.members:
            _check_circles(member, models, (*within, name))


def _failed(name: str, reason: str) -> LoadError:
    return LoadError(f"model {quoted(name)} failed to load: {reason}")
