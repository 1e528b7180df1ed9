"""The classification extension: an output's highest values, as `value:index[:label]`."""

from collections.abc import Mapping, Sequence

import numpy as np

from kserve_v2.protocol.datatypes import BY_DTYPE, Array, object_array
from kserve_v2.protocol.errors import InvalidRequest, LoadError, listed, quoted, suggestion
from kserve_v2.protocol.messages import Parameters
from kserve_v2.protocol.specs import TensorSpec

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


def place_labels(
    given: Mapping[str, Sequence[str]], outputs: Sequence[TensorSpec]
) -> dict[str, Sequence[str]]:
    """A list of another length would name the wrong classes, so that is a LoadError."""
    classes = {spec.name: _classes_of(spec) for spec in outputs if spec.datatype.kind != "bytes"}
    placed = dict(given)
    if labels := placed.pop("", None):
        fitting = [name for name, count in classes.items() if count == len(labels)]
        if not fitting and len(classes) != 1:
            raise LoadError(
                f"output_labels has {len(labels)} labels, but no output is known to have so many "
                f"classes; write output_labels.NAME = ..., with one of these: {listed(classes)}"
            )
        placed = dict.fromkeys(fitting or classes, labels) | placed
    for name, labels in placed.items():
        if outputs and name not in classes:
            fault = f"the model has no output {quoted(name)} that holds numbers"
            raise LoadError(f"output_labels: {fault}; {suggestion(name, classes)}")
        if classes.get(name) not in (None, len(labels)):
            raise LoadError(
                f"output_labels has {len(labels)} labels, but output {quoted(name)} has "
                f"{classes[name]} classes; give one label for each, and no heading"
            )
    return placed


def _classes_of(spec: TensorSpec) -> int | None:
    """None if its shape does not say."""
    sizes = [size for size in spec.shape[spec.shape[:1] == (-1,) :] if size != 1]
    return sizes[0] if len(sizes) == 1 and sizes[0] > 0 else None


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
