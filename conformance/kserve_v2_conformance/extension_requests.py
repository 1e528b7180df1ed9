"""Valid requests for the reference models of the extensions."""

from typing import Any

from kserve_v2_conformance.extension_models import CLASSIFIER, MIRROR, QUEUE, STREAM
from kserve_v2_conformance.tensors import Tensor
from kserve_v2_conformance.wires.base import Inference


def to_classifier(rows: list[list[float]]) -> Inference:
    values = [value for row in rows for value in row]
    return Inference(CLASSIFIER, [Tensor("scores", "FP32", [len(rows), 4], values)])


def to_mirror(**parameters: Any) -> Inference:
    inputs = [Tensor("text", "BYTES", [1], [b"a"]), Tensor("numbers", "INT32", [3], [5, 9, 7])]
    return Inference(MIRROR, inputs, parameters=parameters)


def to_queue(milliseconds: int, **parameters: Any) -> Inference:
    """The model takes that long, and refuses a negative number."""
    inputs = [Tensor("milliseconds", "INT32", [1, 1], [milliseconds])]
    return Inference(QUEUE, inputs, parameters=parameters)


def to_stream(*numbers: int, id: str = "a", **parameters: Any) -> Inference:
    """The model sends a reply for each positive number, and fails at a negative one."""
    inputs = [Tensor("numbers", "INT32", [len(numbers)], list(numbers))]
    return Inference(STREAM, inputs, id, parameters)
