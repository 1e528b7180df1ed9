"""Local snapshots of one URL. A snapshot appears whole or not at all, and never changes."""

import shutil
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from kserve_v2.engine.storage.remote import Listing
from kserve_v2.engine.storage.scratch import scratch_folder
from kserve_v2.engine.storage.transfer import Transfer
from kserve_v2.engine.storage.urls import open_remote, reason
from kserve_v2.protocol.errors import LoadError, quoted


class MirrorBase:
    """A URL, and a private folder for copies of what it holds."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._remote = open_remote(url)
        self._stopped = threading.Event()
        self._numbers = count(1)

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Leaving it gives up any download, and removes every file."""
        with ExitStack() as stack:
            try:
                self._folder = stack.enter_context(scratch_folder())
            except OSError as error:
                raise LoadError(f"no folder for downloads: {error}; set TMPDIR") from None
            self._stopped.clear()
            try:
                yield
            finally:
                self._stopped.set()
                self._forget_copies()

    def _forget_copies(self) -> None:
        """Once nothing writes to them any more."""
        raise NotImplementedError

    def _new_folder(self) -> Path:
        return self._folder / str(next(self._numbers))

    @contextmanager
    def _named_faults(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise LoadError(f"{self.url} could not be downloaded: {reason(error)}") from None


def check_paths(name: str, listing: Listing) -> None:
    for path in (name, *listing.files, *listing.empty_folders):
        if {"", ".", ".."} & set(path.split("/")):
            raise ValueError(f"{quoted(path)} is not a path inside a folder; rename it")


class Mirror(MirrorBase):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._writing = threading.Lock()
        self._listing = Listing()
        self._snapshots: list[Path] = []  # the last is the current one

    def _forget_copies(self) -> None:
        with self._writing:
            self._snapshots = []

    def refresh(self, models: Collection[Path]) -> Path:
        """The path that stands for the URL now. Raises LoadError, and then changes nothing.

        Those folders of `models` that have not changed stay where they are, and are linked to.
        """
        with self._writing:
            transfer = Transfer(self.url, self._remote, self._stopped)
            with self._named_faults():
                listing = transfer.listing()
                if not self._snapshots or listing != self._listing:
                    self._snapshots.append(self._snapshot(listing, transfer, models))
                    self._listing = listing
            top = self._snapshots[-1] / self._remote.name
            return top / self._remote.name if listing.is_one_file else top

    def discard(self, models: Collection[Path], in_use: Collection[Path]) -> None:
        """Remove these old copies of models, and each old snapshot that holds none in use."""
        with self._writing:
            for snapshot in self._snapshots[:-1]:
                if not any(place.is_relative_to(snapshot) for place in in_use):
                    self._snapshots.remove(snapshot)
                    shutil.rmtree(snapshot, ignore_errors=True)
                for place in models:
                    if place.is_relative_to(snapshot):
                        shutil.rmtree(place, ignore_errors=True)

    def _snapshot(self, listing: Listing, transfer: Transfer, models: Collection[Path]) -> Path:
        check_paths(self._remote.name, listing)
        snapshot = self._new_folder()
        staging = snapshot.with_suffix(".partial")
        try:
            self._fill(staging / self._remote.name, listing, transfer, models)
            return staging.rename(snapshot)
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def _fill(
        self, top: Path, listing: Listing, transfer: Transfer, models: Collection[Path]
    ) -> None:
        top.mkdir(parents=True)
        old = self._snapshots[-1] / self._remote.name if self._snapshots else None
        linked, wanted = set(), {}
        now, before = listing.by_entry(), self._listing.by_entry()
        for folder in old.iterdir() if old else ():
            is_same = now.get(folder.name) == before.get(folder.name)
            if is_same and folder.is_dir() and folder.resolve() in models:
                (top / folder.name).symlink_to(folder.resolve())
                linked.add(folder.name)
        for path in listing.empty_folders:
            if path.partition("/")[0] not in linked:
                (top / path).mkdir(parents=True, exist_ok=True)
        for path, file in listing.files.items():
            if path.partition("/")[0] in linked:
                continue
            (top / path).parent.mkdir(parents=True, exist_ok=True)
            if old and self._listing.files.get(path) == file and (old / path).is_file():
                # A hard link would change the old file's ctime, and ONNX Runtime refuses links.
                shutil.copyfile(old / path, top / path)
            else:
                wanted[top / path] = file
        if wanted:
            transfer.download(wanted)
