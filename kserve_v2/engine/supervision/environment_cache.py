"""Folders that are made once and kept across runs, and the programs that make them."""

import asyncio
import fcntl
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeAlias

from kserve_v2.protocol.errors import LoadError

# Takes a command, and as keywords its `variables` and its `folder`. Raises LoadError.
Run: TypeAlias = Callable[..., Awaitable[None]]

_COMPLETE = ".complete"
_MOST_REASON_BYTES = 2000


def default_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(caches, "kserve-v2/environments")


def is_complete(folder: Path) -> bool:
    """Its Python is a link, which may have outlasted the interpreter."""
    return (folder / _COMPLETE).exists() and (folder / "bin/python").exists()


async def make_once(folder: Path, make: Callable[[Run], Awaitable[None]]) -> None:
    """Environments hold their own paths, so one is made in place, and marked when it is whole.

    A lock on a file beside it makes other models and other servers wait for the first.
    """
    if is_complete(folder):
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        while not _has_locked(lock):
            await asyncio.sleep(0.1)
        if is_complete(folder):
            return
        remove = partial(shutil.rmtree, folder, ignore_errors=True)
        try:
            await asyncio.to_thread(remove)  # A server that was killed may have left a part.
            await make(partial(run, keep=[lock.fileno()]))
            (folder / _COMPLETE).touch()
        except BaseException:
            await asyncio.to_thread(remove)
            raise


def _has_locked(file: IO[Any]) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


async def run(
    command: Sequence[str | Path],
    *,
    variables: Mapping[str, str],
    folder: Path | None = None,
    keep: Sequence[int] = (),
) -> None:
    """If it fails, a LoadError gives its last words. It holds the descriptors in `keep` open."""
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=folder,
            env=variables,
            pass_fds=keep,
            start_new_session=True,
        )
        try:
            while process.poll() is None:
                await asyncio.sleep(0.02)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if process.returncode:
            output.seek(max(output.seek(0, os.SEEK_END) - _MOST_REASON_BYTES, 0))
            words = " ".join(output.read().decode(errors="replace").split())
            raise LoadError(words or f"{command[0]} ended with status {process.returncode}")
