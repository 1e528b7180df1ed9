"""Turns tensors into the matrix, data frame or list of texts that a tabular model was fitted on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from functools import cached_property
from typing import Any

import numpy as np

from kserve_v2 import Datatype, InvalidRequest, TensorSpec
from kserve_v2_adapters.common.tensors import (
    AnyShapeSpec,
    Array,
    Tensors,
    as_text,
    bad_input,
    bad_inputs,
    listed,
    quoted,
    summary,
)

SINGLE_INPUT = "input"  # for the metadata; callers may use any name


class Kind(StrEnum):
    NUMBER = "number"
    INTEGER = "integer"
    BOOLEAN = "boolean"
    TEXT = "text"
    DATE = "date"


_DATATYPES = {
    Kind.NUMBER: Datatype.FP64,
    Kind.INTEGER: Datatype.INT64,
    Kind.BOOLEAN: Datatype.BOOL,
    Kind.TEXT: Datatype.BYTES,
    Kind.DATE: Datatype.BYTES,
}


@dataclass(eq=False)
class Column:
    name: str
    kind: Kind = Kind.NUMBER
    certain: bool = True  # If not, `kind` only describes, and values go through as they were sent.
    used: bool = True
    categories: Sequence[Any] = ()  # without the missing value
    words: Sequence[str] = ()  # some that the model knows, if the column holds documents
    examples: Sequence[float] = ()  # numbers like those it was fitted on

    @property
    def datatype(self) -> Datatype:
        return _DATATYPES[self.kind]

    @property
    def is_text(self) -> bool:
        return self.datatype is Datatype.BYTES

    def convert(self, name: str, values: Array) -> Any:
        """The values of input `name` as the model saw this column when it was fitted."""
        if values.dtype.hasobject:
            return self._from_text(name, values)
        if self.certain and self.is_text:
            if Datatype.of(values.dtype).kind == "float" and np.isnan(values).all():
                gap: Any = np.datetime64("NaT", "ns") if self.kind is Kind.DATE else np.nan
                return np.full(len(values), gap, None if self.kind is Kind.DATE else object)
            raise bad_input(name, f"it takes {self.kind} as BYTES, got {Datatype.of(values.dtype)}")
        if self.certain and self.kind is Kind.NUMBER:
            return self._match_categories(values, widen(values, np.float64))
        if self.certain and self.kind is Kind.BOOLEAN and np.isin(values, (0, 1)).all():
            return values.astype(bool)
        if values.dtype.kind in "iu":
            return values.astype(np.uint64 if values.dtype == np.uint64 else np.int64)
        return values if values.dtype == bool else values.astype(np.float64)

    def _from_text(self, name: str, values: Array) -> Any:
        if self.certain and not self.is_text:
            raise bad_input(name, f"it takes {self.kind}s, such as {self.datatype}, got BYTES")
        if self.categories and isinstance(self.categories[0], bytes):
            return values
        texts = as_text(name, values)
        return self._dates(name, texts) if self.kind is Kind.DATE else texts

    def _dates(self, name: str, texts: Array) -> Any:
        import pandas as pd

        # One format and one zone: pandas would guess them from whichever row came first.
        dates = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
        for text in texts[dates.isna() & (texts != "")]:
            raise bad_input(name, f'{quoted(text)} is not an ISO 8601 date, such as "2024-05-31"')
        return dates.tz_localize(None).to_numpy()

    def _match_categories(self, sent: Array, widened: Array) -> Array:
        """0.1 sent as FP32 is not the 0.1 of training, but it is what the caller means."""
        if Datatype.of(sent.dtype).kind == "float" and sent.dtype != np.float64:
            for category in self.categories:
                if category % 1:
                    widened[sent == sent.dtype.type(category)] = category
        return widened

    def suspicion(self, values: Array) -> str:
        """What a model may have disliked in these values, if anything."""
        if values.dtype.hasobject != self.is_text and not self.certain:
            return f"it seems to take {self.kind}, as {self.datatype}"
        if not values.dtype.hasobject and not np.isfinite(values).all():
            return "it holds NaN or infinity"
        if self.categories and self.kind is not Kind.DATE:
            known = set(self.categories)
            for value in self.convert(self.name, values).tolist():
                if value not in known:
                    choices = listed(map(str, self.categories), 10)
                    return f"{quoted(str(value))} is not one of its categories ({choices})"
        return ""


def widen(values: Array, floats: type[np.floating[Any]]) -> Array:
    """A copy as floats, unless they are integers that floats would round."""
    if values.dtype.kind in "iu" and max(int(values.max()), -int(values.min())) > 1 << 53:
        return values.copy()
    with np.errstate(over="ignore"):
        return values.astype(floats)


class Form(Enum):
    """What the model is handed."""

    MATRIX = auto()
    FRAME = auto()
    LIST = auto()  # of texts
    SERIES = auto()  # of texts


@dataclass(frozen=True)
class Table:
    """A model's input. It checks the tensors itself, so the model sets `check_inputs = False`."""

    form: Form
    columns: Sequence[Column]
    # If not, the columns are a guess: any others go through, and the model decides.
    certain: bool = True
    floats: type[np.floating[Any]] = np.float64

    def specs(self) -> list[TensorSpec]:
        if self.form is Form.FRAME:
            return [
                AnyShapeSpec(
                    each.name, each.datatype, [-1], optional=not (each.used and self.certain)
                )
                for each in self.columns
            ]
        if self.form is Form.MATRIX:
            datatype = Datatype.BYTES if self._has_text else Datatype.of(self.floats)
            width = len(self.columns) if self.certain else -1
            return [AnyShapeSpec(SINGLE_INPUT, datatype, [-1, width])]
        return [AnyShapeSpec(SINGLE_INPUT, Datatype.BYTES, [-1])]

    def call(self, method: Callable[[Any], Any], inputs: Tensors) -> Any:
        """Run one of the model's methods, and blame the caller for values that it refuses."""
        features = self.features(inputs)
        try:
            return method(features)
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            said = f"the model refused it: {summary(error, 200)}"
            if self.form is Form.FRAME and not self._is_matrix(inputs):
                suspects = [
                    (name, suspicion)
                    for name, values in inputs.items()
                    if (column := self._by_name.get(name))
                    and column.used
                    and (suspicion := column.suspicion(values.ravel()))
                ]
                if suspects:
                    faults = "; ".join(str(bad_input(*suspect)) for suspect in suspects[:5])
                    raise InvalidRequest(f"{faults}; {said}") from None
            if isinstance(error, ValueError | OverflowError) or not self.certain:
                raise bad_inputs(inputs, said) from None
            raise

    def features(self, inputs: Tensors) -> Any:
        """A fresh copy each time: an estimator may change what it is given."""
        for name, array in inputs.items():
            if not array.size:
                raise bad_input(name, f"shape {list(array.shape)} is empty; send at least one row")
        if self.form is Form.FRAME and not self._is_matrix(inputs):
            return self._frame(inputs)
        if len(inputs) != 1:
            if inputs and not self.certain:
                return self._frame(inputs)
            spec = self.specs()[0]
            raise InvalidRequest(
                f"the model takes one input, of any name, as {spec.datatype} {list(spec.shape)}; "
                f"got {listed(inputs)}"
            )
        [(name, array)] = inputs.items()
        if self.form in (Form.LIST, Form.SERIES):
            return self._texts(name, array)
        matrix = self._matrix(name, array)
        if self.form is Form.FRAME and matrix.shape[1] == len(self.columns):
            import pandas as pd

            return pd.DataFrame(matrix, columns=list(self._by_name), copy=False)
        return matrix

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @cached_property
    def _has_text(self) -> bool:
        return any(column.is_text and column.used for column in self.columns)

    @cached_property
    def _has_categories(self) -> bool:
        return any(column.categories for column in self.columns)

    def _is_matrix(self, inputs: Tensors) -> bool:
        """Whether a whole frame of numbers was sent as one tensor."""
        if len(inputs) != 1 or self._has_text:
            return False
        [(name, array)] = inputs.items()
        return name not in self._by_name or (array.ndim == 2 and array.shape[1] > 1)

    def _frame(self, inputs: Tensors) -> Any:
        import pandas as pd

        return pd.DataFrame(self.column_values(inputs))

    def column_values(self, inputs: Tensors) -> Tensors:
        """The checked and converted columns of a frame, in the model's order."""
        known = self._by_name if self.form is Form.FRAME else {}
        if self.certain or not inputs:
            for name in inputs:
                if name not in known:
                    raise bad_input(name, f"no such column; the model takes {listed(known)}")
            if missing := [name for name in known if known[name].used and name not in inputs]:
                raise bad_inputs(missing, "missing; send an input for each column, of shape [N]")
        if not inputs:
            raise InvalidRequest(f"the request has no inputs; the model takes {listed(known)}")
        first, rows = next((name, array.size) for name, array in inputs.items())
        data: dict[str, Any] = {}
        for name in dict.fromkeys((*known, *inputs)):
            if name in inputs:
                values = _one_column(name, inputs[name])
                if len(values) != rows:
                    raise bad_input(
                        name, f"it has {len(values)} rows, but {quoted(first)} has {rows}"
                    )
                column = known.get(name) or Column(name, certain=False)
                data[name] = column.convert(name, values) if column.used else values
            elif self.certain:
                data[name] = np.full(rows, np.nan)
        for name, values in data.items():
            if values.dtype == np.float64 and self.floats is not np.float64:
                data[name] = widen(values, self.floats)
        return data

    def _matrix(self, name: str, array: Array) -> Array:
        width = len(self.columns)
        if array.ndim == 1 and width == 1 and self.certain:
            array = array[:, None]
        if array.ndim != 2 or (self.certain and array.shape[1] != width):
            wanted = width if self.certain else "columns"
            raise bad_input(
                name,
                f"the model takes a matrix of shape [N, {wanted}], got {list(array.shape)}; "
                f"one row is [1, {wanted}]",
            )
        if array.dtype.hasobject:
            return self._text_matrix(name, array)
        if any(column.is_text and column.certain for column in self.columns if self._has_text):
            raise bad_input(name, f"the model takes text as BYTES, got {Datatype.of(array.dtype)}")
        matrix = widen(array, self.floats)
        if self._has_categories and matrix.dtype == np.float64 and array.shape[1] == width:
            for index, column in enumerate(self.columns):
                if column.categories and column.kind is Kind.NUMBER:
                    matrix[:, index] = column.convert(name, array[:, index])
        return matrix

    def _text_matrix(self, name: str, array: Array) -> Array:
        if not self.certain:
            return as_text(name, array)
        if not self._has_text:
            raise bad_input(name, "the model takes numbers, such as FP32 or FP64, got BYTES")
        matrix = array.copy()
        for index, column in enumerate(self.columns):
            if column.is_text:
                matrix[:, index] = column.convert(name, array[:, index])
            elif column.used:
                try:
                    matrix[:, index] = [float(each) for each in array[:, index]]
                except ValueError:
                    raise bad_input(name, f"column {index} must hold numbers") from None
        return matrix

    def _texts(self, name: str, array: Array) -> Any:
        if not array.dtype.hasobject:
            raise bad_input(name, f"the model takes text as BYTES, got {Datatype.of(array.dtype)}")
        texts = as_text(name, _one_column(name, array)).tolist()
        if self.form is Form.LIST:
            return texts
        import pandas as pd

        return pd.Series(texts)


def _one_column(name: str, array: Array) -> Array:
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise bad_input(name, f"a column has the shape [N] or [N, 1], got {list(array.shape)}")
    return array.ravel()
