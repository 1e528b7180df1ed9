"""A model under test: what it declares, and what it can be sent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kserve_v2_conformance.extension_models import EXTENSION_MODELS
from kserve_v2_conformance.samples import made_up, varied
from kserve_v2_conformance.tensors import compare
from kserve_v2_conformance.verdicts import Failure, Skip, require
from kserve_v2_conformance.wires.base import Inference, Reply, check_tensor_fields

_MOST_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class Spec:
    name: str
    datatype: str
    shape: list[int]

    def fits(self, shape: list[int]) -> bool:
        return len(shape) == len(self.shape) and all(
            wanted in (-1, size) for wanted, size in zip(self.shape, shape, strict=True)
        )

    def sized(self, rows: int, other: int) -> list[int]:
        """The shape, with `rows` for a variable first dimension and `other` for the rest."""
        return [
            size if size != -1 else other if axis else rows for axis, size in enumerate(self.shape)
        ]


@dataclass
class ModelUnderTest:
    name: str
    inputs: list[Spec] = field(default_factory=list)
    outputs: list[Spec] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)
    sample: Inference | None = None
    has_answered: bool = False  # a valid request
    # By encoding: two replies to the plain request, or why there are none.
    baselines: dict[str, tuple[Reply, Reply] | Failure | Skip] = field(default_factory=dict)

    @classmethod
    def described_by(cls, name: str, metadata: Any) -> "ModelUnderTest":
        """What is malformed is left out here, for the metadata checks to report."""
        metadata = metadata if isinstance(metadata, dict) else {}
        versions = metadata.get("versions")
        named = [v for v in versions if isinstance(v, str)] if isinstance(versions, list) else []
        return cls(name, _specs(metadata.get("inputs")), _specs(metadata.get("outputs")), named)

    @property
    def is_echo(self) -> bool:
        return self.name.startswith("echo")

    @property
    def is_for_extensions(self) -> bool:
        """Such a model needs requests of a special kind, which only its own checks send."""
        return self.name in EXTENSION_MODELS

    @property
    def takes_anything(self) -> bool:
        return self.is_echo and not self.inputs and not self.sample

    @property
    def must_be_answered(self) -> bool:
        """A real model may rightly refuse inputs that were made up."""
        return self.is_echo or self.sample is not None

    def input_specs(self, datatype: str = "FP32") -> list[Spec]:
        return [Spec("input-0", datatype, [-1, -1])] if self.takes_anything else self.inputs

    def request(
        self, seed: int = 0, rows: int | None = None, other: int | None = None
    ) -> Inference:
        """A valid request. Each seed gives other values."""
        if self.sample:
            inputs = [varied(tensor, seed) for tensor in self.sample.inputs]
            return replace(self.sample, model=self.name, inputs=inputs)
        if not self.input_specs():
            raise Skip("its metadata lists no inputs; give a request with --sample")
        # Unequal sizes show a transposition; a real model is safest with one row.
        rows = (2 if self.is_echo else 1) if rows is None else rows
        other = (3 if self.is_echo else 1) if other is None else other
        return self.request_of(self.input_specs(), seed, rows, other)

    def request_of(self, specs: Sequence[Spec], seed: int, rows: int, other: int) -> Inference:
        shapes = [spec.sized(rows, other) for spec in specs]
        if sum(map(math.prod, shapes)) > _MOST_ELEMENTS:
            raise Skip(f"its inputs have more than {_MOST_ELEMENTS} elements")
        inputs = [
            made_up(spec.name, spec.datatype, shape, seed, small=not self.is_echo)
            for spec, shape in zip(specs, shapes, strict=True)
        ]
        return Inference(self.name, inputs)

    def expect_echo(self, request: Inference, reply: Reply, tolerance: float = 0.0) -> None:
        """Each input came back as the output in the same position."""
        order = [spec.name for spec in self.inputs] or [each.name for each in request.inputs]
        if not self.outputs:
            count = len(request.inputs)
            require(len(reply.outputs) == count, f"{count} outputs", len(reply.outputs))
        names = [each.name for each in self.outputs or reply.outputs]
        for sent in request.inputs:
            position = order.index(sent.name)
            require(position < len(names), f"an output in the position of {sent.name!r}", names)
            if not request.outputs or names[position] in request.outputs:
                compare(sent, reply.output(names[position]), tolerance)


def _specs(entries: Any) -> list[Spec]:
    try:
        for entry in entries:
            check_tensor_fields(entry, least_size=-1)
    except (Failure, TypeError):
        return []
    return [Spec(entry["name"], entry["datatype"], entry["shape"]) for entry in entries]
