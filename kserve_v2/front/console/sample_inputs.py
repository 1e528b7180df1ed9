"""A valid first request for a model, for the start-up message and the console."""

import json
from collections.abc import Mapping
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
    return _entry(spec.name, spec.datatype, shape, [_FILLER[spec.datatype.kind]])


def is_typed_as_json(spec: TensorSpec) -> bool:
    """A function's lists of lists are too, because they may be uneven."""
    kind = spec.schema.get("x-kind")
    return spec.json or (len(spec.shape) > 1 and kind in ("text", "integer", "number", "boolean"))


def first_value(spec: TensorSpec) -> dict[str, Any]:
    """Like a filler, but it follows the schema: its default, or else a value that fits it."""
    value = spec.schema.get("default")
    if value is None and spec.schema.get("x-kind") == "array" and "examples" not in spec.schema:
        return filler_for(spec)
    if value is None and not (spec.schema or spec.json):
        return filler_for(spec)
    value = sample_value(spec.schema) if value is None else value
    if is_typed_as_json(spec):
        elements = value if type(value) is list and spec.shape != (1,) else [value]
        texts = [json.dumps(each, ensure_ascii=False) for each in elements]
        return _entry(spec.name, spec.datatype, (len(texts),), texts)
    array = np.array(value, object, ndmin=1)
    return _entry(spec.name, spec.datatype, array.shape, array.ravel().tolist())


def sample_value(schema: Mapping[str, Any]) -> Any:
    """A plain value that fits a JSON Schema."""
    for key in ("examples", "enum"):
        if schema.get(key):
            return schema[key][0]
    match schema.get("type"):
        case "array":
            return [
                sample_value(each) for each in schema.get("prefixItems", [schema.get("items", {})])
            ]
        case "object":
            return {
                key: sample_value(schema["properties"][key]) for key in schema.get("required", ())
            }
        case "integer" | "number":
            return schema.get("minimum", min(schema.get("maximum", 1), 1))
        case "boolean":
            return True
    return sample_value(schema["anyOf"][0]) if "anyOf" in schema else schema.get("const", "hello")


def _values(array: Any) -> list[Any]:
    kind = BY_DTYPE[array.dtype].kind
    if kind == "bytes":
        return [element and element.decode(errors="replace") for element in array.flat]
    if kind == "float":
        return [float(str(value)) for value in array.astype(np.result_type("f4", array)).flat]
    return list(array.ravel().tolist())


def _entry(name: str, datatype: str, shape: tuple[int, ...], data: list[Any]) -> dict[str, Any]:
    return {"name": name, "datatype": datatype, "shape": shape, "data": data}
