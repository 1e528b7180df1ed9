"""Makes the headers and parameters that a model set safe to send on either transport."""

import json
import re
import string
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import numpy as np

from kserve_v2.protocol.errors import ServingError, quoted
from kserve_v2.protocol.messages import Parameters

try:
    import orjson
except ImportError:  # in a model's own environment
    orjson = None  # type: ignore[assignment]

# What both HTTP and gRPC allow in a name, less the names that they use themselves.
_NAME = re.compile(r"(?!grpc-)[a-z0-9_.-]+(?<!-bin)")
_FRAMING = frozenset(
    {
        "connection",
        "content-encoding",
        "content-length",
        "content-type",
        "inference-header-content-length",
        "keep-alive",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)
_PRINTABLE = string.punctuation + " "


def clean_headers(headers: Mapping[Any, Any]) -> dict[str, str]:
    """Characters outside printable ASCII are percent-encoded, so a value is always one line."""
    cleaned = {}
    for given, value in headers.items():
        name = str(given).lower()
        if name in _FRAMING or not _NAME.fullmatch(name):
            raise ServingError(
                f"response header {quoted(given)} is reserved, or is not a valid name; "
                "use one like x-my-header"
            )
        cleaned[name] = quote(value if type(value) is bytes else str(value), _PRINTABLE).strip()
    return cleaned


def as_json(value: Any) -> Any:
    """The value as JSON would bring it back. Raises TypeError if JSON cannot hold it."""
    if orjson is None:
        return json.loads(json.dumps(value, default=_from_numpy), parse_constant=lambda _: None)
    return orjson.loads(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY))


def _from_numpy(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"JSON cannot hold a {type(value).__name__}")
    return value.tolist()


def clean_parameters(parameters: Mapping[Any, Any], nested: bool = False) -> Parameters:
    if nested:
        try:
            return {
                key: each for key, each in as_json(dict(parameters)).items() if each is not None
            }
        except TypeError as error:
            raise ServingError(f"the response's parameters must fit in JSON: {error}") from None
    cleaned = {}
    for name, given in parameters.items():
        value = given.item() if isinstance(given, np.generic) else given
        if isinstance(value, str):
            value = value.encode(errors="backslashreplace").decode()
        elif type(value) not in (bool, float) and not _is_64_bit(value):
            raise ServingError(
                f"response parameter {quoted(name)} must be a string, a 64-bit number or a "
                f"boolean, not {type(given).__name__}"
            )
        cleaned[str(name)] = value
    return cleaned


def _is_64_bit(value: object) -> bool:
    return type(value) is int and -(1 << 63) <= value < 1 << 64
