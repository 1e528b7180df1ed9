"""What every kind of remote storage offers."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

# Takes the bytes of a file that have come so far. It raises to end the download.
Progress = Callable[[int], None]


@dataclass(frozen=True)
class File:
    size: int
    stamp: str  # changes with the content
    key: str = field(compare=False)  # how its remote finds it


@dataclass(frozen=True)
class Listing:
    """Paths are relative, with slashes."""

    files: dict[str, File] = field(default_factory=dict)
    empty_folders: frozenset[str] = frozenset()
    is_one_file: bool = False  # the URL names a file, which is listed under its own name

    def by_entry(self) -> dict[str, "Listing"]:
        """The part for each file and folder at the top."""
        files: dict[str, dict[str, File]] = defaultdict(dict)
        folders: dict[str, set[str]] = defaultdict(set)
        for path, file in self.files.items():
            files[path.partition("/")[0]][path] = file
        for path in self.empty_folders:
            folders[path.partition("/")[0]].add(path)
        return {top: Listing(files[top], frozenset(folders[top])) for top in {*files, *folders}}


class Remote(Protocol):
    """Its calls block, and raise their library's errors."""

    name: str  # as the last part of a local path would be

    def list(self) -> Listing: ...

    def fetch(self, file: File, target: Path, progress: Progress) -> None: ...
