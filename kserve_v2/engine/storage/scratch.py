"""A private temporary folder that does not outlast its process for long."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "kserve-v2-models-"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """It is locked while in use, so an unlocked one was left by a process that was killed."""
    for folder in Path(tempfile.gettempdir()).glob(_PREFIX + "*"):
        with suppress(OSError), _locked(folder):
            if folder.stat().st_uid == os.getuid():
                shutil.rmtree(folder)
    new = Path(tempfile.mkdtemp(prefix="." + _PREFIX))
    with _locked(new):
        folder = new.rename(new.with_name(new.name[1:])).resolve()  # Only now can others see it.
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
