"""The first thing that a worker process reads: which model to load, and how to log."""

import io
import pickle
from pathlib import Path
from typing import Any

from kserve_v2.api.source import ModelSource
from kserve_v2.ipc.encodings import NATIVE, PORTABLE, Encoding


def encoding_for(source: ModelSource) -> Encoding:
    return PORTABLE if source.python else NATIVE


def pack_start(source: ModelSource, log_settings: dict[str, Any]) -> bytes:
    """A pickle that any Python from 3.11 reads."""
    _Pickler(stream := io.BytesIO(), 5).dump((source, log_settings))
    return stream.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # Python 3.13 keeps its path classes in a module that the others lack.
        return (_path, (str(value),)) if isinstance(value, Path) else NotImplemented


def _path(text: str) -> Path:
    return Path(text)
