"""Turns tensors and request parameters into what an MLflow signature asks for."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from kserve_v2 import Datatype, InvalidRequest, LoadError, TensorSpec
from kserve_v2_adapters.common import samples, table_samples
from kserve_v2_adapters.common.batch_probe import Sampler
from kserve_v2_adapters.common.columns import Column, Kind, to_frame
from kserve_v2_adapters.common.dates import Dates
from kserve_v2_adapters.common.json_documents import from_json, to_json
from kserve_v2_adapters.common.tables import SINGLE_INPUT, Form, Table
from kserve_v2_adapters.common.tensors import (
    AnyShapeSpec,
    Array,
    Tensors,
    as_text,
    bad_input,
    bad_inputs,
    listed,
    quoted,
)

NESTED = "nested"  # an array, an object or a map, which travels as JSON text
COLUMN_TYPES = {
    "boolean": (Kind.BOOLEAN, Datatype.BOOL),
    "integer": (Kind.INTEGER, Datatype.INT32),
    "long": (Kind.INTEGER, Datatype.INT64),
    "float": (Kind.NUMBER, Datatype.FP32),
    "double": (Kind.NUMBER, Datatype.FP64),
    "string": (Kind.TEXT, Datatype.BYTES),
    "binary": (Kind.TEXT, Datatype.BYTES),
    "datetime": (Kind.DATE, Datatype.BYTES),
    NESTED: (Kind.TEXT, Datatype.BYTES),
}


def column_type(entry: Any) -> str:
    name = getattr(entry.type, "name", NESTED)
    return name if name in COLUMN_TYPES else NESTED


def specs_of(schema: Any, unnamed: str) -> list[TensorSpec]:
    """A spec for each entry. Those with no name are called `unnamed`, numbered if several."""
    specs: list[TensorSpec] = []
    for index, entry in enumerate(schema.inputs):
        name = unnamed if len(schema.inputs) == 1 else f"{unnamed}_{index}"
        name = name if entry.name is None else str(entry.name)
        if not schema.is_tensor_spec():
            datatype = COLUMN_TYPES[column_type(entry)][1]
            optional, is_nested = entry.required is False, column_type(entry) == NESTED
            specs.append(AnyShapeSpec(name, datatype, [-1], optional=optional, json=is_nested))
            continue
        try:
            specs.append(TensorSpec(name, Datatype.of(entry.type), entry.shape))
        except ValueError as error:
            raise LoadError(f"tensor {quoted(name)}: {error}; save it with another type") from None
    return specs


class Inputs:
    """For a model with no signature, whose inputs can only be guessed from the request."""

    takes_table = True
    table = Table(Form.FRAME, [], certain=False)

    def __init__(self) -> None:
        self.specs: list[TensorSpec] = []

    def samplers(self, *, with_optional: bool) -> list[Sampler]:
        return []

    def call(self, predict: Callable[[Any], Any], inputs: Tensors) -> Any:
        if not inputs:
            raise InvalidRequest("the request has no inputs; send at least one")
        rows = next(iter(inputs.values())).size
        if len(inputs) > 1 and all(each.shape in ((rows,), (rows, 1)) for each in inputs.values()):
            return self.table.call(predict, inputs)
        arrays = {
            name: Column(name, certain=False).convert(name, each) if each.dtype.hasobject else each
            for name, each in inputs.items()
        }
        if len(arrays) > 1:
            return predict(arrays)
        [array] = arrays.values()
        try:
            return predict(array)
        except Exception:
            if array.ndim == 1:  # It may be a table's only column.
                with suppress(Exception):
                    return self.table.call(predict, inputs)
            raise


class TensorInputs(Inputs):
    def __init__(self, schema: Any) -> None:
        self.specs = specs_of(schema, SINGLE_INPUT)
        self._named = schema.has_input_names()
        matrices = [len(spec.shape) == 2 and spec.datatype.kind != "bytes" for spec in self.specs]
        self.takes_table = matrices == [True] and not self._named
        self._dtypes = [entry.type for entry in schema.inputs]

    def samplers(self, *, with_optional: bool) -> list[Sampler]:
        has_rows = all(spec.shape[:1] == (-1,) for spec in self.specs)
        return [self._sample] if has_rows else []

    def _sample(self, rng: np.random.Generator, turn: int) -> Tensors:
        row = {}
        for spec in self.specs:
            shape = (1, *(4 if size < 0 else size for size in spec.shape[1:]))
            if spec.datatype is Datatype.BYTES:
                count = int(np.prod(shape))
                texts = [samples.sentence(rng, samples.WORDS).encode() for _ in range(count)]
                row[spec.name] = np.array(texts, object).reshape(shape)
            else:
                row[spec.name] = samples.numbers(rng, turn, shape).astype(spec.datatype.dtype)
        return row

    def call(self, predict: Callable[[Any], Any], inputs: Tensors) -> Any:
        if not self._named:
            if len(inputs) != 1:
                raise InvalidRequest(
                    f"the model takes one input, of any name; got {listed(inputs)}"
                )
            [(name, array)] = inputs.items()
            return predict(_fit(name, array, self.specs[0], self._dtypes[0]))
        _check_names(self.specs, inputs)
        pairs = zip(self.specs, self._dtypes, strict=True)
        return predict({s.name: _fit(s.name, inputs[s.name], s, dtype) for s, dtype in pairs})


class ColumnInputs(Inputs):
    def __init__(self, schema: Any, dates: Dates) -> None:
        self.specs = specs_of(schema, SINGLE_INPUT)
        entries = {spec.name: entry for spec, entry in zip(self.specs, schema.inputs, strict=True)}
        self._types = {name: column_type(entry) for name, entry in entries.items()}
        self._labels = {
            name: index if entry.name is None else entry.name
            for index, (name, entry) in enumerate(entries.items())
        }
        self._columns = {name: _column(name, entry, dates) for name, entry in entries.items()}
        self.table = Table(Form.FRAME, list(self._columns.values()))

    def samplers(self, *, with_optional: bool) -> list[Sampler]:
        names = [spec.name for spec in self.specs if with_optional or not spec.optional]
        if not names:
            return []
        return table_samples.samplers(Table(Form.FRAME, [self._columns[name] for name in names]))

    def call(self, predict: Callable[[Any], Any], inputs: Tensors) -> Any:
        inputs = self._by_column(inputs)
        _check_names(self.specs, inputs)
        for name, array in inputs.items():
            if not array.size:
                raise bad_input(name, f"shape {list(array.shape)} is empty; send at least one row")
        sent = [column for name, column in self._columns.items() if name in inputs]
        columns = Table(Form.FRAME, sent).column_values(inputs)
        typed = {self._labels[name]: self._typed(name, values) for name, values in columns.items()}
        return predict(to_frame(typed))

    def _by_column(self, inputs: Tensors) -> Tensors:
        """One input with a name of the caller's own may hold every column."""
        if len(inputs) != 1 or inputs.keys() <= self._columns.keys():
            return inputs
        [array] = inputs.values()
        if array.shape[1:] == (len(self.specs),):
            return dict(zip(self._columns, array.T, strict=True))
        return {SINGLE_INPUT: array} if list(self._labels.values()) == [0] else inputs

    def _typed(self, name: str, values: Array) -> Any:
        import pandas as pd

        if self._types[name] == NESTED:
            try:
                cells = [from_json(each) if type(each) is bytes else each for each in values]
            except ValueError as error:
                raise bad_input(name, f"each element must be JSON text ({error})") from None
            return pd.Series(cells, dtype=object)
        if self._types[name] == "datetime":  # A signature takes local times, but no zone.
            return pd.DatetimeIndex(values).tz_localize(None).to_numpy()
        datatype = COLUMN_TYPES[self._types[name]][1]
        return (
            values
            if datatype is Datatype.BYTES or values.dtype == object
            else _cast(name, values, datatype)
        )


