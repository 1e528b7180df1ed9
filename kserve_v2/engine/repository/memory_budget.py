"""Keeps the workers of models that load on demand within a bound on their memory."""

import asyncio
import logging
import math
import random
from collections import deque
from collections.abc import AsyncIterator, Collection, Hashable, Sequence
from contextlib import asynccontextmanager, suppress
from statistics import median_high
from time import monotonic

from kserve_v2.api.source import ModelSource
from kserve_v2.engine.options import Options
from kserve_v2.engine.repository.catalog import Catalog
from kserve_v2.engine.repository.disk_threads import read_disk
from kserve_v2.engine.repository.eviction import Resident, to_free, unused_since
from kserve_v2.engine.repository.loader import Loader, NoRoom
from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.engine.supervision.templates import Templates
from kserve_v2.protocol.errors import quoted
from kserve_v2.system.cpus import usable_cpus
from kserve_v2.system.memory import private_bytes, resident_bytes, usable_memory

log = logging.getLogger("kserve_v2")

_DEFAULT_SHARE = 0.8  # The rest is for the front process, and for calls under way.
_PATIENCE_SECONDS = 1.0  # for a busy model to become idle, before a load is refused
_LONGEST_TURN_SECONDS = 2.0  # A load that takes longer no longer holds back the next.
# To tell a worker's own pages from shared ones takes about 5 ms, and to count them all far less.
_MEASURED_A_SECOND, _COUNTED_A_SECOND = 4, 64
_NOTABLE_BYTES = 1 << 20
_STALE_SECONDS = 60.0  # A count misses pages that were shared, and child processes.


