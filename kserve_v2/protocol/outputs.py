"""Holds what a model returned against what it declared."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from kserve_v2.protocol.checks import unknown_output
from kserve_v2.protocol.datatypes import (
    BY_DTYPE,
    Array,
    Datatype,
    narrow_floats,
    narrow_integers,
    object_array,
)
from kserve_v2.protocol.errors import InvalidRequest, ServingError, listed, quoted
from kserve_v2.protocol.messages import Tensors
from kserve_v2.protocol.specs import Signature, TensorSpec


def bad_output(name: str, fault: str) -> ServingError:
    return ServingError(f"output {quoted(name)}: {fault}")


def conform_outputs(signature: Signature, returned: Any, wanted: tuple[str, ...]) -> Tensors:
    """The wanted outputs, in that order, as arrays of their declared datatypes.

    Of a model whose outputs are not checked, all that it returned.
    """
    if type(returned) is not dict and not isinstance(returned, Mapping):
        raise ServingError(
            f"the model must return a dict of arrays by output name, not {type(returned).__name__}"
        )
    specs = signature.outputs_by_name
    if not signature.check_outputs:
        specs, wanted = {}, ()
    for name in returned:
        if specs and name not in specs:
            raise bad_output(name, f"the model returned it, but declares only {listed(specs)}")
        if not isinstance(name, str):
            raise bad_output(name, "an output's name must be a string")
    outputs = {}
    for name in wanted or returned:
        if name in returned:
            outputs[str(name)] = _conform(name, returned[name], specs.get(name))
        elif signature.streaming:
            continue  # A stream may spread its outputs over its replies.
        elif specs:
            raise bad_output(name, "the model did not return it")
        else:
            raise unknown_output(name, list(returned))
    return outputs


def conform_inputs(specs: Iterable[TensorSpec], given: Mapping[str, Any]) -> Tensors:
    """Python values as tensors, of a spec's datatype where they can be. Nothing else is checked."""
    datatypes, inputs = {spec.name: spec.datatype for spec in specs}, {}
    for name, value in given.items():
        try:
            array = _conform(name, value, None)
            found, wanted = BY_DTYPE[array.dtype], datatypes.get(name)
            if wanted and (found.kind, wanted.kind) == ("integer", "float"):  # 1 for 1.0
                array = _narrow(name, array.astype(float), wanted)
            elif wanted and wanted is not found and wanted.kind == found.kind:
                array = _narrow(name, array, wanted)
        except ServingError as error:
            fault = str(error).replace("output", "input", 1).replace("the model returned", "it has")
            raise InvalidRequest(fault) from None
        inputs[name] = array
    return inputs


def _conform(name: str, value: Any, spec: TensorSpec | None) -> Array:
    array = value if type(value) is np.ndarray else _as_array(name, value, spec)
    datatype = BY_DTYPE.get(array.dtype)
    if datatype is None or (spec is not None and datatype is not spec.datatype):
        array = _cast(name, array, spec)
    if array.dtype.hasobject:
        array = _as_bytes(name, array)
    if spec is not None and not spec.fits(array.shape):
        returned, declared = list(array.shape), list(spec.shape)
        raise bad_output(name, f"the model returned shape {returned}, but declares {declared}")
    return array


def _as_array(name: str, value: Any, spec: TensorSpec | None) -> Array:
    if value is None:
        raise bad_output(name, "the model returned None, not a tensor")
    try:
        if spec is not None and spec.datatype is Datatype.BYTES:
            return np.asarray(value, dtype=object)
        array = np.asarray(value)
        if array.dtype.kind in "SU":
            return np.asarray(value, dtype=object)
        if spec is not None and spec.datatype.kind == "integer" and array.dtype.kind in "fO":
            # numpy turns a list of integers into floats or objects if no one type holds them all.
            exact = np.asarray(value, dtype=object)
            if all(type(element) is int for element in exact.flat):
                return _narrow(name, exact, spec.datatype)
    except (ValueError, TypeError, OverflowError) as error:
        raise bad_output(name, f"the model's value is not a tensor ({error})") from None
    return array


def _cast(name: str, array: Array, spec: TensorSpec | None) -> Array:
    try:
        returned = Datatype.of(array.dtype)
    except ValueError as error:
        raise bad_output(name, str(error)) from None
    declared = returned if spec is None else spec.datatype
    if array.size and returned.kind != declared.kind:
        raise bad_output(name, f"the model returned {returned}, but declares {declared}")
    return _narrow(name, array, declared)


def _narrow(name: str, array: Array, declared: Datatype) -> Array:
    try:
        if declared.kind == "float":
            return narrow_floats(array, declared)
        if declared.kind == "integer":
            return narrow_integers(array, declared)
    except OverflowError:
        raise bad_output(name, f"the model returned a value too large for {declared}") from None
    return array.astype(declared.dtype)


def _as_bytes(name: str, array: Array) -> Array:
    elements = array.ravel().tolist()
    for index, element in enumerate(elements):
        if type(element) is bytes or element is None:
            continue
        if isinstance(element, str):
            try:
                elements[index] = element.encode()
            except UnicodeEncodeError:
                raise bad_output(name, f"element {index} is not valid Unicode") from None
        elif isinstance(element, bytes | bytearray | memoryview):
            elements[index] = bytes(element)
        elif _is_gap(element):
            elements[index] = None
        else:
            raise bad_output(name, f"BYTES holds bytes or str, not {type(element).__name__}")
    return object_array(elements, array.shape)


def _is_gap(element: object) -> bool:
    """pandas marks missing text with NaN, or with its own NA."""
    return element != element if isinstance(element, float) else type(element).__name__ == "NAType"


def check_rows(outputs: Tensors, rows: int) -> None:
    for name, array in outputs.items():
        if not array.ndim or len(array) != rows:
            raise bad_output(
                name,
                f"the model returned shape {list(array.shape)} for {rows} rows of input; "
                "a model with max_batch_size above 0 must return a row for each row",
            )
