"""Tells whether a model's files have changed, without reading them.

It leaves out `model.toml`: what it says is compared instead, as some keys need no reload.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kserve_v2.api.source import ModelSource
from kserve_v2.engine.repository.finder import Found
from kserve_v2.engine.repository.model_toml import FILE_NAME


def fingerprints(found: Found) -> dict[str, int]:
    """By version. Each covers its own folder, and what the versions share."""
    return {source.version: fingerprint(source, found.place) for source in found.sources}


def fingerprint(source: ModelSource, place: Path | None) -> int:
    if place and place.is_file():  # Its folder may hold anything.
        files = [*_stat(place)]
        if place.parent in source.folders:
            files += _modules(place.parent)
    else:
        shared = source.folders[-1] if len(source.folders) > 1 else None
        files = [file for each in source.folders for file in _walk(each, each == shared)]
    return hash(frozenset(files))


def _modules(top: Path) -> Iterator[tuple[str, int, int, int]]:
    """The Python files of a folder, and of its packages. A folder with none is no package."""
    for folder, folders, files in os.walk(top):
        modules = [name for name in files if name.endswith(".py") and name[:-3].isidentifier()]
        is_package = modules or folder == str(top)
        folders[:] = [name for name in folders if is_package and name.isidentifier()]
        for name in modules:
            yield from _stat(Path(folder, name))


def _walk(top: Path, without_versions: bool) -> Iterator[tuple[str, int, int, int]]:
    seen = set()
    for folder, folders, files in os.walk(top, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        skip_numbers = without_versions and folder == str(top)
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__pycache__")) and not (skip_numbers and name.isdigit())
        ]
        for name in files:
            if name != FILE_NAME or folder != str(top):
                yield from _stat(Path(folder, name))


def _stat(file: Path) -> Iterator[tuple[str, int, int, int]]:
    with suppress(OSError):
        status = file.stat()
        # A copy may keep the size and the time of modification, but not the time of change.
        yield str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns
