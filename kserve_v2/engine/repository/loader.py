"""Loads, swaps and unloads models. A new copy is warm before it takes the old one's place."""

import asyncio
import logging
from collections.abc import Callable, Collection, Coroutine, Hashable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from kserve_v2.api.source import ModelSource
from kserve_v2.engine.options import Options
from kserve_v2.engine.repository.catalog import LOADING, UNAVAILABLE, UNLOADED, Catalog, LoadStatus
from kserve_v2.engine.repository.disk_threads import read_disk
from kserve_v2.engine.repository.finder import Found
from kserve_v2.engine.repository.fingerprints import fingerprint, fingerprints
from kserve_v2.engine.repository.model_toml import Rules
from kserve_v2.engine.repository.rollout import check_versions
from kserve_v2.engine.repository.served import ServedModel, start_scheduler
from kserve_v2.engine.scheduling.cache import ResponseCache
from kserve_v2.engine.scheduling.ensemble import EnsembleScheduler
from kserve_v2.engine.scheduling.scheduler import Scheduler
from kserve_v2.engine.supervision.handle_calls import ServiceCalls
from kserve_v2.observability.stats import Stats
from kserve_v2.protocol.errors import InvalidRequest, LoadError, quoted

log = logging.getLogger("kserve_v2")
T = TypeVar("T")


RoomFor = Callable[
    [Sequence[ModelSource], Hashable, Collection[ServedModel]], AbstractAsyncContextManager[None]
]


class NoRoom(LoadError):
    """The model is not at fault, and may fit later."""


