"""Reads a `.mar`, which is a zip file, and unpacks it into a folder that cannot outlive its use."""

import shutil
import stat
import subprocess
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from kserve_v2 import LoadError

_MOST_SETTINGS_BYTES = 1 << 20
_MOST_MEMBERS = 100_000
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
# Weights hardly compress, and text does about tenfold. A bomb does a thousandfold.
_MOST_GROWTH, _ALWAYS_ALLOWED_BYTES = 100, 64 << 20


def stays_inside(name: str) -> bool:
    path = PureWindowsPath(name)  # It takes both kinds of slash for separators.
    return not path.anchor and ".." not in path.parts


def read_member(model: Path, name: str) -> bytes:
    """A small file of an archive, or of a model's folder."""
    if not stays_inside(name):
        raise LoadError(f"{model}: {name!r} lies outside the model; give a name within it")
    try:
        if model.is_dir():
            return (model / name).read_bytes()
        with _opened(model) as archive, archive.open(name) as member:
            content = member.read(_MOST_SETTINGS_BYTES + 1)
    except (KeyError, FileNotFoundError):
        raise LoadError(f"{model} has no {name!r}; make it with torch-model-archiver") from None
    if len(content) > _MOST_SETTINGS_BYTES:
        raise LoadError(f"{model}: {name!r} is over 1 MiB; keep only settings in it")
    return content


@contextmanager
def unpacked(file: Path) -> Iterator[Path]:
    with _temporary_folder() as folder:
        with _opened(file) as archive:
            _check(file, archive.infolist(), shutil.disk_usage(folder).free)
            archive.extractall(folder)  # It writes no more of a member than its declared size.
        yield folder


@contextmanager
def _opened(file: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            # zipfile expands the other methods with no bound on memory.
            if any(each.compress_type not in _METHODS for each in archive.infolist()):
                raise zipfile.BadZipFile("its files must be deflated or stored")
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise LoadError(
            f"{file} is not a sound archive ({error}); make it again with torch-model-archiver"
        ) from None


def _check(file: Path, members: list[zipfile.ZipInfo], free_bytes: int) -> None:
    for member in members:
        name = member.filename
        if not stays_inside(name):
            raise LoadError(f"{file}: {name!r} lies outside the archive's folder; remove it")
        if stat.S_ISLNK(member.external_attr >> 16):
            raise LoadError(f"{file}: {name!r} is a link; pack the file itself")
    size = sum(member.file_size for member in members)
    allowed = max(file.stat().st_size * _MOST_GROWTH, _ALWAYS_ALLOWED_BYTES)
    if size > allowed or len(members) > _MOST_MEMBERS:
        raise LoadError(
            f"{file} would unpack to {size} bytes in {len(members)} files, as a zip bomb does; "
            "if you trust it, unzip it and serve the folder"
        )
    if size > free_bytes:
        raise LoadError(f"{file} needs {size} bytes to unpack; set TMPDIR to a larger disk")


@contextmanager
def _temporary_folder() -> Iterator[Path]:
    """A killed worker cleans nothing up, so a shell removes the folder when its pipe closes."""
    folder = tempfile.mkdtemp(prefix="kserve-v2-mar-")
    remove = ["/bin/sh", "-c", 'read _; rm -rf -- "$0"', folder]
    with subprocess.Popen(remove, stdin=subprocess.PIPE, start_new_session=True) as remover:
        try:
            yield Path(folder)
        finally:
            remover.communicate(b"\n")  # A handler's own children may hold the pipe open.
