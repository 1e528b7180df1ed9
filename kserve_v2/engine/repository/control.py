"""Decides what is loaded: at the start, on a call, or when the files change."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

from kserve_v2.engine.options import Options
from kserve_v2.engine.repository.catalog import LOADING, UNAVAILABLE, UNLOADED, Catalog, LoadStatus
from kserve_v2.engine.repository.disk_threads import SharedScans, read_disk
from kserve_v2.engine.repository.finder import Finder, Found
from kserve_v2.engine.repository.fingerprints import fingerprints
from kserve_v2.engine.repository.held import LOAD, UNLOAD, ask_holder
from kserve_v2.engine.repository.loader import Loader
from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.protocol.errors import (
    InvalidRequest,
    LoadError,
    NotFound,
    Unavailable,
    listed,
    quoted,
    suggestion,
)
from kserve_v2.protocol.messages import Parameters

log = logging.getLogger("kserve_v2")


class Control:
    def __init__(
        self, catalog: Catalog, loader: Loader, finder: Finder | None, options: Options
    ) -> None:
        self.has_started = False
        # Only these failures make the server unready: a bad load call must not take it down.
        self.failed_at_start: set[str] = set()
        self._catalog = catalog
        self._loader = loader
        self._finder = finder
        self._options = options
        self._scans = SharedScans()
        self._asked_for: set[str] = set()  # as against those loaded only for an ensemble
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        # When each model's last call read its files, and its error; if it was a plain load.
        self._last_load: dict[str, tuple[float, str]] = {}

    def plan_start(self, models: Mapping[str, Found]) -> list[str]:
        """The models to load first. They count as loading from now on."""
        names, wanted = list(models), self._options.load_model
        if self._options.model_control_mode == "explicit" and "*" not in wanted:
            names = list(dict.fromkeys(wanted))
        for name in names:
            if name not in models:
                raise LoadError(f"--load-model {quoted(name)}: {suggestion(name, models)}")
            versions = tuple(source.version for source in models[name].sources)
            self._catalog.absent[name] = LoadStatus(LOADING, versions)
        self._asked_for.update(names)
        return names

    async def start(self, names: list[str], models: Mapping[str, Found]) -> None:
        """With `exit_on_error`, the first failure stops the rest, and is raised."""
        polls = self._options.model_control_mode == "poll"
        seen = await read_disk(_snapshots, models) if polls else {}

        async def load(name: str) -> None:
            try:
                await self._loader.load(name, models)
            except LoadError as error:
                if self._options.exit_on_error:
                    raise
                self.failed_at_start.add(name)
                log.error("%s", error)

        try:
            async with asyncio.TaskGroup() as group:
                for name in names:
                    group.create_task(load(name))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        self.has_started = True
        if polls:
            self._loader.spawn(self._poll(seen))

    async def index(self) -> list[dict[str, str]]:
        """Where models are loaded on a call, it also lists those that could be."""
        entries = []
        if self._finder and self._options.model_control_mode == "explicit":
            others = (
                (await self._scan()).keys() - self._catalog.serving - self._catalog.absent.keys()
            )
            entries = [{"name": name, "state": UNAVAILABLE, "reason": UNLOADED} for name in others]
        return sorted(self._catalog.index() + entries, key=lambda entry: entry["name"])

    async def load(self, name: str, parameters: Parameters) -> None:
        if holder := self._holder():
            return await self._in_order(name, partial(self._load_held, holder, name))
        finder, config = self._check_allowed(), _config_in(parameters)
        return await self._in_order(name, partial(self._load, name, finder, config, monotonic()))

    async def unload(self, name: str, parameters: Parameters) -> None:
        if holder := self._holder():
            return await self._in_order(name, partial(self._unload_held, holder, name))
        self._check_allowed()
        with_members = parameters.get("unload_dependents", False)
        if type(with_members) is not bool:
            raise InvalidRequest(f"unload_dependents must be true or false: {quoted(with_members)}")
        return await self._in_order(name, partial(self._unload, name, with_members))

    def _holder(self) -> ServedModel | None:
        """The model that takes the load calls, if the server has no use for them."""
        models = self._catalog if self._options.model_control_mode == "none" else ()
        holders = (each for each in models if each.description.held_models is not None)
        return next((m for m in holders if ("POST", LOAD) in m.description.http_routes), None)

    async def _load_held(self, holder: ServedModel, name: str) -> None:
        if name in {"", ".", ".."} or "/" in name:  # The holder may make a path of it.
            raise InvalidRequest(f"{quoted(name)} cannot name a model")
        holder.held[name] = holder.as_held(name, await ask_holder(holder, LOAD, name))

    async def _unload_held(self, holder: ServedModel, name: str) -> None:
        if not holder.held.pop(name, None):
            raise NotFound(
                f"model {quoted(name)} is not loaded; GET /v2/models lists those that are"
            )
        await ask_holder(holder, UNLOAD, name)

    async def _in_order(self, name: str, action: Callable[[], Awaitable[None]]) -> None:
        """A model's calls act in the order of their arrival, even if a caller leaves."""

        async def act() -> None:
            async with self._locks.setdefault(name, asyncio.Lock()):
                await action()

        await asyncio.wait([task := self._loader.spawn(act())])
        if task.cancelled():
            raise Unavailable("the server is stopping; send the call to another")
        task.result()

    async def _load(
        self, name: str, finder: Finder, config: dict[str, Any] | None, asked: float
    ) -> None:
        # Plain calls that pile up behind one load are all served by the next.
        read_at, error = self._last_load.pop(name, (0.0, ""))
        if config is not None or read_at <= asked:
            models = await self._find(finder, {name})
            if name not in models:
                broken = [each for each, found in models.items() if found.error]
                hint = f"; these folders could not be read: {listed(broken)}" if broken else ""
                missing = NotFound(f"the repository has no model {quoted(name)}{hint}")
                raise self._catalog.worded(missing, name, "unreadable")
            if config is not None:
                found = models[name]
                models[name] = await read_disk(finder.with_config, name, found, config)
                if members := _members(models[name]) - models.keys():
                    models = await self._find(finder, members) | models
            self._asked_for.add(name)
            read_at, error = models[name].read_at, await self._follow(name, models, again=True)
        if config is None:
            self._last_load[name] = read_at, error
        if error:
            status = self._catalog.absent.get(name)
            kind = "load_failed" if status and status.versions else "unreadable"
            raise self._catalog.worded(InvalidRequest(error), name, kind)

    async def _unload(self, name: str, with_members: bool) -> None:
        versions = self._catalog.serving.get(name, {}).values()
        members = {member for model in versions for member in model.source.members}
        self._asked_for.discard(name)
        self._last_load.pop(name, None)
        draining = await self._loader.unload(name)
        self.failed_at_start.discard(name)

        async def release_members() -> None:
            if draining:
                await asyncio.wait(draining)
            for member in members:
                await self._in_order(member, partial(self._release, member))

        if with_members and draining:
            self._loader.spawn(release_members())
        elif with_members:
            await release_members()

    async def _release(self, name: str) -> None:
        if name not in self._asked_for and not self._loader.is_member(name):
            await self._unload(name, True)

    def _check_allowed(self) -> Finder:
        if self._finder is None or self._options.model_control_mode != "explicit":
            raise Unavailable(
                "explicit model load / unload is not allowed; "
                "start the server with --model-control-mode explicit"
            )
        return self._finder

    async def _find(self, finder: Finder, names: set[str]) -> dict[str, Found]:
        """At least these models and their members, if the repository has them."""
        while (models := await read_disk(finder.look_up, names)) is not None:
            wanted = names.union(*map(_members, models.values()))
            # A member that got its config from a load call may have other members than its files.
            sources = self._loader.sources()
            wanted.update(m for each in sources if each.name in names for m in each.members)
            if wanted == names:
                return models
            names = wanted
        return await self._scan()

    async def _scan(self) -> dict[str, Found]:
        assert self._finder is not None
        self._finder.keep_only(self._loader.sources())
        try:
            models = await self._scans.scan(self._finder)
        except LoadError as error:
            raise Unavailable(f"the repository cannot be read: {error}") from None
        for name, status in list(self._catalog.absent.items()):
            if name not in models and name not in self._catalog.serving and status.reason:
                del self._catalog.absent[name]
                self._catalog.dialects.pop(name, None)
        return models

    async def _poll(self, seen: dict[str, object]) -> None:
        while True:
            await asyncio.sleep(self._options.repository_poll_secs)
            try:
                if (first := await read_disk(_snapshots, await self._scan())) == seen:
                    continue
                models = await self._scan()
            except Unavailable as error:
                log.error("%s; the models stay as they are", error)
                continue
            second = await read_disk(_snapshots, models)
            # Files that differ between two scans are being moved or copied, and can wait.
            for name in sorted(seen.keys() | second.keys()):
                if (snapshot := second.get(name)) != first.get(name):
                    continue
                if snapshot is None:
                    del seen[name]
                    self._loader.spawn(self._unload(name, False))
                    continue
                # An ensemble may have failed for a step that has been put right.
                is_ensemble = any(source.members for source in models[name].sources)
                if snapshot != seen.get(name) or (is_ensemble and name in self._catalog.absent):
                    seen[name] = snapshot
                    self._loader.spawn(self._follow(name, models))

    async def _follow(self, name: str, models: Mapping[str, Found], again: bool = False) -> str:
        """Load, and log the outcome. Returns the error, if there is one."""
        try:
            await self._loader.load(name, models, again)
        except LoadError as error:
            log.error("%s", error)
            return str(error)
        log.info("loaded model %s", quoted(name))
        return ""


def _members(found: Found) -> set[str]:
    return {member for source in found.sources for member in source.members}


def _snapshots(models: Mapping[str, Found]) -> dict[str, object]:
    """With what was read, since a file may change between its reading and its fingerprint."""
    return {name: (found, fingerprints(found)) for name, found in models.items()}


def _config_in(parameters: Parameters) -> dict[str, Any] | None:
    for key in parameters:
        if key.startswith("file:"):
            raise InvalidRequest(
                f"parameter {quoted(key)}: files cannot be uploaded with a load call; "
                "put them in the repository"
            )
        if key != "config":
            raise InvalidRequest(f'unknown parameter {quoted(key)}; a load takes only "config"')
    if "config" not in parameters:
        return None
    try:
        config = json.loads(parameters["config"])
    except (TypeError, ValueError, RecursionError) as error:
        config = error
    if not isinstance(config, dict):
        raise InvalidRequest('parameter "config" must be a string that holds a JSON object')
    return config
