"""Serves a TorchScript or `torch.export` file."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kserve_v2 import Context, Datatype, LoadError, Model, TensorSpec
from kserve_v2_adapters.common.batch_probe import (
    AUTOMATIC,
    MOST_ROWS,
    MOST_ROWS_OF_FREE_SIZE,
    Sampler,
    Verdict,
    announce,
    judge,
)
from kserve_v2_adapters.common.graph_samples import GraphFacts, samplers
from kserve_v2_adapters.common.loading import check_options, thread_count
from kserve_v2_adapters.common.tensors import AnyShapeSpec, Tensors, check_inputs, listed, quoted
from kserve_v2_adapters.frameworks.torch.files import TRAINING_WARNING, read_program
from kserve_v2_adapters.frameworks.torch.program import RankSpec

log = logging.getLogger("kserve_v2.adapters")


class TorchModel(Model):
    """Takes its specs from the file, or from the options. `program` is there once loaded."""

    platform = "pytorch"
    max_batch_size = AUTOMATIC

    def load(self) -> None:
        check_options(self.options, {"inputs": list, "outputs": list, "threads": int})
        self.program = program = read_program(self.file)
        if threads := thread_count(self.options):
            import torch

            torch.set_num_threads(threads)
        if program.is_training:
            log.warning("%s: %s", self.file, TRAINING_WARNING)
        declared = self._declared("inputs")
        self._is_described = bool(declared) or not (program.unknown or program.takes_dict)
        self.inputs = self._checked_inputs(declared) if declared else list(program.arguments)
        self.check_inputs = self._is_described and all(type(s) is TensorSpec for s in self.inputs)
        self._declared_outputs = self._declared("outputs")
        self.outputs = self._output_specs()
        if self.max_batch_size == AUTOMATIC:
            self.max_batch_size = announce(self.file, self._judge_batching())
        elif program.most_rows and self.max_batch_size > program.most_rows:
            raise LoadError(
                f"{self.file.name} was exported for at most {program.most_rows} rows; "
                "lower max_batch_size to that"
            )

    def predict(self, inputs: Tensors, context: Context) -> Tensors:
        if self._is_described and not self.check_inputs:
            check_inputs(self.inputs, inputs)
        return self.run(inputs, context.outputs)

    def run(self, inputs: Tensors, outputs: Sequence[str] = ()) -> Tensors:
        """The outputs of these names, or all of them."""
        result = self.program.call(inputs)
        values = result.values
        if self._declared_outputs:
            sources = self._sources(result.names, result.is_dict)
            values = {name: values[each] for name, each in sources.items() if each in values}
        # The server says what is wrong with a name that is not among them.
        return {name: values[name] for name in outputs if name in values} or values

    def _sources(self, returned: Sequence[str], is_dict: bool) -> dict[str, str]:
        """The part of the result for each declared output: by name, or else by position."""
        names = [spec.name for spec in self._declared_outputs]
        if set(names) <= set(returned):
            return {name: name for name in names}
        if is_dict or len(names) > len(returned):
            raise LoadError(
                f'option "outputs" lists {listed(names)}, but the model returns '
                f"{listed(returned)}; declare those"
            )
        return dict(zip(names, returned, strict=False))

    def _declared(self, side: str) -> list[TensorSpec]:
        specs = []
        for entry in self.options.get(side, ()):
            if not isinstance(entry, Mapping) or set(entry) != {"name", "datatype", "shape"}:
                raise LoadError(
                    f'option "{side}" must list tables like '
                    f'{{name = "x", datatype = "FP32", shape = [-1, 4]}}, got {entry!r}'
                )
            try:
                specs.append(TensorSpec(**entry))
            except (TypeError, ValueError) as error:
                raise LoadError(f'option "{side}": {error}') from None
        if specs and self.program.outputs:
            raise LoadError(f'{self.file.name} records its own tensors; remove option "{side}"')
        return specs

    def _checked_inputs(self, declared: list[TensorSpec]) -> list[TensorSpec]:
        arguments = {spec.name: spec for spec in self.program.arguments}
        names = [spec.name for spec in declared]
        for name in names:
            if name not in arguments and not self.program.takes_dict:
                raise LoadError(
                    f'option "inputs": forward has no argument {quoted(name)}; '
                    f"it takes {listed(arguments)}"
                )
        for name, spec in arguments.items():
            if name not in names and not spec.optional:
                raise LoadError(f'option "inputs" lacks forward\'s argument {quoted(name)}; add it')
        return declared

    def _output_specs(self) -> list[TensorSpec]:
        """None if they cannot be known; any result is then served."""
        if self.program.outputs:
            return list(self.program.outputs)
        sample = self._sample_result()
        for spec in self._declared_outputs:
            array = sample.get(spec.name)
            if array is not None and not _suits(spec, array):
                raise LoadError(
                    f'option "outputs": {quoted(spec.name)} is {spec.datatype} {list(spec.shape)}, '
                    f"but a sample gave {Datatype.of(array.dtype)} {list(array.shape)}; correct it"
                )
        if self._declared_outputs:
            return self._declared_outputs
        is_fixed = all(
            type(spec) is not AnyShapeSpec and -1 not in spec.shape[1:] for spec in self.inputs
        )
        return [
            AnyShapeSpec(
                name,
                Datatype.of(array.dtype),
                [size if axis and is_fixed else -1 for axis, size in enumerate(array.shape)],
            )
            for name, array in sample.items()
        ]

    def _sample_result(self) -> Tensors:
        for sampler in self._samplers() if self._is_described else ():
            row = sampler(np.random.default_rng(0), 0)
            try:
                # A sample has one row, which does not suit a first dimension of another size.
                return self.run({spec.name: _resized(spec, row[spec.name]) for spec in self.inputs})
            except LoadError:
                raise
            except Exception:
                continue
        return {}

    def _samplers(self) -> Iterator[Sampler]:
        return samplers(self.inputs, GraphFacts(), self.run)

    def _judge_batching(self) -> Verdict:
        if not self._is_described:
            return Verdict(0, "the file has no shapes; declare inputs under [options]")
        for spec in self.inputs:
            if spec.optional or spec.shape[:1] != (-1,):
                fault = "is optional" if spec.optional else "has no free first dimension"
                return Verdict(0, f"input {quoted(spec.name)} {fault}")
        for spec in self.outputs:
            if spec.shape[:1] != (-1,):
                return Verdict(0, f"output {quoted(spec.name)} has no free first dimension")
        if not self.inputs:
            return Verdict(0, "it has no inputs")
        if self.program.quantises_dynamically:
            return Verdict(0, "dynamic quantisation makes each row depend on the others")
        has_free_sizes = any(map(_has_free_size, self.inputs))
        most_rows = MOST_ROWS_OF_FREE_SIZE if has_free_sizes else MOST_ROWS
        return judge(
            self.run,
            self._samplers(),
            min(most_rows, self.program.most_rows or most_rows),
            self.file,
        )


def _has_free_size(spec: TensorSpec) -> bool:
    """A trace of images or tokens shows one size, but often takes any."""
    is_tokens = len(spec.shape) == 2 and spec.datatype.kind == "integer"
    is_open = isinstance(spec, RankSpec) and (is_tokens or len(spec.shape) > 2)
    return is_open or -1 in spec.shape[1:]


def _suits(spec: TensorSpec, array: Any) -> bool:
    return Datatype.of(array.dtype).kind == spec.datatype.kind and spec.fits(array.shape)


def _resized(spec: TensorSpec, row: Any) -> Any:
    if not spec.shape:
        return row.reshape(())
    return row.repeat(spec.shape[0], axis=0) if spec.shape[0] > 1 else row
