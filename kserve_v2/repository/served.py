"""One version of a model, and its state."""

from enum import StrEnum

from kserve_v2.protocol.errors import LoadError, quoted
from kserve_v2.scheduling.scheduler import Scheduler
from kserve_v2.scheduling.stats import Stats
from kserve_v2.source import ModelSource
from kserve_v2.workers.description import Description


class State(StrEnum):
    LOADING = "LOADING"
    READY = "READY"
    UNAVAILABLE = "UNAVAILABLE"


class ServedModel:
    description: Description  # once loaded

    def __init__(self, source: ModelSource) -> None:
        self.source = source
        self.name, self.version, self.dialect = source.name, source.version, source.dialect
        self.stats = Stats()
        self.scheduler = Scheduler(source, self.stats)
        self.loaded = False
        self._absence = State.LOADING, ""

    @property
    def status(self) -> tuple[State, str]:
        """The state, and the reason if it is UNAVAILABLE."""
        if not self.loaded:
            return self._absence
        pool = self.scheduler.pool
        if pool.can_serve:
            return State.READY, ""
        return State.UNAVAILABLE, pool.failure or "its worker has died or hangs"

    @property
    def is_ready(self) -> bool:
        return self.loaded and self.scheduler.pool.can_serve

    async def load(self) -> None:
        try:
            await self.scheduler.start()
        except LoadError as error:
            self._absence = State.UNAVAILABLE, str(error)
            version = f" version {self.version}" if len(self.source.folders) > 1 else ""
            raise LoadError(f"model {quoted(self.name)}{version} failed to load: {error}") from None
        self.description = self.scheduler.pool.description
        self.loaded = True

    async def unload(self) -> None:
        self.loaded = False
        self._absence = State.UNAVAILABLE, "unloaded"
        await self.scheduler.stop()
