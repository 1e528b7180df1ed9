"""Tensors as plain JSON, nested like their shapes."""

import base64
from typing import Any

import numpy as np
import orjson

from kserve_v2.front.codecs.json_data import respell, to_json
from kserve_v2.protocol.datatypes import Array, object_array
from kserve_v2.protocol.dialect import Dialect


def nested(name: str, array: Array, dialect: Dialect) -> Any:
    """A list of rows, or the one value of a scalar. Bytes that are not text are `{"b64": ...}`."""
    if array.dtype.hasobject:
        # TensorFlow Serving's clients expect base64 of an output with such a name.
        data = [_element(each, name.endswith("_bytes")) for each in array.flat]
    else:
        data = respell(to_json(name, array), dialect.non_finite)
    if isinstance(data, np.ndarray) and data.size:
        shaped = data.reshape(array.shape)
        return list(shaped) if array.ndim else shaped[()]
    return object_array(list(data), array.shape).tolist()


def _element(value: bytes, always_base64: bool) -> Any:
    try:
        if not always_base64:
            return value.decode()
    except UnicodeDecodeError:
        pass
    return {"b64": base64.b64encode(value).decode()}


def dumps(document: Any) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
