"""Valid arguments for a function that has no example, made up from their schemas."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from kserve_v2.front.console.sample_inputs import sample_value
from kserve_v2.protocol.specs import TensorSpec

_MOST_VALUES = 200


def as_curl_flags(specs: Sequence[TensorSpec]) -> list[str]:
    needed = [spec for spec in specs if not spec.optional]
    files = [spec.name for spec in needed if spec.schema.get("x-kind") in ("file", "image")]
    values = {spec.name: _value_of(spec) for spec in needed if spec.name not in files}
    if not files:
        return ["-d", orjson.dumps(values).decode()]
    texts = {k: v if type(v) is str else orjson.dumps(v).decode() for k, v in values.items()}
    fields = dict.fromkeys(files, "@FILE") | texts
    return [word for name, text in fields.items() for word in ("-F", f"{name}={text}")]


def _value_of(spec: TensorSpec) -> Any:
    shape = list(map(abs, spec.shape))
    if spec.schema.get("x-kind") == "array" and "examples" not in spec.schema:
        return np.ones(shape, int).tolist() if math.prod(shape) <= _MOST_VALUES else []
    return sample_value(spec.schema)
