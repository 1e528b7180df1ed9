"""Sample inputs that a graph accepts."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kserve_v2 import Datatype, TensorSpec
from kserve_v2_adapters.common import samples
from kserve_v2_adapters.common.batch_probe import Run, Sampler, runs
from kserve_v2_adapters.common.tensors import Array, Tensors

_FREE_SIZES = (8, 32, 224, 3, 1, 4000)  # tokens; small and usual images; channels; audio
_MOST_ELEMENTS = 1 << 24
_INTEGER_CEILINGS = (1000, 100, 10, 4)


@dataclass(frozen=True)
class Vocabulary:
    """The values that an encoder in the graph knows."""

    values: tuple[Any, ...]
    is_words: bool  # words of a document, rather than whole values


@dataclass(frozen=True)
class GraphFacts:
    operators: set[str] = field(default_factory=set)
    # ONNX Runtime reports both a scalar and a tensor of unknown rank as the shape [].
    scalars: set[str] = field(default_factory=set)
    # The keys of each sequence-of-maps output, in the model's order; the runtime sorts them.
    labels: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    # The first encoders that each input reaches.
    vocabularies: dict[str, tuple[Vocabulary, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class _RowSampler:
    """Makes one row of every input."""

    specs: Sequence[TensorSpec]
    graph: GraphFacts
    free_size: int
    ceilings: dict[str, int]  # integers stay below these, or else are 0 and 1
    numbers: Callable[[np.random.Generator, int, tuple[int, ...]], Array] = samples.numbers

    def __call__(self, rng: np.random.Generator, turn: int) -> Tensors:
        return {spec.name: self._tensor(spec, rng, turn) for spec in self.specs}

    def shape(self, spec: TensorSpec) -> tuple[int, ...]:
        return (1, *(self.free_size if size < 0 else size for size in spec.shape[1:]))

    def _tensor(self, spec: TensorSpec, rng: np.random.Generator, turn: int) -> Array:
        shape, kind = self.shape(spec), spec.datatype.kind
        if known := self._vocabularies(spec):
            drawn = [_draw(known[index % len(known)], rng) for index in range(math.prod(shape))]
            values = np.array(drawn, dtype=object).reshape(shape)
        elif kind == "bytes":
            drawn = [samples.sentence(rng, samples.WORDS) for _ in range(math.prod(shape))]
            values = np.array(drawn, dtype=object).reshape(shape)
        elif kind == "float":
            values = self.numbers(rng, turn, shape)
            if values.size and turn % 5 == 4 and "IsNaN" in self.graph.operators:
                values.flat[rng.integers(values.size)] = np.nan
        elif _is_mask(spec):
            values = np.broadcast_to(np.arange(shape[-1]) <= rng.integers(shape[-1]), shape)
        else:
            ceiling = self.ceilings.get(spec.name, 2)
            values = rng.integers(ceiling if turn % 3 else min(ceiling, 5), size=shape)
        return values.astype(spec.datatype.dtype)

    def _vocabularies(self, spec: TensorSpec) -> list[Vocabulary]:
        """For each column of the input in turn, the values that its encoder knows."""
        reached = self.graph.vocabularies.get(spec.name, ())
        is_text = spec.datatype is Datatype.BYTES
        known = [each for each in reached if isinstance(each.values[0], str) == is_text]
        # Inputs that are joined before they are encoded reach each other's encoders too.
        joined = [each for each in self.specs if self.graph.vocabularies.get(each.name) == reached]
        widths = [math.prod(self.shape(each)) for each in joined]
        if not known or len(known) != sum(widths):
            return known if is_text else []
        place = joined.index(spec)
        return known[sum(widths[:place]) : sum(widths[: place + 1])]


def samplers(specs: Sequence[TensorSpec], graph: GraphFacts, run: Run) -> Iterator[Sampler]:
    has_free_sizes = any(-1 in spec.shape[1:] for spec in specs)
    candidates = [
        _RowSampler(specs, graph, size, {}) for size in _FREE_SIZES[: None if has_free_sizes else 1]
    ]
    candidates = [
        sampler
        for sampler in candidates
        if all(math.prod(sampler.shape(spec)) <= _MOST_ELEMENTS for spec in specs)
    ]
    for sampler in candidates:
        if runs(run, sampler(np.random.default_rng(0), 0)):
            sampler = _widen_integers(sampler, run)
            yield sampler
            yield replace(sampler, numbers=samples.far_numbers)
            return
    yield from candidates[:1]  # The probe will report why it is refused.


def _widen_integers(sampler: _RowSampler, run: Run) -> _RowSampler:
    """Integers are often indices, so find out how large each input's may be."""
    row = sampler(np.random.default_rng(0), 0)
    ceilings = {}
    for spec in sampler.specs:
        if spec.datatype.kind != "integer" or _is_mask(spec):
            continue
        for ceiling in _INTEGER_CEILINGS:
            ceiling = min(ceiling, int(np.iinfo(spec.datatype.dtype).max) + 1)
            if runs(run, {**row, spec.name: np.full_like(row[spec.name], ceiling - 1)}):
                ceilings[spec.name] = ceiling
                break
    return replace(sampler, ceilings=ceilings)


def _is_mask(spec: TensorSpec) -> bool:
    return "mask" in spec.name.lower() and len(spec.shape) > 1 and spec.shape[-1] != 0


def _draw(vocabulary: Vocabulary, rng: np.random.Generator) -> object:
    if vocabulary.is_words:
        return samples.sentence(rng, vocabulary.values)
    return vocabulary.values[rng.integers(len(vocabulary.values))]
