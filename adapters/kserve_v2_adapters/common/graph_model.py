"""What the adapters share whose file describes its own tensors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from kserve_v2 import Context, Datatype, Model, TensorSpec
from kserve_v2_adapters.common.batch_probe import (
    AUTOMATIC,
    MOST_ROWS,
    MOST_ROWS_OF_FREE_SIZE,
    Run,
    Verdict,
    announce,
    judge,
)
from kserve_v2_adapters.common.graph_samples import GraphFacts, samplers
from kserve_v2_adapters.common.tensors import AnyShapeSpec, Tensors, check_inputs, quoted


class GraphModel(Model, ABC):
    """An input of unknown rank is an `AnyShapeSpec`, as is every output."""

    max_batch_size = AUTOMATIC
    _graph = GraphFacts()

    def load(self) -> None:
        self._open()
        # The server can check only a known rank.
        self.check_inputs &= not any(isinstance(spec, AnyShapeSpec) for spec in self.inputs)
        if self.max_batch_size == AUTOMATIC:
            self.max_batch_size = announce(self.file, self.judge_batching(self.inputs))
        if self._graph.vocabularies and all(spec.shape[:1] == (-1,) for spec in self.inputs):
            # An example that is made from the specs alone would hold unknown categories.
            for sampler in islice(samplers(self.inputs, self._graph, self.run), 1):
                self.example = sampler(np.random.default_rng(0), 0)
        if self.max_batch_size > 0:
            self.outputs = [with_free_rows(spec) for spec in self.outputs]

    def predict(self, inputs: Tensors, context: Context) -> Tensors:
        if not self.check_inputs:
            check_inputs(self.inputs, inputs)
        return self.run(inputs, context.outputs)

    def judge_batching(self, inputs: Sequence[TensorSpec]) -> Verdict:
        """Whether requests that carry these inputs may be merged."""
        return self._judge(self.run, inputs)

    def _judge(self, run: Run, inputs: Sequence[TensorSpec]) -> Verdict:
        for spec in inputs:
            if spec.optional or isinstance(spec, AnyShapeSpec) or spec.shape[:1] != (-1,):
                fault = "is optional" if spec.optional else "has no free first dimension"
                return Verdict(0, f"input {quoted(spec.name)} {fault}")
        if not inputs:
            return Verdict(0, "it has no inputs")
        has_free_sizes = any(-1 in spec.shape[1:] for spec in inputs)
        most_rows = MOST_ROWS_OF_FREE_SIZE if has_free_sizes else MOST_ROWS
        return judge(run, samplers(inputs, self._graph, run), most_rows, self.file)

    @abstractmethod
    def _open(self) -> None:
        """Read the file, and set `inputs` and `outputs`."""

    @abstractmethod
    def run(self, inputs: Tensors, outputs: Sequence[str] = ()) -> Tensors:
        """The graph's outputs of these names, or all of them."""

    @abstractmethod
    def has_known_rank(self, name: str) -> bool: ...


@dataclass(frozen=True)
class GraphTensor:
    """A tensor as a framework describes it."""

    name: str
    datatype: Datatype
    shape: tuple[int, ...] | None  # None: not even its rank is known

    def as_input(self) -> TensorSpec:
        if self.shape is None:
            return self.as_output()
        return TensorSpec(self.name, self.datatype, self.shape)

    def as_output(self) -> TensorSpec:
        return AnyShapeSpec(self.name, self.datatype, [-1] if self.shape is None else self.shape)


def with_free_rows(spec: TensorSpec) -> TensorSpec:
    return type(spec)(spec.name, spec.datatype, [-1, *spec.shape[1:]], columns=spec.columns)
