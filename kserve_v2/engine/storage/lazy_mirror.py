"""Local copies of a remote repository's models, each downloaded when it is first wanted."""

import shutil
import threading
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from time import monotonic

from kserve_v2.engine.storage.mirror import MirrorBase, check_paths
from kserve_v2.engine.storage.remote import Listing
from kserve_v2.engine.storage.transfer import Transfer
from kserve_v2.protocol.errors import LoadError

_RECENT_SECONDS = 10.0  # in which a copy that was fetched may be about to be read


@dataclass(eq=False)
class _Copy:
    listing: Listing
    folder: Path
    wanted_at: float = 0.0
    is_whole: bool = False
    writing: threading.Lock = field(default_factory=threading.Lock)


class LazyMirror(MirrorBase):
    """A model is a folder at the top, or a file there with one of `endings`."""

    def __init__(self, url: str, endings: Collection[str]) -> None:
        super().__init__(url)
        self._endings = endings
        self._lock = threading.Lock()
        self._models: dict[str, Listing] = {}
        self._current: dict[str, _Copy] = {}
        self._copies: set[_Copy] = set()  # also older ones, which may still be serving

    def list(self) -> Collection[str]:
        """The names of the models, now. Raises LoadError."""
        with self._named_faults():
            listing = Transfer(self.url, self._remote, self._stopped).listing()
        entries = listing.by_entry()
        is_file = listing.files.__contains__
        is_one_model = any(
            is_file(each) and PurePosixPath(each).stem == "model" for each in entries
        )
        models = {
            PurePosixPath(entry).stem if is_file(entry) else entry: files
            for entry, files in entries.items()
            if entry[0] not in "._"
            if not is_file(entry) or PurePosixPath(entry).suffix in self._endings
        }
        if entries and (is_one_model or all(map(str.isdigit, models))):
            raise LoadError(
                f"{self.url} holds one model; on demand, give the folder that holds the models"
            )
        self._models = models
        return models.keys()

    def has(self, name: str) -> bool:
        return name in self._models

    def fetch(self, name: str) -> Path:
        """The model as it was last listed. A copy never changes. Raises LoadError."""
        with self._lock:
            listing, copy = self._models.get(name, Listing()), self._current.get(name)
            if copy is None or copy.listing != listing or copy not in self._copies:
                copy = self._current[name] = _Copy(listing, self._new_folder())
                self._copies.add(copy)
            copy.wanted_at = monotonic()
        with copy.writing, self._named_faults():
            if not copy.is_whole:
                self._download(name, copy)
            copy.is_whole, copy.wanted_at = True, monotonic()
            return next(copy.folder.iterdir(), copy.folder / name)

    def discard(self, in_use: Collection[Path], as_of: float) -> None:
        """Remove the copies whose folders were not among these at that time."""
        with self._lock:
            unused = {
                copy
                for copy in self._copies
                if copy.folder not in in_use and not copy.writing.locked()
                if as_of - copy.wanted_at > _RECENT_SECONDS
            }
            self._copies -= unused
        for copy in unused:
            shutil.rmtree(copy.folder, ignore_errors=True)

    def _forget_copies(self) -> None:
        with self._lock:
            copies, self._copies = self._copies, set()
        for copy in copies:
            with copy.writing:
                copy.is_whole = False

    def _download(self, name: str, copy: _Copy) -> None:
        listing, folder = copy.listing, copy.folder
        check_paths(self._remote.name, listing)
        shutil.rmtree(folder, ignore_errors=True)  # An earlier try may have failed.
        parents = {(folder / path).parent for path in listing.files}
        for each in {folder, *parents, *(folder / path for path in listing.empty_folders)}:
            each.mkdir(parents=True, exist_ok=True)
        transfer = Transfer(f"{self.url.rstrip('/')}/{name}", self._remote, self._stopped)
        transfer.download({folder / path: file for path, file in listing.files.items()})
