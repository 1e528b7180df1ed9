"""Decides what is loaded: at the start, on a call, or when the files change."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

from kserve_v2.engine.options import BY_CALL, Options
from kserve_v2.engine.repository.catalog import LOADING, UNAVAILABLE, UNLOADED, Catalog, LoadStatus
from kserve_v2.engine.repository.disk_threads import SharedScans, look_up, read_disk
from kserve_v2.engine.repository.finder import Finder, Found
from kserve_v2.engine.repository.held import LOAD, UNLOAD, ask_holder
from kserve_v2.engine.repository.loader import Loader, NoRoom
from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.engine.repository.watcher import snapshots, watch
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
_NOT_LOADED = LoadStatus(UNAVAILABLE, (), UNLOADED)


class Control:
    def __init__(
        self, catalog: Catalog, loader: Loader, finder: Finder | None, options: Options
    ) -> None:
        self.has_started = False
        # Only these failures make the server unready: a bad load call must not take it down.
        self.failed_at_start: set[str] = set()
        self.background: list[Callable[[], Coroutine[Any, Any, None]]] = []  # from the start on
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
        if self._options.model_control_mode in BY_CALL and "*" not in wanted:
            names = list(dict.fromkeys(wanted))
        self._list(models)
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
        seen = await read_disk(snapshots, models) if polls else {}
        if self._catalog.on_demand and names:
            models = await self.find(set(names))

        async def load(name: str) -> None:
            try:
                if name not in models:
                    raise LoadError(f"--load-model {quoted(name)}: its folder holds no model")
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
            seconds = self._options.repository_poll_secs
            self._loader.spawn(watch(self.scan, self.follow, seen, self._loader, seconds))
        for work in self.background:
            self._loader.spawn(work())

    async def index(self) -> list[dict[str, Any]]:
        """Where models are loaded on a call, it also lists those that could be."""
        entries = []
        if self._options.model_control_mode in BY_CALL:
            others = (
                (await self.scan()).keys() - self._catalog.serving - self._catalog.absent.keys()
            )
            entries = [{"name": name, "state": UNAVAILABLE, "reason": UNLOADED} for name in others]
        return sorted(self._catalog.index() + entries, key=lambda entry: entry["name"])

    async def load(self, name: str, parameters: Parameters) -> None:
        if holder := self._holder():
            return await self._in_order(name, partial(self._load_held, holder, name))
        finder, config = self._check_allowed(), _config_in(parameters)
        if config is not None and self._catalog.on_demand:
            raise InvalidRequest(
                'parameter "config" would be lost when the model is evicted; '
                "put it in the model's config.pbtxt"
            )
        return await self._in_order(name, partial(self._load, name, finder, config, monotonic()))

    async def unload(self, name: str, parameters: Parameters) -> None:
        if holder := self._holder():
            return await self._in_order(name, partial(self._unload_held, holder, name))
        self._check_allowed()
        with_members = parameters.get("unload_dependents", False)
        if type(with_members) is not bool:
            raise InvalidRequest(f"unload_dependents must be true or false: {quoted(with_members)}")
        if (version := parameters.get("version")) is None:
            return await self._in_order(name, partial(self._unload, name, with_members))
        if type(version) not in (int, str) or version == "" or with_members:
            raise InvalidRequest('"version" must be like "2", and come with no unload_dependents')
        if self._catalog.on_demand:
            raise InvalidRequest(
                "on demand, the model's next load would bring that version back; "
                "give it no weight in version_weights, or remove its folder"
            )
        return await self._in_order(name, partial(self._unload_version, name, str(version)))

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
            models = await self.find({name})
            if name not in models:
                broken = [each for each, found in models.items() if found.error]
                hint = f"; these folders could not be read: {listed(broken)}" if broken else ""
                missing = NotFound(f"the repository has no model {quoted(name)}{hint}")
                raise self._catalog.worded(missing, name, "unreadable")
            if config is not None:
                found = models[name]
                models[name] = await read_disk(finder.with_config, name, found, config)
                if members := _members(models[name]) - models.keys():
                    models = await self.find(members) | models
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
        for ensemble in self._loader.ensembles_of(name) if self._catalog.on_demand else ():
            await self._unload(ensemble, False)  # Its next call loads both again.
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

    async def _unload_version(self, name: str, version: str) -> None:
        self._last_load.pop(name, None)
        await self._loader.unload_version(name, version)

    async def _release(self, name: str) -> None:
        if name not in self._asked_for and not self._loader.is_member(name):
            await self._unload(name, True)

    def _check_allowed(self) -> Finder:
        if self._finder is None or self._options.model_control_mode not in BY_CALL:
            raise Unavailable(
                "explicit model load / unload is not allowed; "
                "start the server with --model-control-mode explicit"
            )
        return self._finder

    async def peek(self, name: str) -> Found | None:
        assert self._finder is not None
        with _repository_faults():
            return await read_disk(self._finder.peek, name)

    async def find(self, names: set[str]) -> dict[str, Found]:
        """At least these models and their members, if the repository has them."""
        assert self._finder is not None
        while True:
            with _repository_faults():
                models = await look_up(self._finder, names)
            if models is None:
                return await self.scan()
            wanted = names.union(*map(_members, models.values()))
            # A member that got its config from a load call may have other members than its files.
            sources = [] if self._catalog.on_demand else self._loader.sources()
            wanted.update(m for each in sources if each.name in names for m in each.members)
            if wanted == names:
                return models
            names = wanted

    async def scan(self) -> dict[str, Found]:
        assert self._finder is not None
        self._finder.keep_only(self._loader.sources())
        with _repository_faults():
            models = await self._scans.scan(self._finder)
        for name in self._catalog.absent.keys() - models.keys() - self._catalog.serving.keys():
            if self._catalog.absent[name].reason:
                self._catalog.forget(name)
        self._list(models)
        return models

    def _list(self, models: Mapping[str, Found]) -> None:
        if (catalog := self._catalog).on_demand:
            for name in models.keys() - catalog.absent.keys() - catalog.serving.keys():
                catalog.absent[name] = _NOT_LOADED

    async def follow(self, name: str, models: Mapping[str, Found] | None) -> None:
        """Its files have changed; or with no `models`, have gone."""
        await (self._unload(name, False) if models is None else self._follow(name, models))

    async def _follow(self, name: str, models: Mapping[str, Found], again: bool = False) -> str:
        """Load, and log the outcome. Returns the error, if there is one."""
        try:
            if await self._loader.load(name, models, again):
                log.info("loaded model %s", quoted(name))
        except LoadError as error:
            log.error("%s", error)
            if isinstance(error, NoRoom):
                raise Unavailable(str(error)) from None
            return str(error)
        return ""


@contextmanager
def _repository_faults() -> Iterator[None]:
    try:
        yield
    except LoadError as error:
        raise Unavailable(f"the repository cannot be read: {error}") from None


def _members(found: Found) -> set[str]:
    return {member for source in found.sources for member in source.members}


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