class _UnreadColumn(Column):
    def _from_cells(self, name: str, values: Array) -> Any:
        return values


def _column(name: str, entry: Any, dates: Dates) -> Column:
    kind = column_type(entry)
    if kind == NESTED:  # A few rows to try the model with.
        cells = [to_json(_example(entry.type, size)) for size in (1, 2, 3)]
        return _UnreadColumn(name, Kind.TEXT, categories=cells)
    if kind == "binary":
        return _UnreadColumn(name, Kind.TEXT)
    words = samples.WORDS if kind == "string" else ()
    return Column(name, COLUMN_TYPES[kind][0], words=words, dates=dates)


def _example(kind: Any, size: int) -> Any:
    if hasattr(kind, "properties"):
        return {each.name: _example(each.dtype, size) for each in kind.properties}
    if hasattr(kind, "value_type"):
        return {word: _example(kind.value_type, size) for word in samples.WORDS[:size]}
    if hasattr(kind, "dtype"):
        return [_example(kind.dtype, size)] * size
    values = {
        "boolean": size > 1,
        "integer": size,
        "long": size,
        "float": size / 4,
        "double": size / 4,
    }
    return values.get(getattr(kind, "name", ""), samples.WORDS[size])


def inputs_of(schema: Any, dates: Dates) -> Inputs:
    if schema is None:
        return Inputs()
    return TensorInputs(schema) if schema.is_tensor_spec() else ColumnInputs(schema, dates)


