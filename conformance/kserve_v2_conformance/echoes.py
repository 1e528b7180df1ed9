"""Sends chosen values through an echo model, whatever shapes it declares."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

from kserve_v2_conformance.tester import Tester
from kserve_v2_conformance.verdicts import Skip
from kserve_v2_conformance.wires.base import Inference


def requests_with(t: Tester, datatype: str, values: list[Any]) -> Iterator[Inference]:
    """Requests that between them hold all the values, in the first input of that datatype."""
    specs = t.model.input_specs(datatype)
    position = [spec.datatype for spec in specs].index(datatype)
    # One row where there is room elsewhere, since the first dimension may be a limited batch.
    roomy = -1 in specs[position].shape[1:]
    base = t.model.request_of(specs, 0, 1 if roomy else 2, max(2, len(values)))
    tensor = base.inputs[position]
    room = math.prod(tensor.shape)
    if not room:
        raise Skip("its input has no elements")
    for start in range(0, len(values), room):
        inputs = list(base.inputs)
        inputs[position] = replace(tensor, values=list(islice(cycle(values), start, start + room)))
        yield replace(base, inputs=inputs)


def round_trip(t: Tester, datatype: str, values: list[Any], tolerance: float = 0.0) -> None:
    t.baseline()
    for request in requests_with(t, datatype, values):
        t.model.expect_echo(request, t.wire.infer(request), tolerance)
