"""Keeps a model's instances alive."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from itertools import count
from pathlib import Path
from time import monotonic
from typing import Any

from kserve_v2.api.source import ModelSource
from kserve_v2.engine.supervision.handle_calls import ServiceCalls
from kserve_v2.engine.supervision.instance import Instance
from kserve_v2.engine.supervision.tasks import Owner
from kserve_v2.ipc.description import Description
from kserve_v2.protocol.errors import LoadError, Unavailable, quoted

log = logging.getLogger("kserve_v2")

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.1, 30.0
_ATTEMPTS_WAITED_FOR = 3
_STEADY_SECONDS = 30.0  # a worker that lived this long was not in a crash loop


class Pool:
    """Its instances all run the same files, so that one version never gives two answers."""

    description: Description
    _owner: Owner

    def __init__(
        self, source: ModelSource, service: ServiceCalls, fingerprint: Callable[[], Awaitable[int]]
    ) -> None:
        self.restarts = 0
        self.failure = ""  # why the last replacement did not load
        self.source = source
        self.instances: list[Instance] = []  # those that take calls
        self.on_new_files: Callable[[], None] = lambda: None
        self._service = service
        self._fingerprint = fingerprint
        self._files = 0  # the fingerprint of what the instances loaded
        self._python: Path | None = None  # that they run in, if it is not the server's
        self._running: set[Instance] = set()  # also those that are yet to take calls, or drain
        self._supervisors: dict[Instance, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._replacing_all = asyncio.Lock()

    async def start(self) -> None:
        self._files, self.instances = await self._load_all()
        self.description = self.instances[0].description

    def work_for(self, owner: Owner) -> None:
        self._owner = owner
        for instance in self.instances:
            self._watch(instance, 0.0)

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self.instances = []
        await asyncio.gather(*map(self._stop, list(self._running)))

    @property
    def pids(self) -> list[int]:
        """Of its loaded workers, draining or not. A worker in a thread has none."""
        return [each.pid for each in self._running if each.pid is not None]

    @property
    def can_serve(self) -> bool:
        return any(instance.can_serve for instance in self.instances)

    def free_instance(self) -> Instance | None:
        """The least busy of those with room for a call."""
        best = None
        for instance in self.instances:
            if instance.is_free and (best is None or instance.busy < best.busy):
                best = instance
        return best

    async def _load_all(self) -> tuple[int, list[Instance]]:
        """The first instance goes alone: it may say how many there are, and how they batch."""
        files, loaded = asyncio.ensure_future(self._fingerprint()), []

        async def load(index: int, like: Description | None) -> None:
            loaded.append(await self._load(index, like, python))

        try:
            python = await self._service.environments.python_for(self.source)
            await load(0, None)
            first = loaded[0].description
            if hasattr(self, "description"):
                _check_alike(first, self.description)
            async with asyncio.TaskGroup() as group:
                for index in range(1, first.settings.instances):
                    group.create_task(load(index, first))
            self._python = python
            return await files, loaded
        except BaseException as error:
            files.cancel()
            await asyncio.gather(*map(self._stop, loaded))
            raise (error.exceptions[0] if isinstance(error, ExceptionGroup) else error) from None

    async def _load(self, index: int, like: Description | None, python: Path | None) -> Instance:
        chosen = like.settings.max_batch_size if like else None
        source = replace(self.source, instance_index=index, chosen_batch_size=chosen, python=python)
        instance = Instance(source, self._service)
        try:
            await instance.load()
        except LoadError as error:
            advice = await self._service.environments.advice(source)
            raise LoadError(f"{error}{advice}") from None
        self._running.add(instance)
        try:
            _check_alike(instance.description, like or instance.description)
        except LoadError:
            await self._stop(instance)
            raise
        return instance

    async def _stop(self, instance: Instance) -> None:
        self._running.discard(instance)
        await instance.stop()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _watch(self, instance: Instance, backoff: float) -> None:
        instance.owner = self._owner
        self._supervisors[instance] = self._spawn(self._supervise(instance, backoff))

    async def _supervise(self, instance: Instance, backoff: float) -> None:
        name, born = quoted(self.source.name), monotonic()
        how = await instance.until_dead()
        self._running.discard(instance)
        if self._supervisors.pop(instance, None) is None:  # It was draining.
            return
        self.instances.remove(instance)
        self._owner.instances_changed()
        log.error("a worker of model %s %s; starting another", name, how)
        if instance.has_answered or monotonic() - born > _STEADY_SECONDS:
            backoff = 0.0
        for attempt in count(1):
            await asyncio.sleep(backoff)
            backoff = min(max(2 * backoff, _FIRST_BACKOFF), _LONGEST_BACKOFF)
            self.restarts += 1
            try:
                await self._replace(instance.index, backoff)
                break
            except (LoadError, OSError) as error:
                self.failure = str(error)
                log.error("model %s failed to load again: %s", name, error)
                if attempt >= _ATTEMPTS_WAITED_FOR and not self.can_serve:
                    self._owner.fail_waiting(Unavailable(f"model {name} is not ready: {error}"))

    async def _replace(self, index: int, backoff: float) -> None:
        def is_missing() -> bool:
            """Replacing all for another's sake fills this place too."""
            return all(each.index != index for each in self.instances)

        files = await self._fingerprint()
        if files == self._files and is_missing():
            instance = await self._load(index, self.description, self._python)
            if await self._fingerprint() == files == self._files and is_missing():
                self._put_to_work([instance], backoff)
                return
            await self._stop(instance)
        async with self._replacing_all:
            if is_missing():
                await self._replace_all(backoff)

    async def _replace_all(self, backoff: float) -> None:
        name = quoted(self.source.name)
        log.warning("the files of model %s have changed, so all its workers are replaced", name)
        self._files, new = await self._load_all()
        for instance in self.instances:
            self._spawn(self._drain(instance, self._supervisors.pop(instance)))
        self.instances = []
        self.on_new_files()
        self._put_to_work(new, backoff)

    def _put_to_work(self, new: list[Instance], backoff: float) -> None:
        self.failure = ""
        self.instances += new
        for instance in new:
            self._watch(instance, backoff)
        self._owner.instances_changed()

    async def _drain(self, instance: Instance, supervisor: "asyncio.Task[None]") -> None:
        while instance.has_calls and not supervisor.done():
            await asyncio.sleep(0.01)
        if supervisor.cancel():
            await self._stop(instance)


def _check_alike(new: Description, old: Description) -> None:
    same_limit = new.settings.max_batch_size == old.settings.max_batch_size
    if not (same_limit and new.signature == old.signature and new.labels == old.labels):
        raise LoadError("its tensors, labels or batch size have changed on disk; reload the model")