def params_of(schema: Any, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The request parameters as the model's `params`. MLflow checks their types."""
    if not schema:
        return {}
    known = {each.name: each for each in schema.params}
    params = {}
    for name, value in parameters.items():
        if name == "content_type" and name not in known:
            continue  # MLServer's and KServe's clients say this of the inputs.
        if name not in known:
            raise InvalidRequest(
                f"parameter {quoted(name)}: no such parameter; the model takes {listed(known)}"
            )
        is_nested = known[name].shape or hasattr(known[name].dtype, "properties")
        if is_nested and isinstance(value, str):  # The protocol has no list parameters.
            try:
                value = from_json(value)
            except ValueError:
                raise InvalidRequest(
                    f'parameter {quoted(name)}: send it as JSON text, such as "[1, 2]"'
                ) from None
        params[name] = value
    return params


def _check_names(specs: list[TensorSpec], inputs: Tensors) -> None:
    known = [spec.name for spec in specs]
    for name in inputs:
        if name not in known:
            raise bad_input(name, f"no such input; the model takes {listed(known)}")
    if missing := [spec.name for spec in specs if not spec.optional and spec.name not in inputs]:
        raise bad_inputs(missing, "missing; the model's metadata lists what it takes")


def _fit(name: str, array: Array, spec: TensorSpec, dtype: np.dtype[Any]) -> Array:
    if not spec.fits(array.shape):
        wanted, got = list(spec.shape), list(array.shape)
        raise bad_input(name, f"the model takes shape {wanted} (-1 is any size), got {got}")
    if array.dtype.hasobject != (spec.datatype is Datatype.BYTES):
        raise bad_input(name, f"the model takes {spec.datatype}, got {Datatype.of(array.dtype)}")
    if array.dtype.hasobject:
        return (array if dtype.kind == "S" else as_text(name, array)).astype(dtype)
    return _cast(name, array, spec.datatype)


def _cast(name: str, values: Array, datatype: Datatype) -> Array:
    """MLflow insists on its exact type. Floats may be rounded; nothing else may change."""
    with np.errstate(all="ignore"):
        cast = values.astype(datatype.dtype)
    kept = np.isinf(cast) == np.isinf(values) if datatype.kind == "float" else cast == values
    if not kept.all():
        raise bad_input(name, f"the model takes {datatype}, which cannot hold {values[~kept][0]}")
    return cast
