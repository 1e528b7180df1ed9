"""The models of one server, by name and version."""

import asyncio
from collections.abc import Iterable, Iterator

from kserve_v2.protocol.errors import NotFound, listed, quoted
from kserve_v2.repository.served import ServedModel
from kserve_v2.source import ModelSource


class Catalog:
    def __init__(self, sources: Iterable[ModelSource]) -> None:
        """The sources of a name come in rising order of version."""
        self._models: dict[str, dict[str, ServedModel]] = {}
        for source in sources:
            self._models.setdefault(source.name, {})[source.version] = ServedModel(source)

    def __iter__(self) -> Iterator[ServedModel]:
        return (model for versions in self._models.values() for model in versions.values())

    def names(self) -> list[str]:
        return list(self._models)

    def versions(self, name: str) -> list[str]:
        return list(self._models[name])

    def find(self, name: str, version: str) -> ServedModel:
        """With no version, the highest."""
        versions = self._models.get(name)
        if versions is None:
            raise NotFound(f"unknown model {quoted(name)}; GET /v2/models lists those served")
        if not version:
            return next(reversed(versions.values()))
        if version not in versions:
            raise NotFound(
                f"model {quoted(name)} has no version {quoted(version)}; it has {listed(versions)}"
            )
        return versions[version]

    async def load(self) -> None:
        """Load all at once. The first failure stops the rest, and is raised."""
        try:
            async with asyncio.TaskGroup() as group:
                for model in self:
                    group.create_task(model.load())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def unload(self) -> None:
        await asyncio.gather(*(model.unload() for model in self))
