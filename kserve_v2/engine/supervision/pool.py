"""Keeps a model's instances alive."""

import asyncio
import logging
from dataclasses import replace
from itertools import count
from time import monotonic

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
    description: Description

    def __init__(self, source: ModelSource, service: ServiceCalls) -> None:
        self.restarts = 0
        self.failure = ""  # why the last replacement did not load
        self.source = source
        self._service = service
        self.instances: list[Instance] = []
        self._supervisors: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        """The first instance goes alone: its class may say how many there are."""
        try:
            self.description = (await self._add(0)).description
            async with asyncio.TaskGroup() as group:
                for index in range(1, self.description.settings.instances):
                    group.create_task(self._add(index))
        except BaseException as error:
            await self.stop()
            raise (error.exceptions[0] if isinstance(error, ExceptionGroup) else error) from None

    def work_for(self, owner: Owner) -> None:
        for instance in self.instances:
            instance.owner = owner
            self._supervisors.append(asyncio.create_task(self._supervise(instance, owner)))

    async def stop(self) -> None:
        for supervisor in self._supervisors:
            supervisor.cancel()
        await asyncio.gather(*self._supervisors, return_exceptions=True)
        instances, self.instances = self.instances, []
        await asyncio.gather(*(instance.stop() for instance in instances))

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

    async def _add(self, index: int) -> Instance:
        instance = Instance(replace(self.source, instance_index=index), self._service)
        await instance.load()
        if hasattr(self, "description") and not self._matches(instance.description):
            await instance.stop()
            raise LoadError("its tensors or batch size have changed on disk; reload the model")
        self.instances.append(instance)
        return instance

    def _matches(self, new: Description) -> bool:
        old = self.description
        same_limit = new.settings.max_batch_size == old.settings.max_batch_size
        return same_limit and new.signature == old.signature

    async def _supervise(self, instance: Instance, owner: Owner) -> None:
        name, backoff = quoted(self.source.name), 0.0
        while True:
            born = monotonic()
            how = await instance.until_dead()
            self.instances.remove(instance)
            owner.instances_changed()
            log.error("a worker of model %s %s; starting another", name, how)
            if instance.has_answered or monotonic() - born > _STEADY_SECONDS:
                backoff = 0.0
            for attempt in count(1):
                await asyncio.sleep(backoff)
                backoff = min(max(2 * backoff, _FIRST_BACKOFF), _LONGEST_BACKOFF)
                self.restarts += 1
                try:
                    instance = await self._add(instance.index)
                    break
                except (LoadError, OSError) as error:
                    self.failure = str(error)
                    log.error("model %s failed to load again: %s", name, error)
                    if attempt >= _ATTEMPTS_WAITED_FOR and not self.can_serve:
                        owner.fail_waiting(Unavailable(f"model {name} is not ready: {error}"))
            self.failure = ""
            instance.owner = owner
            owner.instances_changed()
