"""Our own layout: `<name>/[<version>/]model.<ending>`, or any part of that."""

import re
from pathlib import Path

from kserve_v2.api.source import ModelSource
from kserve_v2.engine.repository.adapters import Adapters
from kserve_v2.engine.repository.model_toml import FILE_NAME, ModelToml
from kserve_v2.protocol.errors import LoadError, listed

ONLY_VERSION = "1"
_OUR_CODE = re.compile(rb"kserve_v2|^(async )?def predict\(", re.M)


def check_name(name: str) -> None:
    if not name or "/" in name or not name.isprintable():
        raise LoadError(f"{name!r} cannot name a model: use printable text with no slash")


class OwnLayout:
    def __init__(self) -> None:
        self._adapters = Adapters()
        self.expected = "model.{" + ",".join(e[1:] for e in self._adapters.endings) + "}"

    def is_model(self, folder: Path) -> bool:
        return any(
            _is_marked(each) or self._adapters.for_folder(each)
            for each in (folder, *_version_folders(folder))
        )

    def read_file(self, file: Path, name: str, toml: ModelToml) -> ModelSource:
        return self._source(name, ONLY_VERSION, file, file.parent, toml)

    def read_alone(self, file: Path) -> ModelSource:
        """Whatever a model.toml beside it says."""
        return self._source("opened", ONLY_VERSION, file, file.parent, ModelToml())

    def read(self, folder: Path, name: str, toml: ModelToml) -> list[ModelSource]:
        own_file = self._model_file(folder, toml)
        files = {each: self._model_file(each, toml) for each in _version_folders(folder)}
        if not any(files.values()) and (own_file or not toml.adapter or not files):
            if own_file or toml.adapter:
                return [self._source(name, ONLY_VERSION, own_file or folder, folder, toml)]
            if (folder / FILE_NAME).exists():
                raise LoadError(f"{folder} has no {self.expected}; add it, or name an adapter")
            return []
        if own_file == folder:
            raise LoadError(f"{folder} holds a model beside version folders; move it into one")
        if own_file and own_file.stem == "model":
            raise LoadError(f"{own_file} lies beside version folders; move it into one of them")
        sources = []
        for version, file in files.items():
            if (version / FILE_NAME).exists():
                raise LoadError(f"{version / FILE_NAME} is for all versions; move it to {folder}")
            if not file and not toml.adapter:
                raise LoadError(f"{version} has no {self.expected}; add it, or remove the folder")
            sources.append(self._source(name, version.name, file or version, folder, toml))
        return sources

    def _model_file(self, folder: Path, toml: ModelToml) -> Path | None:
        files = [file for file in _visible(folder) if file.is_file() and file.name != FILE_NAME]
        named = [file for file in files if file.stem == "model"]
        chosen = self._adapters.named(toml.adapter) if toml.adapter else None
        whole = self._adapters.for_folder(folder)
        if whole and (chosen == whole or not (chosen or _is_our_code(folder / "model.py"))):
            return folder
        claimed = [
            file
            for file in files
            if (adapter := self._adapters.for_file(file)) and chosen in (None, adapter)
        ]
        # model.py comes first: the other files are then its weights.
        for candidates in (
            [file for file in claimed if file.name == "model.py"],
            [file for file in claimed if file in named],
            [file for file in claimed if file.suffix != ".py"],
            named,
        ):
            if len(candidates) == 1:
                return candidates[0]
            if candidates and not (chosen and candidates is named):
                raise LoadError(
                    f"{folder} holds {listed(file.name for file in candidates)}; "
                    f"keep one model file, or set adapter in {FILE_NAME}"
                )
        return None

    def _source(
        self, name: str, version: str, file: Path, model_folder: Path, toml: ModelToml
    ) -> ModelSource:
        check_name(name)
        adapters = self._adapters
        find = adapters.for_folder if file.is_dir() else adapters.for_file
        adapter = adapters.named(toml.adapter) if toml.adapter else find(file)
        if adapter is None:
            raise LoadError(
                f"no adapter reads {file}; the installed ones read {', '.join(adapters.endings)}, "
                f"and {FILE_NAME} can name another"
            )
        folders = dict.fromkeys((file if file.is_dir() else file.parent, model_folder))
        return ModelSource(
            name,
            version,
            adapter,
            file,
            tuple(folders),
            toml.settings,
            toml.options,
            example=toml.example,
            output_labels=toml.output_labels,
        )


def _visible(folder: Path) -> list[Path]:
    hidden = (".", "_", "lost+found")
    return sorted((each for each in folder.iterdir() if not each.name.startswith(hidden)), key=str)


def _is_version(folder: Path) -> bool:
    return folder.name.isascii() and folder.name.isdigit()


def _version_folders(folder: Path) -> list[Path]:
    found = (entry for entry in _visible(folder) if _is_version(entry) and entry.is_dir())
    return sorted(found, key=lambda entry: int(entry.name))


def _is_our_code(file: Path) -> bool:
    """A saved folder may hold a model.py of its framework's own."""
    return file.is_file() and bool(_OUR_CODE.search(file.read_bytes()))


def _is_marked(folder: Path) -> bool:
    return any(entry.stem == "model" and entry.is_file() for entry in _visible(folder))
