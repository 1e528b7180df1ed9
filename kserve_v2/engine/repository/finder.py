"""Finds what is on disk now, in our layout or another's. It blocks, so it runs in a thread."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import entry_points
from pathlib import Path
from time import monotonic
from typing import Any

from kserve_v2.api.source import Layout, ModelSource
from kserve_v2.engine.repository.entries import Entries
from kserve_v2.engine.repository.model_toml import FILE_NAME, ModelToml, Rules, read_model_toml
from kserve_v2.engine.repository.own_layout import OwnLayout, check_name
from kserve_v2.protocol.errors import LoadError, quoted

_NEVER_MODELS = (".", "__pycache__", "lost+found")


@dataclass
class Found:
    """A model's versions, in rising order, or else why they could not be read."""

    place: Path | None
    sources: list[ModelSource] = field(default_factory=list)
    error: str = ""
    read_at: float = field(default_factory=monotonic, compare=False)  # when its scan began
    config_given: bool = False  # by a load call
    rules: Rules = field(default_factory=Rules)


def installed_layouts() -> dict[str, Layout]:
    return {entry.name: entry.load()() for entry in entry_points(group="kserve_v2.layouts")}


class Finder:
    """Paths come from listing folders alone, so a caller's name never becomes one."""

    is_remote = False

    def __init__(self, paths: Sequence[Path], name: str | None, layout: Layout | None) -> None:
        if name is not None:
            check_name(name)
        # Only "." and ".." are resolved: a link's own name is the one that the user chose.
        self.paths = [p.resolve() if p.name in ("", "..") else p.absolute() for p in paths]
        self.places = list(map(str, self.paths))  # for messages
        self.skipped: list[Path] = []  # by the last scan
        self.own = OwnLayout()
        self.options: Mapping[str, Any] = {}  # for each model that a scan finds
        self._name = name
        self._entries: dict[Path, Entries] = {}  # of the paths that are repositories
        self._only_foreign = layout is not None and not getattr(layout, "leaves_the_rest", False)
        self._foreign = [layout] if layout else []
        self._foreign += [] if self._only_foreign else installed_layouts().values()

    def opened(self) -> AbstractContextManager[None]:
        """Scans, and the models that they find, must stay inside this."""
        return nullcontext()

    def keep_only(self, sources: Iterable[ModelSource]) -> None:
        """Of the old copies that a finder has made, only these are still served. Never blocks."""

    def scan(self) -> dict[str, Found]:
        """Raises LoadError if a whole path cannot be read."""
        models: dict[str, Found] = {}
        began, self.skipped = monotonic(), []
        for path in self.paths:
            with named_faults():
                for name, found in self._at(path):
                    models[name] = _joined(name, models[name], found) if name in models else found
        for found in models.values():
            found.read_at = began
            if self.options:
                found.sources = [
                    replace(s, options={**s.options, **self.options}) for s in found.sources
                ]
        if self._name and len(models) > 1:
            raise LoadError(f"--name is for one model, but {path} holds several; leave it out")
        if self._name and models and self._name not in models:
            (found,) = models.values()
            found.sources = [replace(source, name=self._name) for source in found.sources]
            return {self._name: found}
        return models

    def look_up(self, names: Set[str]) -> dict[str, Found] | None:
        """These models, from the entries that held them and from any new ones.

        None if that does not find them all, and only a whole scan can tell.
        """
        try:
            models = self._read_entries(names, thorough=True) if self._has_repositories else {}
        except OSError:
            return None
        return models if models.keys() == names else None

    def peek(self, name: str) -> Found | None:
        """What is known of a model without a download."""
        return (self.look_up({name}) or {}).get(name)

    def with_config(self, name: str, found: Found, config: Mapping[str, Any]) -> Found:
        """Read a model again, with the configuration that a load call brought."""
        assert found.place is not None
        models = dict(self._read(found.place, name, config))
        fault = f"model {quoted(name)} has no config.pbtxt to replace; load it without a config"
        again = models.get(name) or Found(found.place, error=fault)
        return replace(again, read_at=found.read_at, config_given=True)

    @property
    def _has_repositories(self) -> bool:
        """And no other path."""
        return not self._name and all(path in self._entries for path in self.paths)

    def _read_entries(self, names: Set[str], thorough: bool) -> dict[str, Found]:
        models: dict[str, Found] = {}
        began = monotonic()
        for path, entries in list(self._entries.items()):
            for entry in entries.to_read(names, thorough):
                read = self._read_entry(path / entry)
                _record(entries, entry, read)
                for name, found in (each for each in read if each[0] in names):
                    models[name] = _joined(name, models[name], found) if name in models else found
                    models[name].read_at = began
        return models

    def _at(self, path: Path) -> list[tuple[str, Found]]:
        if not path.exists():
            raise LoadError(f"{path} does not exist; give a model file, folder or repository")
        if path.is_file() and self._layouts_for(path):
            return self._read(path, path.stem)
        is_module = path.suffix == ".py" and path.is_file() and not self._only_foreign
        if is_module and any(layout.is_model(path) for layout in self._foreign):
            path = path.parent  # A layout's main module stands for its folder.
        if path.is_file() and not self._only_foreign:
            name = self._name or path.stem
            toml = read_model_toml(path.parent) if path.stem == "model" else ModelToml()
            return [(name, Found(path, [self.own.read_file(path, name, toml)], rules=toml.rules))]
        is_own = not self._only_foreign and self.own.is_model(path)
        if is_own or any(layout.is_model(path) for layout in self._foreign):
            return self._read(path, path.name)
        entries = {entry: self._skim(entry) for entry in sorted(path.iterdir(), key=str)}
        models = [each for found in entries.values() for each in found]
        # Not a repository after all, if these are one model's versions.
        may_be_one = not self._only_foreign and all(name.isdigit() for name, _ in models)
        if may_be_one and (one := self._read_own(path, path.name) or models):
            self._entries.pop(path, None)
            return one
        self._remember_entries(path, entries)
        self.skipped += [
            entry
            for entry, found in entries.items()
            if not found and entry.is_dir() and not entry.name.startswith((*_NEVER_MODELS, "_"))
        ]
        return models

    def _remember_entries(
        self, path: Path, entries: Mapping[Path, list[tuple[str, Found]]]
    ) -> None:
        remembered = Entries(path)
        for entry, read in entries.items():
            _record(remembered, entry.name, read)
        self._entries[path] = remembered

    def _skim(self, entry: Path) -> list[tuple[str, Found]]:
        """For a whole scan."""
        return self._read_entry(entry)

    def _read_entry(self, entry: Path) -> list[tuple[str, Found]]:
        if entry.is_dir() and not entry.name.startswith(_NEVER_MODELS):
            return self._read(self._home_of(entry), entry.name)
        if entry.is_file() and self._layouts_for(entry) and entry.name[0] != ".":
            return self._read(entry, entry.stem)
        return []

    def _home_of(self, folder: Path) -> Path:
        return folder

    def _read(
        self, folder: Path, name: str, config: Mapping[str, Any] | None = None
    ) -> list[tuple[str, Found]]:
        try:
            with named_faults():
                toml = read_model_toml(folder) if folder.is_dir() else _toml_of_script(folder)
                sources = self._read_foreign(folder, name, config, toml)
        except LoadError as error:
            return [(name, Found(folder, error=str(error)))]
        if sources is None:
            hidden = name.startswith("_") and folder not in self.paths
            skip = self._only_foreign or config is not None or hidden
            return [] if skip else self._read_own(folder, name)
        models: dict[str, Found] = {}
        for source in sources:
            found, known = Found(folder, [source], rules=toml.rules), models.get(source.name)
            models[source.name] = _joined(source.name, known, found) if known else found
        return list(models.items())

    def _read_foreign(
        self, folder: Path, name: str, config: Mapping[str, Any] | None, toml: ModelToml
    ) -> list[ModelSource] | None:
        for layout in () if toml.adapter and not self._only_foreign else self._layouts_for(folder):
            if (sources := layout.read(folder, name, config)) is not None:
                for source in sources:
                    check_name(source.name)
                return [
                    replace(
                        source,
                        settings={**source.settings, **toml.settings},
                        options={**source.options, **toml.options},
                        example=toml.example or source.example,
                        output_labels=toml.output_labels or source.output_labels,
                    )
                    for source in sources
                ]
        return None

    def _layouts_for(self, path: Path) -> list[Layout]:
        """Any layout may read a folder, but a file only if it claims it."""
        if path.is_dir():
            return self._foreign
        return [
            each
            for each in self._foreign
            if path.suffix in getattr(each, "file_endings", ())
            or (path in self.paths and hasattr(each, "takes_file") and each.takes_file(path))
        ]

    def _read_own(self, folder: Path, name: str) -> list[tuple[str, Found]]:
        notes = self.notes_on(folder)
        try:
            with named_faults():
                sources = self.own.read(folder, name, toml := read_model_toml(folder))
        except LoadError as error:
            return [(name, Found(folder, error=". ".join([str(error), *notes])))]
        sources = [replace(source, notes=(*source.notes, *notes)) for source in sources]
        fault = ". ".join(notes) if folder in self.paths and not sources else ""
        return [(name, Found(folder, sources, fault, rules=toml.rules))] if sources or fault else []

    def notes_on(self, folder: Path) -> list[str]:
        """What the other layouts see in it that will not be acted on."""
        with suppress(OSError):
            askers = [each.notes_on for each in self._foreign if hasattr(each, "notes_on")]
            return [note for ask in askers for note in ask(folder)]
        return []


