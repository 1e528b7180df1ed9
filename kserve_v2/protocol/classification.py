"""The classification extension: an output's highest values, as `value:index[:label]`."""

from collections.abc import Sequence

import numpy as np

from kserve_v2.protocol.datatypes import BY_DTYPE, Array, object_array
from kserve_v2.protocol.errors import InvalidRequest, quoted
from kserve_v2.protocol.messages import Parameters

PARAMETER = "classification"


def take_count(name: str, parameters: Parameters) -> int:
    """Remove an output's parameter. 0 leaves the output as it is."""
    count = parameters.pop(PARAMETER, 0)
    if type(count) is not int or count < 0:
        raise InvalidRequest(
            f'output {quoted(name)}: "{PARAMETER}" must be a whole number from 0, '
            f"got {quoted(count)}"
        )
    return count


def classify(name: str, array: Array, count: int, labels: Sequence[str], batched: bool) -> Array:
    """Each row of a batched output is ranked on its own. Ties keep their order; NaN is last."""
    datatype = BY_DTYPE[array.dtype]
    if datatype.kind not in ("integer", "float"):
        raise InvalidRequest(f"output {quoted(name)}: {PARAMETER} needs numbers, not {datatype}")
    outer = array.shape[:1] if batched else ()
    rows = array.reshape(*(outer or (1,)), -1 if array.size else 0)
    if datatype.kind == "float":
        rows, form = rows.astype(np.float64), "{:f}:{}"
        descending = -rows
    else:
        descending, form = ~rows, "{}:{}"  # Negation would wrap.
    ranks = np.argsort(descending, axis=1, kind="stable")[:, :count]
    values = np.take_along_axis(rows, ranks, axis=1)
    texts = []
    for value, index in zip(values.ravel().tolist(), ranks.ravel().tolist(), strict=True):
        label = labels[index] if index < len(labels) else ""
        texts.append((form.format(value, index) + (label and f":{label}")).encode())
    return object_array(texts, (*outer, ranks.shape[1]))