class MemoryBudget:
    """A worker counts with its private pages, and those that it shares count with its template."""

    def __init__(
        self, catalog: Catalog, loader: Loader, templates: Templates, options: Options
    ) -> None:
        self.limit = options.max_model_memory_bytes or int(usable_memory() * _DEFAULT_SHARE)
        self._catalog = catalog
        self._loader = loader
        self._templates = templates
        self._idle_seconds = options.idle_unload_secs or math.inf
        self._shared = 0
        self._reserved: dict[str, int] = {}  # for loads under way
        self._sizes: dict[str, tuple[Hashable, int]] = {}  # after the last load, with its files
        self._overheads: deque[int] = deque([0], 32)  # of recent loads, beyond the files' size
        self._turns = asyncio.Semaphore(max(usable_cpus(), 2))

    @property
    def used(self) -> int:
        copies = [*self._loader.serving(), *self._loader.retiring]
        return self._shared + sum(model.memory_bytes for model in copies)

    @asynccontextmanager
    async def room_for(
        self, sources: Sequence[ModelSource], files: Hashable, loaded: Collection[ServedModel]
    ) -> AsyncIterator[None]:
        """The block fills `loaded`. Raises NoRoom before it if that is foreseen, or else after."""
        name, on_disk = sources[0].name, await read_disk(_file_bytes, sources)
        async with self._turn():
            known_files, size = self._sizes.get(name, (None, 0))
            guess = on_disk + median_high(self._overheads)
            try:
                await self._reserve(
                    name, *((size, size) if known_files == files else (guess, on_disk))
                )
                yield
                await self._measure(loaded)
                size = sum(model.memory_bytes for model in loaded)
                self._sizes[name] = files, size
                self._overheads.append(max(size - on_disk, 0))
                await self._reserve(name, size, size)
            finally:
                self._reserved.pop(name, None)

    async def keep(self) -> None:
        """Follow the models as they grow, and as they fall idle."""
        while True:
            await asyncio.sleep(min(self._idle_seconds / 2, 1.0))
            now, models = monotonic(), self._loader.serving()
            for model in models:
                if not model.scheduler.is_idle:
                    model.last_busy = now
            await self._measure(await self._most_changed(models, now))
            for name in unused_since(self._residents(), now - self._idle_seconds):
                self._evict(name, "it was idle")
            while self._excess(0) > 0 and (oldest := to_free(self._residents(), 1)):
                self._evict(oldest[0], "the models outgrew their memory")

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """Few loads run at once, as each is only guessed to fit, and all want the cores."""
        await self._turns.acquire()
        over = asyncio.get_running_loop().create_future()
        over.add_done_callback(lambda _: self._turns.release())
        timer = over.get_loop().call_later(_LONGEST_TURN_SECONDS, over.cancel)
        try:
            yield
        finally:
            timer.cancel()
            over.cancel()

    async def _reserve(self, name: str, likely: int, least: int) -> None:
        self._reserved.pop(name, None)
        if self._shared + least > self.limit:
            raise NoRoom(
                f"model {quoted(name)} needs {_mb(least)}, and the libraries that workers share "
                f"{_mb(self._shared)}; raise --max-model-memory-bytes from {_mb(self.limit)}"
            )
        wanted, give_up = min(likely, self.limit - self._shared), monotonic() + _PATIENCE_SECONDS
        while (excess := self._excess(wanted)) > 0:
            if names := to_free(self._residents(), excess):
                for each in names:
                    self._evict(each, f"model {quoted(name)} needs its memory")
            elif monotonic() < give_up:
                await asyncio.sleep(0.02)
            elif wanted > least:
                wanted = least
            else:
                raise NoRoom(
                    f"there is no room for model {quoted(name)}: the models that fill "
                    f"--max-model-memory-bytes ({_mb(self.limit)}) are busy or pinned; try again"
                )
        self._reserved[name] = wanted
        leaving = [task for m, task in self._loader.retiring.items() if m.scheduler.is_idle]
        if leaving and self.used + sum(self._reserved.values()) > self.limit:
            await asyncio.wait(leaving)

    def _excess(self, wanted: int) -> int:
        """Once the copies that have nothing left to answer have gone."""
        leaving = sum(m.memory_bytes for m in self._loader.retiring if m.scheduler.is_idle)
        return self.used - leaving + sum(self._reserved.values()) + wanted - self.limit

    def _residents(self) -> list[Resident]:
        serving, rules, loader = self._catalog.serving, self._catalog.rules, self._loader
        staying = [m.source for m in loader.retiring if not m.scheduler.is_idle]
        staying += [source for found in loader.loading.values() for source in found.sources]
        staying += [
            m.source for m in loader.serving() if rules[m.name].pinned or not m.scheduler.is_idle
        ]
        names = {source.name for source in staying}
        for source in staying:
            steps = set(source.members) - names
            staying += [m.source for step in steps for m in serving.get(step, {}).values()]
            names |= steps
        return [
            Resident(
                name,
                sum(model.memory_bytes for model in versions.values()),
                max(model.last_used for model in versions.values()),
                name in names,
            )
            for name, versions in serving.items()
        ]

    def _evict(self, name: str, why: str) -> None:
        if name in self._catalog.serving:
            log.debug("evicting model %s: %s", quoted(name), why)
            for each in self._loader.ensembles_of(name):
                self._evict(each, f"its step {quoted(name)} is evicted")
            self._loader.remove(name)
            self._catalog.evictions[name] += 1

    async def _most_changed(self, models: list[ServedModel], now: float) -> list[ServedModel]:
        used = [each for each in models if each.last_used > each.measured_at]
        used = random.sample(used, min(len(used), _COUNTED_A_SECOND))
        counts: list[int] = await read_disk(list, map(resident_bytes, _pids(used)))
        change = {m: abs(count - m.resident_bytes) for m, count in zip(used, counts, strict=True)}
        due = sorted((m for m in used if change[m] > _NOTABLE_BYTES), key=lambda m: -change[m])
        stale = [m for m in models if now - m.measured_at > _STALE_SECONDS]
        return [*due, *sorted(stale, key=lambda m: m.measured_at)][:_MEASURED_A_SECOND]

    async def _measure(self, models: Collection[ServedModel]) -> None:
        began = monotonic()
        sizes, self._shared = await read_disk(_read_memory, _pids(models), self._templates.pids)
        for model, size in zip(models, sizes, strict=True):
            (model.memory_bytes, model.resident_bytes), model.measured_at = size, began


def _pids(models: Collection[ServedModel]) -> list[list[int]]:
    return [model.pool.pids if model.pool else [] for model in models]


def _read_memory(
    workers: list[list[int]], templates: list[int]
) -> tuple[list[tuple[int, int]], int]:
    sizes = [(private_bytes(each), resident_bytes(each)) for each in workers]
    return sizes, resident_bytes(templates)


def _file_bytes(sources: Sequence[ModelSource]) -> int:
    total = 0
    for file in (source.file for source in sources if source.file):
        with suppress(OSError):
            total += file.stat().st_size
    return total


def _mb(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"
