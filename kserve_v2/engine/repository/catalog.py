"""The models of one server, by name and version, and why any other is not there."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from kserve_v2.api.source import Step
from kserve_v2.engine.repository.model_toml import Rules
from kserve_v2.engine.repository.rollout import Rollout, default_of
from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.ipc.description import Description
from kserve_v2.protocol.dialect import Dialect, phrased
from kserve_v2.protocol.errors import (
    E,
    NotFound,
    ServingError,
    Unavailable,
    listed,
    of_kind,
    quoted,
)

READY, LOADING, UNAVAILABLE = "READY", "LOADING", "UNAVAILABLE"
UNLOADED = "unloaded"


@dataclass(frozen=True)
class LoadStatus:
    """The last word on copies that are not serving. Older copies of them may be."""

    state: str
    versions: tuple[str, ...] = ()
    reason: str = ""


class NotLoaded(NotFound):
    """On demand, of any name that is not serving. Whoever needs the model waits for it."""


class Catalog:
    def __init__(self, dialect: Dialect, on_demand: bool) -> None:
        self.on_demand = on_demand
        self.loads: Counter[str] = Counter()  # by name
        self.evictions: Counter[str] = Counter()
        self._dialect = dialect  # for names that no layout has read
        self.dialects: dict[str, Dialect] = {}  # of the models that are serving or absent
        self.serving: dict[str, dict[str, ServedModel]] = {}  # in rising order of version
        self.rules: dict[str, Rules] = {}  # of those that are serving
        self.rollouts: dict[str, Rollout] = {}
        self.absent: dict[str, LoadStatus] = {}
        self._defaults: dict[str, ServedModel] = {}

    def __iter__(self) -> Iterator[ServedModel]:
        return (model for name in self.names() for model in self.serving[name].values())

    def put(self, name: str, versions: dict[str, ServedModel], rules: Rules) -> None:
        self.take(name)
        self.serving[name], self.rules[name] = versions, rules
        self._defaults[name] = default_of(rules, versions)
        if rollout := Rollout.if_needed(rules, versions):
            self.rollouts[name] = rollout

    def take(self, name: str) -> dict[str, ServedModel]:
        for table in (self.rules, self.rollouts, self._defaults):
            table.pop(name, None)
        return self.serving.pop(name, {})

    def names(self) -> list[str]:
        return sorted(self.serving)

    def called_names(self) -> list[str]:
        """Those of held models in place of their holders'. On demand, also those not loaded."""
        own = {model.name for model in self if model.description.held_models is None}
        own |= self.absent.keys() - self.serving.keys() if self.on_demand else set()
        return sorted(own.union(*(model.held for model in self)))

    def holder_of(self, name: str) -> ServedModel | None:
        models = (model for versions in self.serving.values() for model in versions.values())
        return next((model for model in models if name in model.held), None)

    def offered(self) -> list[str]:
        """On demand, also those that a call would load."""
        return sorted(self.serving.keys() | self.absent.keys()) if self.on_demand else self.names()

    def default_name(self, wanted: str) -> str:
        """`wanted`, or with none the only model. Empty unless that is offered."""
        if wanted:
            is_offered = wanted in self.serving or (self.on_demand and wanted in self.absent)
            return wanted if is_offered else ""
        is_alone = len(self.absent) < 2 and len(self.serving.keys() | self.absent.keys()) == 1
        return "".join(self.offered()) if is_alone else ""

    def find(self, name: str, version: str) -> ServedModel:
        """With no version, the default one."""
        if not version and (model := self._defaults.get(name)):
            return model.held.get(name, model) if model.held else model
        versions = self.serving.get(name)
        if versions is None:
            if not version and (holder := self.holder_of(name)):
                return holder.held[name]
            if self.on_demand:
                raise NotLoaded(f"model {quoted(name)} is not loaded; a call to it loads it")
            raise self.missing(name)
        if version not in versions:
            raise self.unknown_version(name, version, versions)
        return versions[version]

    def member(self, step: Step) -> Description:
        model = self.find(step.model, step.version)
        # A worker that is being replaced is waited for.
        if (model.pool is None or model.pool.failure) and (fault := model.scheduler.fault):
            raise Unavailable(f"model {quoted(step.model)} is not ready: {fault}")
        return model.description

    def index(self, names: Iterable[str] | None = None) -> list[dict[str, Any]]:
        """On demand, an entry may also have `memory_bytes`, `loads` and `evictions`."""
        entries = []
        for name in sorted(self.serving.keys() | self.absent.keys()) if names is None else names:
            serving, status = self.serving.get(name, {}), self.absent.get(name)
            for version, model in serving.items():
                reason = fault = model.scheduler.fault
                if status and status.reason and version in (status.versions or (version,)):
                    reason = fault or f"its new copy did not load: {status.reason}"
                entries.append((name, version, UNAVAILABLE if fault else READY, reason))
            if status:
                versions = [each for each in status.versions if each not in serving]
                for version in versions if versions or serving else [""]:
                    entries.append((name, version, status.state, status.reason))
        keys = ("name", "version", "state", "reason")
        index: list[dict[str, Any]] = [
            {k: v for k, v in zip(keys, entry, strict=True) if v} for entry in entries
        ]
        for entry in index if self.on_demand else ():
            if (name := entry["name"]) in self.loads:
                entry |= {"loads": self.loads[name], "evictions": self.evictions[name]}
                if copy := self.serving.get(name, {}).get(entry.get("version", "")):
                    entry["memory_bytes"] = copy.memory_bytes
        return index

    def forget(self, name: str) -> None:
        """Its files have gone, and it is not serving."""
        for table in (self.absent, self.dialects, self.loads, self.evictions):
            table.pop(name, None)

    def worded(self, error: E, name: str, kind: str, **facts: str) -> E:
        return phrased(of_kind(error, kind, **facts), self.dialects.get(name, self._dialect), name)

    def unknown(self, name: str) -> NotFound:
        error = NotFound(f"unknown model {quoted(name)}; GET /v2/models lists those served")
        return self.worded(error, name, "unknown_model")

    def unknown_version(self, name: str, version: str, versions: Iterable[str]) -> NotFound:
        fault = f"model {quoted(name)} has no version {quoted(version)}; it has {listed(versions)}"
        return self.worded(NotFound(fault), name, "unknown_version", version=version)

    def missing(self, name: str) -> ServingError:
        status, model = self.absent.get(name), f"model {quoted(name)}"
        error: ServingError
        if status is None:
            return self.unknown(name)
        if status.reason == UNLOADED:
            error = NotFound(f"{model} is not loaded; load it with the repository call")
        else:
            error = Unavailable(f"{model} is not ready: {status.reason or 'it is loading'}")
        return self.worded(error, name, "not_loaded" if status.versions else "unknown_model")
