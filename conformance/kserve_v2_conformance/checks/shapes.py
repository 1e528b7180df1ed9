"""Shapes, nesting and sizes."""

import math

from kserve_v2_conformance.registry import MUST, SHOULD, Scope, check, practice, spec
from kserve_v2_conformance.tensors import nested
from kserve_v2_conformance.tester import Tester
from kserve_v2_conformance.verdicts import Skip
from kserve_v2_conformance.wires.base import JSON

_DATA = spec("Tensor Data")
_FREE = Scope(
    "echo model with a variable dimension",
    lambda model: model.is_echo and any(-1 in each.shape for each in model.input_specs()),
)
_WIDE = Scope(
    "echo model of FP32 with a variable dimension after its first",
    lambda model: (
        model.is_echo
        and any(-1 in s.shape[1:] and s.datatype == "FP32" for s in model.input_specs())
    ),
)


def _echo_sized(t: Tester, rows: int, other: int) -> None:
    t.baseline()
    request = t.model.request_of(t.model.input_specs(), 1, rows, other)
    t.model.expect_echo(request, t.wire.infer(request))


@check(MUST, _DATA, (JSON,))
def nested_data_is_accepted(t: Tester) -> None:
    """Data nested by its dimensions means the same as flat, row-major data."""
    document = t.document()
    matrices = [each for each in document["inputs"] if len(each["shape"]) > 1 and each["data"]]
    if not matrices:
        raise Skip("no input has two dimensions")
    for entry in matrices:
        entry["data"] = nested(entry["data"], entry["shape"])
    t.expect_usual_answer(t.post(document))


@check(MUST, spec("Model Metadata"), per=_FREE)
def variable_dimensions_vary(t: Tester) -> None:
    """A dimension of -1 takes one size after another, and a size of 1 keeps its rank."""
    for rows, other in ((1, 1), (1, 5), (2, 1)):
        _echo_sized(t, rows, other)


@check(SHOULD, practice("a filter may leave nothing to send"), per=_WIDE)
def empty_tensor_is_carried(t: Tester) -> None:
    """A variable dimension, other than the first, may be 0."""
    _echo_sized(t, 1, 0)


@check(SHOULD, practice("an image is at least this large"), per=_WIDE)
def large_tensor_is_carried(t: Tester) -> None:
    """A tensor of about 100,000 elements arrives whole."""
    shapes = [each.shape for each in t.model.input_specs()]
    sizes = (2**power for power in range(17, 0, -1))
    fitting = (
        n
        for n in sizes
        if sum(math.prod(n if s < 0 else s for s in e[1:]) for e in shapes) <= 2**17
    )
    _echo_sized(t, 1, next(fitting, 1))
