"""Reads a function's hints: pydantic checks the values, and its JSON Schema gives the tensors."""

import inspect
from collections import abc
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import numpy as np
import pydantic
from pydantic.json_schema import GenerateJsonSchema

from kserve_v2 import Datatype, InvalidRequest, LoadError, Request, ServerHandle, ServingError
from kserve_v2_adapters.common.hints.arguments import faults
from kserve_v2_adapters.common.hints.fields import Field, Schema, properties
from kserve_v2_adapters.common.hints.results import OUTPUT, Results
from kserve_v2_adapters.common.tensors import quoted, summary

# It reaches dataclasses and TypedDicts too, so that no key of a request is dropped unseen.
_CONFIG = pydantic.ConfigDict(arbitrary_types_allowed=True, extra="forbid")
_STREAMS = (abc.Iterator, abc.Iterable, abc.Generator)
_STREAMS += (abc.AsyncIterator, abc.AsyncIterable, abc.AsyncGenerator)  # type: ignore[assignment]
_CLASSES: dict[tuple[str, str], Schema] = {
    ("numpy", "ndarray"): {"type": "tensor", "format": "numpy-array"},
    ("torch", "Tensor"): {"type": "tensor", "format": "torch-tensor"},
    ("pandas", "DataFrame"): {"type": "dataframe"},
    ("PIL", "Image"): {"pil": True, "upright": True},
}
_EMPTY = inspect.Parameter.empty


class Hints:
    """Raises LoadError for a function that cannot be served."""

    def __init__(self, function: Callable[..., Any], streams: bool) -> None:
        signature = inspect.signature(function, eval_str=True)
        self.supplied: dict[str, type] = {}  # the parameters that the server fills, and no caller
        declared = {}
        for name, each in signature.parameters.items():
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise LoadError(f"predict takes {quoted(str(each))}; give it only named parameters")
            if each.annotation is Request or each.annotation is ServerHandle:
                self.supplied[name] = each.annotation
            else:
                declared[name] = _hint(each.annotation), each.default
        result = _hint(signature.return_annotation)
        if streams and (get_origin(result) or result) in _STREAMS:
            result = next(iter(get_args(result)), Any)
        self._names = list(declared)
        self._takes, takes = _model(declared, "validation")
        self._gives, gives = _model({OUTPUT: (result, _EMPTY)}, "serialization")
        self.parameters = properties(takes)
        self.results = Results(gives["properties"][OUTPUT] | _definitions(gives), guesses=False)
        _check(self.parameters, self.results.fields)

    def arguments(self, values: dict[str, Any]) -> dict[str, Any]:
        try:
            checked = self._takes.model_validate(values)
        except pydantic.ValidationError as error:
            raise InvalidRequest(f"input {faults(error, 'root')}") from None
        return dict(zip(self._names, vars(checked).values(), strict=True))

    def result(self, returned: Any) -> Any:
        try:
            return self._gives.model_validate({OUTPUT: returned}).field_0
        except pydantic.ValidationError as error:
            fault = faults(error, OUTPUT)
            raise ServingError(f"predict's result does not fit its return hint: {fault}") from None


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def is_instance_schema(self, schema: Any) -> Schema:
        for kind in schema["cls"].__mro__:
            if found := _CLASSES.get((kind.__module__.partition(".")[0], kind.__name__)):
                return dict(found)
        if schema["cls"].__name__ == "Series" and self.mode == "serialization":
            return dict(_CLASSES["numpy", "ndarray"])
        raise TypeError(f"a request or a reply cannot hold the type {schema['cls'].__name__}")

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value


def _hint(annotation: Any) -> Any:
    if inspect.ismodule(annotation):
        name = annotation.__name__
        raise LoadError(f"the hint {name} is a module; name a class in it, such as Image.Image")
    return Any if annotation is _EMPTY else annotation


def _model(declared: Mapping[str, tuple[Any, Any]], mode: Any) -> tuple[Any, Schema]:
    """Its fields go by aliases, because pydantic reserves some names."""
    fields: dict[str, Any] = {
        f"field_{index}": (
            Annotated[hint, pydantic.Field(alias=name)],
            ... if default is _EMPTY else default,
        )
        for index, (name, (hint, default)) in enumerate(declared.items())
    }
    try:
        model = pydantic.create_model("predict", __config__=_CONFIG, **fields)
        by_alias = mode == "validation"  # A result is written under its fields' own names.
        schema = model.model_json_schema(by_alias, schema_generator=_Generator, mode=mode)
    except (pydantic.PydanticUserError, TypeError) as error:
        raise LoadError(f"a hint of predict cannot be served: {summary(error)}") from None
    schema["properties"] = dict(zip(declared, schema["properties"].values(), strict=True))
    for name, (hint, _) in declared.items():
        _describe_arrays(schema["properties"][name], hint, schema.get("$defs", {}))
    return model, schema


def _definitions(schema: Schema) -> Schema:
    return {"$defs": schema.get("$defs", {})}


def _describe_arrays(schema: Schema, hint: Any, definitions: Schema) -> None:
    """pydantic drops the datatype and the shape from a numpy hint."""
    if is_dataclass(hint) and (own := definitions.get(schema.get("$ref", "").rpartition("/")[2])):
        with suppress(NameError):
            for name, each in get_type_hints(hint).items():
                _describe_arrays(own["properties"].get(name, {}), each, {})
    arrays = [each for each in _within(hint) if get_origin(each) is np.ndarray]
    for tensor in _nested(schema) if len(arrays) == 1 else ():
        if tensor.get("type") == "tensor":
            shape, dtype = get_args(arrays[0])
            for datatype in Datatype:
                if get_args(dtype) == (datatype.dtype.type,):
                    tensor["dtype"] = datatype.dtype.name
            if (sizes := get_args(shape)) and ... not in sizes:
                tensor["shape"] = [next(iter(get_args(size)), -1) for size in sizes]


def _within(hint: Any) -> Iterator[Any]:
    yield hint
    for each in get_args(hint):
        yield from _within(each)


def _nested(schema: Schema) -> Iterator[Schema]:
    yield schema
    for each in (*schema.get("anyOf", ()), schema.get("items")):
        if isinstance(each, dict):
            yield from _nested(each)


def _check(parameters: list[Field], results: list[Field]) -> None:
    for field in parameters + results:
        if field.kind == "file":  # A caller would choose which of the server's files is read.
            raise LoadError(f"{quoted(field.name)} is hinted as a path; use bytes, or an image")
    for field in parameters:
        parts = [
            each for top in _nested(field.schema) for each in top.get("properties", {}).values()
        ]
        inner = [each for part in parts for each in _nested(part)]
        if any(each.get("pil") or each.get("type") in ("tensor", "dataframe") for each in inner):
            raise LoadError(
                f"parameter {quoted(field.name)} holds an array, an image or a DataFrame; "
                "make that a parameter of its own"
            )
