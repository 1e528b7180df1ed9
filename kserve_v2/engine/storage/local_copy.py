"""A path or a URL as a place on this machine, for commands that must look before they serve."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kserve_v2.engine.storage.mirror import Mirror
from kserve_v2.engine.storage.urls import is_url


@contextmanager
def local_copy(place: str) -> Iterator[Path]:
    """The path itself, or a folder with what the URL holds, which is removed afterwards."""
    if not is_url(place := place.removeprefix("file://")):
        yield Path(place)
        return
    mirror = Mirror(place)
    with mirror.opened():
        path = mirror.refresh(())
        yield path.parent if path.is_file() else path
