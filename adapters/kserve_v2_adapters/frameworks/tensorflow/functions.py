"""A TensorFlow function, called with arrays by name."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kserve_v2 import Datatype, InvalidRequest, LoadError
from kserve_v2.plugins import narrow_floats, narrow_integers
from kserve_v2_adapters.common.graph_model import GraphTensor
from kserve_v2_adapters.common.tensors import (
    Array,
    Tensors,
    bad_input,
    bad_inputs,
    check_inputs,
    listed,
    quoted,
    summary,
)

# An error's message is the Python stack that built the graph, and then the cause.
_NOISE = re.compile(r"\A.*\n\n|\[\[.*|\[Op:.*|\{\{.*?\}\}", re.S)


class Function:
    def __init__(
        self,
        call: Callable[[dict[str, Any]], Mapping[str, Any]],
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
    ) -> None:
        """`inputs` and `outputs` are TensorFlow's tensors or specs."""
        self._call = call
        self.given = [_described(name, each) for name, each in inputs.items()]
        self.made = [_described(name, each) for name, each in outputs.items()]
        self.inputs = [each.as_input() for each in self.given]
        self.outputs = [each.as_output() for each in self.made]
        self._names = list(outputs)

    def run(self, inputs: Tensors, outputs: Sequence[str] = ()) -> Tensors:
        import tensorflow as tf

        for name in outputs:
            if name not in self._names:
                known = listed(self._names)
                raise InvalidRequest(f"output {quoted(name)}: no such output; there are {known}")
        try:
            results = self._call({name: tf.constant(each) for name, each in inputs.items()})
        except tf.errors.InvalidArgumentError as error:
            cause = summary(_NOISE.sub("", error.message.strip()))
            raise bad_inputs(inputs, f"the model refused the request: {cause}") from None
        return {name: _as_array(results[name]) for name in outputs or self._names}

    def fitted(self, inputs: Tensors) -> Tensors:
        """Inputs that were read without this function's specs, checked against them."""
        if len(inputs) == len(self.inputs) == 1 and "input-0" in inputs:
            inputs = {self.inputs[0].name: inputs["input-0"]}
        fitted = dict(inputs)
        for spec in (each for each in self.inputs if each.name in inputs):
            array = _narrowed(spec.name, inputs[spec.name], spec.datatype)
            is_bare = not spec.fits(array.shape) and spec.fits((*array.shape, 1))
            fitted[spec.name] = array[..., None] if is_bare else array
        check_inputs(self.inputs, fitted)
        return fitted


def _narrowed(name: str, array: Array, wanted: Datatype) -> Array:
    """Plain JSON gives FP64 and INT64."""
    try:
        if wanted.kind == "float" and array.dtype in (np.float64, np.int64):
            return narrow_floats(array.astype(np.float64), wanted)
        if wanted.kind == "integer" and array.dtype == np.int64:
            return narrow_integers(array, wanted)
    except OverflowError:
        raise bad_input(name, f"a value is too large for {wanted}") from None
    return array


def _as_array(tensor: Any) -> Array:
    return np.asarray(tensor.numpy(), tensor.dtype.as_numpy_dtype)


def _described(name: str, tensor: Any) -> GraphTensor:
    import tensorflow as tf

    try:
        if not isinstance(tensor, tf.TensorSpec | tf.Tensor):
            raise ValueError(type(tensor).__name__)
        datatype = Datatype.of(np.dtype(tensor.dtype.as_numpy_dtype))
    except (ValueError, KeyError) as error:
        raise LoadError(
            f"the protocol cannot carry {quoted(name)} ({summary(error)}); "
            "export a signature of plain tensors"
        ) from None
    if tensor.shape.rank is None:
        return GraphTensor(name, datatype, None)
    return GraphTensor(name, datatype, tuple(-1 if n is None else n for n in tensor.shape))