class Loader:
    def __init__(self, catalog: Catalog, service: ServiceCalls, options: Options) -> None:
        self.room_for: RoomFor = lambda sources, files, loaded: nullcontext()
        self.on_serving: Callable[[str], None] = lambda name: None
        self._catalog = catalog
        self._service = service
        self._cache = ResponseCache(options.response_cache_bytes)
        self._reloads = options.model_control_mode != "none"
        self._retries = options.model_load_retries
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._read_at: dict[str, float] = {}  # of the files in each model's last load
        self._configured: dict[str, Found] = {}  # serving with a config from a load call
        self.loading: dict[str, Found] = {}
        self.retiring: dict[ServedModel, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self.abandoned = False
        self._hurry = asyncio.Event()

    def spawn(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Work that carries on if its caller leaves, and ends with the server."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda task: task.cancelled() or task.exception())
        if self.abandoned:
            task.cancel()
        return task

    async def load(self, name: str, models: Mapping[str, Found], again: bool = False) -> bool:
        """Bring a model in line with its files, and first the models that it is made of.

        Versions whose files are unchanged stay, unless all are and it is to be loaded `again`.
        Otherwise a load from this scan or a later one serves for this one too.
        Returns whether anything has changed. Raises LoadError.
        """
        found = models[name]
        versions = tuple(source.version for source in found.sources)
        async with self._locks.setdefault(name, asyncio.Lock()):
            if not again and self._read_at.get(name, -1.0) >= found.read_at:
                if status := self._catalog.absent.get(name):
                    raise _failed(name, status.reason)
                return False
            self._read_at[name], self.loading[name] = found.read_at, found
            self._catalog.absent[name] = LoadStatus(LOADING, versions)
            if found.sources:
                self._catalog.dialects[name] = found.sources[-1].dialect
            try:
                if found.error:
                    raise LoadError(found.error)
                check_versions(found.rules, versions)
                await self._load_members(name, {**models, **self._configured, name: found})
                copies = await self._copies(name, found, again)
            except NoRoom:
                del self._read_at[name], self._catalog.absent[name]
                if name not in self._catalog.serving:
                    self._catalog.absent[name] = LoadStatus(UNAVAILABLE, versions, UNLOADED)
                raise
            except Exception as error:
                if not isinstance(error, LoadError):
                    log.exception("model %s failed to load in an unforeseen way", quoted(name))
                reason = str(error) or repr(error)
                self._catalog.absent[name] = LoadStatus(UNAVAILABLE, versions, reason)
                raise _failed(name, reason) from None
            finally:
                del self.loading[name]
            changed = self._swap(name, copies, found.rules)
            self._configured.pop(name, None)
            if found.config_given:
                self._configured[name] = found
            self.on_serving(name)
            return changed

    async def unload(self, name: str) -> list["asyncio.Task[None]"]:
        """New requests are refused at once. The tasks returned end once the rest are answered."""
        async with self._locks.setdefault(name, asyncio.Lock()):
            if retiring := self.remove(name):
                log.info("unloaded model %s", quoted(name))
            if idle := [task for model, task in retiring.items() if model.scheduler.is_idle]:
                await asyncio.wait(idle)
            return [task for task in retiring.values() if not task.done()]

    async def unload_version(self, name: str, version: str) -> None:
        """Of several. Its share of the calls goes to the others."""
        async with self._locks.setdefault(name, asyncio.Lock()):
            versions = self._catalog.serving.get(name, {})
            status = self._catalog.absent.get(name)
            gone = status.versions if status and status.reason == UNLOADED else ()
            if version in gone:
                return
            model, rules = self._catalog.find(name, version), self._catalog.rules[name]
            if version == rules.default_version or len(versions) == 1:
                raise InvalidRequest(
                    f"version {quoted(version)} is the default_version of model {quoted(name)}, "
                    'or its only one; choose another default, or unload with no "version"'
                )
            self._swap(name, {v: each for v, each in versions.items() if each is not model}, rules)
            self._catalog.absent[name] = LoadStatus(UNAVAILABLE, (*gone, version), UNLOADED)
            self._read_at.pop(name, None)
            log.info("unloaded version %s of model %s", quoted(version), quoted(name))
            if model.scheduler.is_idle:
                await asyncio.wait([self.retiring[model]])

    def remove(self, name: str) -> dict[ServedModel, "asyncio.Task[None]"]:
        """Begin an unload, of a model that is not being loaded."""
        old, status = self._catalog.take(name), self._catalog.absent.get(name)
        self._read_at.pop(name, None)
        self._configured.pop(name, None)
        if old or status:
            versions = tuple(old) or (status.versions if status else ())
            self._catalog.absent[name] = LoadStatus(UNAVAILABLE, versions, UNLOADED)
        self._service.model_metrics.forget(name)
        return {model: self._retire(model) for model in old.values()}

    def has_failed(self, name: str) -> bool:
        return name in self._catalog.absent and name not in self.loading

    def is_member(self, name: str) -> bool:
        """Of an ensemble that is serving, loading or draining."""
        return any(name in source.members for source in self.sources())

    def ensembles_of(self, name: str) -> list[str]:
        """Those that are serving, with it as a step."""
        return [
            each.name for each in self.serving() if not each.pool and name in each.source.members
        ]

    def serving(self) -> list[ServedModel]:
        """In no order."""
        return [model for each in self._catalog.serving.values() for model in each.values()]

    def sources(self) -> list[ModelSource]:
        """Of all that is serving, loading or draining."""
        sources = [model.source for model in (*self.serving(), *self.retiring)]
        return sources + [source for found in self.loading.values() for source in found.sources]

    def abandon(self) -> None:
        """Give up the loads under way, and take no more. What is serving carries on."""
        if not self.abandoned:  # A second cancellation would cut their cleaning short.
            self.abandoned = True
            for task in self._tasks:
                task.cancel()

    async def stop(self) -> None:
        self.abandon()
        self._hurry.set()
        await asyncio.gather(*self._tasks, *self.retiring.values(), return_exceptions=True)
        await asyncio.gather(*(model.scheduler.stop() for model in self._catalog))

    def _retire(self, model: ServedModel) -> "asyncio.Task[None]":
        task = self.retiring[model] = asyncio.create_task(model.retire(self._hurry))
        task.add_done_callback(lambda _: self.retiring.pop(model))
        return task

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
            await self.load(name, models)
        except LoadError:
            if name not in self._catalog.serving:
                raise

    async def _copies(self, name: str, found: Found, again: bool) -> dict[str, ServedModel]:
        old = self._catalog.serving.get(name, {})
        prints = await read_disk(fingerprints, found) if self._reloads else {}
        kept = {
            source.version: model
            for source in found.sources
            if (model := old.get(source.version))
            and model.fingerprint == prints.get(source.version, 0)
            and model.source == source
        }
        wants_anew = any(m.source.reload_unchanged or m.scheduler.fault for m in kept.values())
        again = again and found.rules == self._catalog.rules.get(name)
        if again and wants_anew and len(kept) == len(old) == len(found.sources):
            kept = {}
        fresh: dict[str, ServedModel] = {}

        async def start(source: ModelSource) -> None:
            began, previous = monotonic(), old.get(source.version)
            stats = previous.stats if previous else Stats()
            try:
                scheduler = await self._start(source, stats, found.place)
            except LoadError as error:
                several = len(found.sources) > 1
                raise LoadError(f"version {source.version}: " * several + str(error)) from None
            model = fresh[source.version] = ServedModel(scheduler, self._cache)
            if model.pool:
                model.pool.on_new_files = partial(self._forget_answers, name)
            model.fingerprint = prints.get(source.version, 0)
            model.load_seconds = monotonic() - began

        wanted = [source for source in found.sources if source.version not in kept]
        files = tuple(prints.get(source.version) for source in wanted)
        takes_room = any(not source.members for source in wanted)
        room = self.room_for(wanted, files, fresh.values()) if takes_room else nullcontext()
        try:
            async with room, asyncio.TaskGroup() as group:
                for source in wanted:
                    group.create_task(start(source))
        except BaseException as error:
            await asyncio.gather(*(model.scheduler.stop() for model in fresh.values()))
            raise (error.exceptions[0] if isinstance(error, ExceptionGroup) else error) from None
        return {source.version: (kept | fresh)[source.version] for source in found.sources}

    async def _start(
        self, source: ModelSource, stats: Stats, place: Path | None
    ) -> Scheduler | EnsembleScheduler:
        files = partial(read_disk, fingerprint, source, place)
        start = partial(start_scheduler, source, stats, self._service, self._catalog.member, files)
        for _ in range(self._retries):
            try:
                return await start()
            except LoadError as error:
                log.warning(
                    "model %s failed to load, and is tried again: %s", quoted(source.name), error
                )
        return await start()

    def _swap(self, name: str, new: dict[str, ServedModel], rules: Rules) -> bool:
        old = self._catalog.serving.get(name, {})
        changed = new != old or rules != self._catalog.rules[name]
        self._catalog.put(name, new, rules)
        self._catalog.absent.pop(name, None)
        replaced = [model for model in old.values() if model not in new.values()]
        for model in replaced:
            (new.get(model.version) or self._catalog.find(name, "")).take_over_from(model)
            self._retire(model)
        for model in new.values():
            if model not in old.values():
                model.share_log_settings()  # They may have changed while it loaded.
                for note in model.notes:
                    log.info("model %s: %s", quoted(name), note)
                for warning in model.description.warnings:
                    log.warning("model %s: %s", quoted(name), warning)
        if any(model not in old.values() for model in new.values()):
            self._catalog.loads[name] += 1
        if changed:
            self._forget_answers_through(name)
        return changed

    def _forget_answers(self, name: str) -> None:
        for model in self._catalog.serving.get(name, {}).values():
            model.forget_answers()
        self._forget_answers_through(name)

    def _forget_answers_through(self, name: str) -> None:
        """An ensemble's cached answers came from the copies of its members at that time."""
        changed = [name]
        for member in changed:
            for ensemble in self.ensembles_of(member):
                for model in self._catalog.serving[ensemble].values():
                    model.forget_answers()
                changed += [] if ensemble in changed else [ensemble]


def _check_circles(name: str, models: Mapping[str, Found], within: tuple[str, ...]) -> None:
    if name in within:
        raise LoadError(f"ensembles hold one another: {' > '.join(map(quoted, (*within, name)))}")
    for source in models[name].sources if name in models else ():
        for member in source.members:
            _check_circles(member, models, (*within, name))


def _failed(name: str, reason: str) -> LoadError:
    return LoadError(f"model {quoted(name)} failed to load: {reason}")
