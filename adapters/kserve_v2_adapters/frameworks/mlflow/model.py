"""Serves a folder that MLflow saved, through its pyfunc flavor."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from kserve_v2 import Context, Datatype, InvalidRequest, Model, TensorSpec
from kserve_v2_adapters.common.batch_probe import (
    AUTOMATIC,
    MOST_ROWS,
    MOST_ROWS_OF_FREE_SIZE,
    Verdict,
    announce,
    judge,
)
from kserve_v2_adapters.common.dates import Dates
from kserve_v2_adapters.common.loading import check_options
from kserve_v2_adapters.common.tensors import AnyShapeSpec, Tensors, listed, quoted
from kserve_v2_adapters.frameworks.mlflow.declared import declared_params, without_defaults
from kserve_v2_adapters.frameworks.mlflow.files import call_pyfunc, read_pyfunc
from kserve_v2_adapters.frameworks.mlflow.inputs import inputs_of, params_of, specs_of
from kserve_v2_adapters.frameworks.mlflow.outputs import SINGLE_OUTPUT, Document, to_tensors

_TRIES_FOR_AN_EXAMPLE = 4


class MLflowModel(Model):
    """`pyfunc` is there once loaded."""

    platform = "mlflow"
    max_batch_size = AUTOMATIC
    check_inputs = False

    def load(self) -> None:
        check_options(self.options, {"timezone": str})
        self.pyfunc = read_pyfunc(self.path)
        metadata = self.pyfunc.metadata
        self._inputs = inputs_of(metadata.get_input_schema(), Dates.of(self.options))
        self.takes_table = self._inputs.takes_table
        if self._inputs.table.has_dates:
            self.oversize = "whole"  # Any row may be the one that shows which number is the day.
        self._params = metadata.get_params_schema()
        self.request_parameters = declared_params(self._params)
        outputs = metadata.get_output_schema()
        declared = specs_of(outputs, SINGLE_OUTPUT) if outputs else []
        self._single_name = declared[0].name if len(declared) == 1 else SINGLE_OUTPUT
        self.inputs = self._inputs.specs
        self.example, answer = self._try_samples()
        self.outputs = _output_specs(declared, answer)
        # MLflow does not hold a model to its signature's outputs, and params may change them.
        self.check_outputs = not self.outputs or bool(answer and not self._params)
        if self.max_batch_size == AUTOMATIC:
            self.max_batch_size = announce(self.path, self._judge())

    def predict(self, inputs: Tensors, context: Context) -> Tensors:
        given = without_defaults(context.parameters, self.request_parameters)
        run = partial(self.run, params=params_of(self._params, given))
        results = self._inputs.table.by_request(run, inputs, context)
        wanted = context.outputs
        if self.check_outputs or not all(request.outputs for request in context.requests):
            return results
        for name in wanted:
            if name not in results:
                raise InvalidRequest(f"output {quoted(name)}: the model gave {listed(results)}")
        return {name: results[name] for name in wanted}

    def run(self, inputs: Tensors, params: Mapping[str, Any] | None = None) -> Tensors:
        result = self._inputs.call(partial(call_pyfunc, self.pyfunc, params=params), inputs)
        return to_tensors(result, self._single_name)

    def _try_samples(self) -> tuple[Tensors, Tensors]:
        """A row that the model takes and its answer, or else nothing."""
        rng = np.random.default_rng(0)
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")  # They would be about made-up rows.
            for sampler in self._inputs.samplers(with_optional=True):
                for turn in range(_TRIES_FOR_AN_EXAMPLE):
                    row = sampler(rng, turn)
                    try:
                        return row, self.run(row)
                    except Exception:
                        continue
        return {}, {}

    def _judge(self) -> Verdict:
        if not self.inputs:
            return Verdict(0, "it has no signature")
        if self._params:
            return Verdict(0, "its params may change how it treats rows")
        is_free = any(-1 in spec.shape[1:] for spec in self.inputs)
        limit = MOST_ROWS_OF_FREE_SIZE if is_free else MOST_ROWS
        verdict = judge(self.run, self._inputs.samplers(with_optional=True), limit, self.path)
        if verdict.limit and any(spec.optional for spec in self.inputs):
            # A model may fill an absent column from the rest of the batch.
            return judge(
                self.run, self._inputs.samplers(with_optional=False), verdict.limit, self.path
            )
        return verdict


def _output_specs(declared: list[TensorSpec], answer: Tensors) -> list[TensorSpec]:
    """The signature's word, corrected by a real answer if there is one."""
    if not answer:
        return [AnyShapeSpec(s.name, s.datatype, s.shape, json=s.json) for s in declared]
    shapes = {spec.name: spec.shape for spec in declared if spec.name in answer}
    fitting = {name for name, shape in shapes.items() if len(shape) == answer[name].ndim}
    return [
        AnyShapeSpec(
            name,
            Datatype.of(array.dtype),
            shapes[name] if name in fitting else [-1, *array.shape[1:]],
            json=array.dtype.hasobject and Document in map(type, array.flat),
        )
        for name, array in answer.items()
    ]
