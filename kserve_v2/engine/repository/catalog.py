"""The models of one server, by name and version, and why any other is not there."""

from collections.abc import Iterator
from dataclasses import dataclass

from kserve_v2.api.source import Step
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


class Catalog:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect  # for names that no layout has read
        self.dialects: dict[str, Dialect] = {}  # of the models that are serving or absent
        self.serving: dict[str, dict[str, ServedModel]] = {}  # in rising order of version
        self.absent: dict[str, LoadStatus] = {}

    def __iter__(self) -> Iterator[ServedModel]:
        return (model for name in self.names() for model in self.serving[name].values())

    def names(self) -> list[str]:
        return sorted(self.serving)

    def called_names(self) -> list[str]:
        """Those of held models in place of their holders'."""
        own = {model.name for model in self if model.description.held_models is None}
        return sorted(own.union(*(model.held for model in self)))

    def holder_of(self, name: str) -> ServedModel | None:
        models = (model for versions in self.serving.values() for model in versions.values())
        return next((model for model in models if name in model.held), None)

    def default_name(self, wanted: str) -> str:
        """`wanted`, or with none the only model. Empty unless that is serving."""
        if wanted:
            return wanted if wanted in self.serving else ""
        is_alone = len(self.serving) == 1 and self.absent.keys() <= self.serving.keys()
        return next(iter(self.serving)) if is_alone else ""

    def find(self, name: str, version: str) -> ServedModel:
        """With no version, the highest."""
        versions = self.serving.get(name)
        if versions is None:
            if not version and (holder := self.holder_of(name)):
                return holder.held[name]
            raise self._missing(name)
        if not version:
            model = next(reversed(versions.values()))
            return model.held.get(name, model) if model.held else model
        if version not in versions:
            fault = (
                f"model {quoted(name)} has no version {quoted(version)}; it has {listed(versions)}"
            )
            raise self.worded(NotFound(fault), name, "unknown_version", version=version)
        return versions[version]

    def member(self, step: Step) -> Description:
        model = self.find(step.model, step.version)
        # A worker that is being replaced is waited for.
        if (model.pool is None or model.pool.failure) and (fault := model.scheduler.fault):
            raise Unavailable(f"model {quoted(step.model)} is not ready: {fault}")
        return model.description

    def index(self) -> list[dict[str, str]]:
        entries = []
        for name in sorted(self.serving.keys() | self.absent.keys()):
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
        return [{k: v for k, v in zip(keys, entry, strict=True) if v} for entry in entries]

    def worded(self, error: E, name: str, kind: str, **facts: str) -> E:
        return phrased(of_kind(error, kind, **facts), self.dialects.get(name, self._dialect), name)

    def _missing(self, name: str) -> ServingError:
        status, model = self.absent.get(name), f"model {quoted(name)}"
        error: ServingError
        if status is None:
            error = NotFound(f"unknown {model}; GET /v2/models lists those served")
        elif status.reason == UNLOADED:
            error = NotFound(f"{model} is not loaded; load it with the repository call")
        else:
            error = Unavailable(f"{model} is not ready: {status.reason or 'it is loading'}")
        is_known = status and status.versions
        return self.worded(error, name, "not_loaded" if is_known else "unknown_model")
