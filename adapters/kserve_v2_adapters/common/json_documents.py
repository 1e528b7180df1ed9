"""Reads and writes nested values as JSON text."""

import json
from typing import Any

try:
    import orjson
except ImportError:  # in a model's own environment
    orjson = None  # type: ignore[assignment]


def from_json(text: str | bytes) -> Any:
    """Raises ValueError."""
    return json.loads(text) if orjson is None else orjson.loads(text)


def to_json(value: Any) -> bytes:
    if orjson is None:  # JSON has no NaN or infinity, so they become null.
        finite = json.loads(json.dumps(value, default=_plain), parse_constant=lambda _: None)
        return json.dumps(finite, separators=(",", ":"), ensure_ascii=False).encode()
    return orjson.dumps(value, _plain, orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)


def _plain(value: Any) -> Any:
    for method in ("tolist", "model_dump", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")