def _record(entries: Entries, entry: str, read: list[tuple[str, Found]]) -> None:
    entries.record(entry, [name for name, _ in read], not any(found.error for _, found in read))


def _toml_of_script(file: Path) -> ModelToml:
    """The one beside it, unless that is another file's."""
    others = {*file.parent.glob("model.*")} - {file, file.with_name(FILE_NAME)}
    is_its_own = file.suffix == ".py" and (file.stem == "model" or not others)
    return read_model_toml(file.parent) if is_its_own else ModelToml()


def _joined(name: str, one: Found, other: Found) -> Found:
    """Some layouts keep a model's versions in folders of their own."""
    sources = sorted(one.sources + other.sources, key=_order)
    if error := one.error or other.error:
        return Found(one.place, error=error)
    if len({source.version for source in sources}) < len(sources):
        places = " and ".join(dict.fromkeys(map(str, (one.place, other.place))))
        return Found(one.place, error=f"{quoted(name)} is given twice, in {places}; rename one")
    return Found(one.place, sources, rules=other.rules if one.rules == Rules() else one.rules)


def _order(source: ModelSource) -> tuple[tuple[int, ...], bool, bool, int, str]:
    """A model with no version is the default, and so comes last."""
    version = source.version
    is_number = version.isascii() and version.isdigit()
    return source.rank, not version, not is_number, int(version) if is_number else 0, version


@contextmanager
def named_faults() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LoadError(f"{error.filename}: {error.strerror}") from None
    except LoadError:
        raise
    except Exception as error:  # One odd folder must not end the scan, or the polling.
        raise LoadError(f"it could not be read: {error!r}") from error
