"""A valid first request for a model, for the start-up message and the console."""

from typing import Any

import numpy as np

from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.protocol.datatypes import BY_DTYPE
from kserve_v2.protocol.specs import TensorSpec

_FILLER = {"bool": True, "integer": 1, "float": 0.5, "bytes": "hello"}


def sample_inputs(model: ServedModel) -> list[dict[str, Any]]:
    """Inputs whose data is whole, or is one value to repeat."""
    if example := model.description.example:
        return [
            _entry(name, BY_DTYPE[array.dtype], array.shape, _values(array))
            for name, array in example.items()
        ]
    specs = model.description.signature.inputs
    needed = [spec for spec in specs if not spec.optional] or specs[:1]
    return [filler_for(spec) for spec in needed]


def sample_files(model: ServedModel) -> dict[str, list[bytes]]:
    """The inputs of the model's example that are not text, which JSON cannot carry."""
    return {
        name: array.ravel().tolist()
        for name, array in model.description.example.items()
        if array.dtype.hasobject
        and any(each and each.decode(errors="replace").encode() != each for each in array.flat)
    }


def filler_for(spec: TensorSpec) -> dict[str, Any]:
    shape = tuple(map(abs, spec.shape))
    value = _FILLER[spec.datatype.kind]
    return _entry(spec.name, spec.datatype, shape, [f'"{value}"' if spec.json else value])


def _values(array: Any) -> list[Any]:
    kind = BY_DTYPE[array.dtype].kind
    if kind == "bytes":
        return [element and element.decode(errors="replace") for element in array.flat]
    if kind == "float":
        return [float(str(value)) for value in array.astype(np.result_type("f4", array)).flat]
    return list(array.ravel().tolist())


def _entry(name: str, datatype: str, shape: tuple[int, ...], data: list[Any]) -> dict[str, Any]:
    return {"name": name, "datatype": datatype, "shape": shape, "data": data}
