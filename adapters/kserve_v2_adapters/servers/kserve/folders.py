"""Tells what a storageUri has put in the model folder."""

import json
import re
import tomllib
from contextlib import suppress
from importlib.metadata import entry_points
from pathlib import Path

from kserve_v2 import LoadError
from kserve_v2.plugins import read_text
from kserve_v2_adapters.common.tensors import listed

FRAMEWORKS = ("sklearn", "xgboost", "lightgbm")
_MLSERVER = "model-settings.json"
_MARKERS = ("config.pbtxt", _MLSERVER)
_PICKLES = (".joblib", ".pkl", ".pickle", ".skops")


def table_model(folder: Path, framework: str | None) -> tuple[str, Path] | None:
    """The framework and the file, if this is a folder that KServe's tabular servers take."""
    files = [each for each in _visible(folder) if each.is_file()]
    found = [(kind, file) for file in files if (kind := _framework_of(file))]
    if framework in FRAMEWORKS:
        found = [(kind, file) for kind, file in found if kind == framework]
    elif _is_claimed_whole(folder) or any(map(_marks_another_kind, files)):
        return None
    found = [(kind, file) for kind, file in found if file.stem == "model"] or found
    if len(found) > 1:
        raise LoadError(
            f"{folder} holds {listed(file.name for _, file in found)}; "
            "keep one model file, or choose with --framework"
        )
    return found[0] if found else None


def holds_only_tables(folder: Path, framework: str | None) -> bool:
    """Whether it is a folder of such folders, each of which is then a model."""
    inner = [each for each in _visible(folder) if each.is_dir()]
    return (
        bool(inner) and not _is_one_model(folder) and all(table_model(f, framework) for f in inner)
    )


def is_filled_by_agent(folder: Path) -> bool:
    """KServe's agent starts with an empty folder, and marks each TrainedModel that it adds."""
    return folder.is_dir() and (not _visible(folder) or any(folder.glob("*/SUCCESS.*")))


def is_unnamed_model(folder: Path) -> bool:
    """Whether it takes the service's name. A repository, or MLServer's settings, keep theirs."""
    with suppress(OSError, LoadError, ValueError, AttributeError):  # Its layout reports these.
        if json.loads(read_text(folder / _MLSERVER)).get("name"):
            return False
    return folder.is_file() or _is_one_model(folder)


def _is_one_model(folder: Path) -> bool:
    endings = entry_points(group="kserve_v2.adapters").names - {".py"}
    entries = _visible(folder)
    has_only_versions = all(each.name.isdigit() for each in entries if each.is_dir())
    return (
        has_only_versions
        or _is_claimed_whole(folder)
        or any(
            each.stem == "model" or each.name in _MARKERS or each.suffix in endings
            for each in entries
            if each.is_file()
        )
    )


def _is_claimed_whole(folder: Path) -> bool:
    """An adapter named holds.a+b reads any folder that has the files a and b."""
    return any(
        all((folder / marker).is_file() for marker in name.removeprefix("holds.").split("+"))
        for name in entry_points(group="kserve_v2.adapters").names
        if name.startswith("holds.")
    )


def _visible(folder: Path) -> list[Path]:
    entries = () if folder.is_file() else folder.iterdir()
    return sorted(each for each in entries if not each.name.startswith((".", "_", "lost+found")))


def _framework_of(file: Path) -> str | None:
    if file.suffix in _PICKLES:
        return "sklearn"
    with file.open("rb") as stream:
        head = stream.read(64)
    if re.match(rb"tree\s+version=", head):
        return "lightgbm"
    is_xgboost = file.suffix in (".bst", ".ubj") or re.match(rb'\s*\{\s*"learner"', head)
    return "xgboost" if is_xgboost else None


def _marks_another_kind(file: Path) -> bool:
    """Then a pickle beside it is that model's data."""
    if file.name == "model.py":  # It may only hold the classes that a pickle needs.
        return b"kserve_v2" in file.read_bytes()
    if file.name == "model.toml":
        with suppress(tomllib.TOMLDecodeError):  # The server reports it.
            return tomllib.loads(read_text(file)).get("adapter") not in (None, *FRAMEWORKS)
    return file.name in (
        *_MARKERS,
        "model.onnx",
        "model.pt",
        "model.pt2",
        "model.cbm",
        "model.keras",
        "model.xml",
    )
