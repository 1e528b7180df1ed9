"""Finds the Python that a model runs in: the server's, one that it names, or one built for it."""

import asyncio
import logging
import os
import sys
from collections.abc import Awaitable, Callable, Hashable
from functools import cached_property, lru_cache, partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from kserve_v2.api.settings import Settings
from kserve_v2.api.source import ModelSource, Requirements
from kserve_v2.engine.options import Options
from kserve_v2.engine.supervision import environment_cache as cache
from kserve_v2.engine.supervision.installer import digest, file_digest, install
from kserve_v2.engine.supervision.interpreters import last_installs, variables_for
from kserve_v2.protocol.errors import LoadError, quoted

log = logging.getLogger("kserve_v2")

_MOST_BUILDS = 2  # at once
# Any Python that is likely to be met can run it.
_CHECK = """
import sys
if sys.version_info < (3, 11):
    sys.exit("it has Python %d.%d, and needs 3.11 or newer" % sys.version_info[:2])
try:
    import numpy
except ImportError as error:
    sys.exit("it cannot import numpy (%s); install numpy in it" % error)
if [int(part) for part in numpy.__version__.split(".")[:2]] < [1, 26]:
    sys.exit("it has numpy %s, and needs 1.26 or newer" % numpy.__version__)
"""


class Environments:
    def __init__(self, options: Options) -> None:
        self._may_install = options.install_requirements
        self._folder = Path(options.environments_dir or cache.default_folder())
        # An image may bring environments with it. They need no installer, and so no flag.
        self._shipped = Path(sys.prefix, "environments")
        self._checked: set[Hashable] = set()
        self._turns: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()
        self._building = asyncio.Semaphore(_MOST_BUILDS)

    async def python_for(self, source: ModelSource) -> Path | None:
        """None is the server's own. Raises LoadError."""
        given = source.settings.get("environment")
        if given and source.in_thread:
            raise LoadError(
                'an environment needs a process of its own; remove isolation = "thread"'
            )
        limit = source.settings.get("load_timeout_ms", Settings.load_timeout_ms)
        try:
            async with asyncio.timeout(limit / 1000 or None):
                if given:
                    return await self._named(Path(given))
                if _is_open_choice(source) and (self._may_install or self._shipped.is_dir()):
                    return await self._built(source)
        except TimeoutError:
            raise LoadError(
                f"its environment was not ready within its load_timeout_ms ({limit:.0f}); "
                "raise that key in model.toml"
            ) from None
        except OSError as error:
            raise LoadError(f"its environment cannot be used: {error}") from None
        return None

    async def advice(self, source: ModelSource) -> str:
        """For a model that has failed to load: more words, if the flag may be what it lacks."""
        if self._may_install or source.python or not _is_open_choice(source):
            return ""
        try:
            wanted = await asyncio.to_thread(self._requirements, source)
        except (LoadError, OSError):
            return ""
        fix = "--install-requirements builds an environment for it"
        return f". {wanted.origin}, and {fix}" if wanted else ""

    async def _named(self, place: Path) -> Path:
        if not place.exists():
            raise LoadError(f"its environment {place} does not exist; make it, or correct the path")
        is_python = place.name.startswith("python") and place.parent.name == "bin"
        python = place if is_python else place / "bin/python"
        try:
            if place.is_file() and not is_python:
                status = place.stat()
                name = await asyncio.to_thread(_archive_digest, place, status.st_ctime_ns)
                python = await self._cached(name, f"unpacking {place}", partial(_unpack, place))
            if not python.exists():
                raise LoadError("it has no bin/python; give a virtual or conda environment")
            async with self._turns.setdefault(python, asyncio.Lock()):
                if (state := (python, last_installs(python))) not in self._checked:
                    await cache.run([python, "-I", "-c", _CHECK], variables=variables_for(python))
                    self._checked.add(state)
        except LoadError as error:
            raise LoadError(f"its environment {place} cannot be used: {error}") from None
        return python

    async def _built(self, source: ModelSource) -> Path | None:
        try:
            wanted = await asyncio.to_thread(self._requirements, source)
        except LoadError:
            if self._may_install:
                raise
            return None
        if wanted is None:
            return None
        name = await asyncio.to_thread(digest, wanted)
        if cache.is_complete(shipped := self._shipped / name[:20]):
            return shipped / "bin/python"
        if not self._may_install:
            return None
        doing = f"building an environment for model {quoted(source.name)}"
        try:
            return await self._cached(name, doing, partial(install, wanted))
        except LoadError as error:
            raise LoadError(f"{wanted.origin}, but that cannot be installed: {error}") from None

    async def _cached(
        self, name: str, doing: str, make: Callable[[Path, cache.Run], Awaitable[None]]
    ) -> Path:
        folder = self._folder.expanduser().absolute() / name[:20]

        async def make_here(run: cache.Run) -> None:
            async with self._building:
                log.info("%s in %s", doing, folder)
                await make(folder, run)

        try:
            async with self._turns.setdefault(folder, asyncio.Lock()):
                await cache.make_once(folder, make_here)
        except OSError as error:
            raise LoadError(f"{error}; set --environments-dir to a writable folder") from None
        return folder / "bin/python"

    def _requirements(self, source: ModelSource) -> Requirements | None:
        return next(filter(None, (read(source) for read in self._readers)), None)

    @cached_property
    def _readers(self) -> list[Any]:
        return [entry.load() for entry in entry_points(group="kserve_v2.requirements")]


def _is_open_choice(source: ModelSource) -> bool:
    """`environment = ""` chooses the server's own."""
    return "environment" not in source.settings and not source.in_thread


@lru_cache(maxsize=256)
def _archive_digest(file: Path, changed_at: int) -> str:
    return file_digest(file)


async def _unpack(archive: Path, target: Path, run: cache.Run) -> None:
    target.mkdir()
    variables = variables_for(python := target / "bin/python")
    await run(
        ["tar", "--no-same-owner", "-xf", archive, "-C", target], variables=variables_for(None)
    )
    if not os.access(python, os.X_OK):
        raise LoadError("it holds no bin/python; make the archive with conda-pack")
    if (mend := target / "bin/conda-unpack").exists():  # It writes the new path into the files.
        await run([python, mend], variables=variables)
