"""JSON documents as elements."""

import json
from typing import Any

import numpy as np
import orjson

from kserve_v2_adapters.servers.mlserver.interface.codecs.elements import decode_each
from kserve_v2_adapters.servers.mlserver.interface.codecs.utils import InputOrOutput


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, bytes):
        return value.decode()
    raise TypeError(f"JSON cannot hold a value of type {type(value).__name__}")


class JSONEncoderWithArray(json.JSONEncoder):
    def default(self, o: Any) -> Any:
        return _plain(o)


def encode_to_json(v: Any, use_bytes: bool = True) -> str | bytes:
    text = json.dumps(v, default=_plain, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    return text.encode() if use_bytes else text


def encode_to_json_bytes(v: Any) -> bytes:
    return orjson.dumps(v, default=_plain)


def decode_from_bytelike_json_to_dict(v: bytes | str) -> Any:
    return orjson.loads(v)


def decode_json_input_or_output(input_or_output: InputOrOutput) -> list[Any]:
    return decode_each(input_or_output, json.loads, "a JSON document")
