"""One column of a table, and the values that pandas would have given the model's author for it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from typing import Any

import numpy as np

from kserve_v2 import Datatype, TensorSpec
from kserve_v2_adapters.common.dates import SEND_ISO, Dates, has_format, to_iso
from kserve_v2_adapters.common.json_documents import from_json
from kserve_v2_adapters.common.tensors import (
    AnyShapeSpec,
    Array,
    as_text,
    bad_input,
    listed,
    quoted,
)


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
    meets_own_code: bool = False  # which may tell 2 from 2.0
    is_parsed: bool = False  # text of which that code makes dates
    is_categorical: bool = False  # whether it had pandas' `category` dtype
    refuses_unknown: bool = False  # whether a new category is then an error
    may_be_number: bool = False  # text, to whose model 7 and "7" are the same
    dates: Dates = field(default_factory=Dates)

    @property
    def datatype(self) -> Datatype:
        return _DATATYPES[self.kind]

    @property
    def is_text(self) -> bool:
        return self.datatype is Datatype.BYTES

    @property
    def needs_text(self) -> bool:
        return self.is_text and self.certain and not self.may_be_number

    @property
    def is_untyped(self) -> bool:
        """Whether the caller's values decide its dtype."""
        return not self.certain or (self.meets_own_code and self.kind is Kind.NUMBER)

    def spec(self, optional: bool) -> TensorSpec:
        untyped = self.is_untyped and not (self.is_parsed or self.kind is Kind.DATE)
        return AnyShapeSpec(self.name, self.datatype, [-1], optional=optional, untyped=untyped)

    def convert(self, name: str, values: Array) -> Any:
        """The values of input `name` as the model saw this column when it was fitted."""
        if values.dtype.hasobject:
            return self._from_cells(name, values)
        is_float = Datatype.of(values.dtype).kind == "float"
        if self.needs_text or (self.is_text and (self.is_parsed or self.kind is Kind.DATE)):
            if is_float and np.isnan(values).all():
                return self._from_cells(name, np.full(len(values), None))
            fault = f"it takes {self.kind} as BYTES, got {Datatype.of(values.dtype)}"
            is_date = self.is_parsed or self.kind is Kind.DATE
            raise bad_input(name, f"{fault}; {SEND_ISO}" if is_date else fault)
        if self.certain and self.kind is Kind.NUMBER and (is_float or not self.meets_own_code):
            return self._match_categories(values, widen(values, np.float64))
        if self.certain and self.kind is Kind.BOOLEAN:
            gaps = values != values
            if np.isin(values[~gaps], (0, 1)).all():
                truths = values.astype(bool)
                return np.where(gaps, np.nan, truths.astype(object)) if gaps.any() else truths
        if values.dtype.kind in "iu":
            return values.astype(np.uint64 if values.dtype == np.uint64 else np.int64)
        return values if values.dtype == bool else values.astype(np.float64)

    def _from_cells(self, name: str, values: Array) -> Any:
        if self.certain and not self.is_text:
            if not self.meets_own_code and (numbers := _spelled_numbers(values)) is not None:
                return self.convert(name, numbers)
            for cell in values:
                if isinstance(cell, bytes | str | list | dict):
                    shown = cell.decode(errors="replace") if type(cell) is bytes else str(cell)
                    fault = f"it takes {self.kind}s, such as {self.datatype}, got BYTES"
                    raise bad_input(name, f"{fault}: {quoted(shown, 40)}")
        is_binary = bool(self.categories) and isinstance(self.categories[0], bytes)
        cells = values.copy() if is_binary else as_text(name, values)
        cells[np.equal(cells, np.array(None))] = np.nan
        if self.kind is Kind.DATE:
            return self.dates.read(name, cells)
        return to_iso(name, cells) if self.is_parsed else cells

    def _match_categories(self, sent: Array, widened: Array) -> Array:
        """0.1 sent as FP32 is not the 0.1 of training, but it is what the caller means."""
        if Datatype.of(sent.dtype).kind == "float" and sent.dtype != np.float64:
            for category in self.categories:
                if category % 1:
                    widened[sent == sent.dtype.type(category)] = category
        return widened

    def is_read_whole(self, values: Array) -> bool:
        """Whether its dtype, or the reading of a cell, may depend on which rows came together."""
        if not values.dtype.hasobject:
            return self.kind is Kind.BOOLEAN and bool((values != values).any())
        if (self.certain and not self.is_text) or set(map(type, values.flat)) - {bytes, type(None)}:
            return True
        may_be_dates = self.kind is Kind.DATE or self.meets_own_code or not self.certain
        return may_be_dates and any(map(has_format, filter(None, values.flat)))

    def suspicion(self, values: Array) -> str:
        """What a model may have disliked in these values, if anything."""
        if values.dtype.hasobject != self.is_text and not self.certain:
            return f"it seems to take {self.kind}, as {self.datatype}"
        if not values.dtype.hasobject and not np.isfinite(values).all():
            return "it holds NaN or infinity"
        if self.categories and self.kind is not Kind.DATE:
            known = set(self.categories)
            for value in self.convert(self.name, values).tolist():
                if value == value and (type(value) in (list, dict) or value not in known):
                    choices = listed(map(str, self.categories), 10)
                    return f"{quoted(str(value))} is not one of its categories ({choices})"
        return "a value is missing" if values.dtype.hasobject and None in values.tolist() else ""


def _spelled_numbers(cells: Array) -> Array | None:
    """Numbers that came as text, such as "30" from a web form. scikit-learn reads those too."""
    with suppress(ValueError):
        values = [from_json(each) if type(each) is bytes else each for each in cells]
        if set(map(type, values)) <= {int, float, type(None)} and bytes in map(type, cells):
            numbers = np.array([np.nan if each is None else each for each in values])
            return None if numbers.dtype.hasobject else numbers
    return None


def to_frame(data: Mapping[Any, Any]) -> Any:
    """The one place where converted columns become a DataFrame."""
    import pandas as pd

    def typed(values: Any) -> Any:
        # Text with no value in it is still text, as it would be beside another caller's rows.
        if values.dtype == object and len(values) and values[0] is np.nan and pd.isna(values).all():
            return pd.Series(values, dtype=_text_dtype())
        return values

    return pd.DataFrame({name: typed(values) for name, values in data.items()})


@cache
def _text_dtype() -> Any:
    import pandas as pd

    return pd.Series([""]).dtype


def widen(values: Array, floats: type[np.floating[Any]]) -> Array:
    """A copy as floats, unless they are integers that floats would round."""
    if values.dtype.kind in "iu" and max(int(values.max()), -int(values.min())) > 1 << 53:
        return values.copy()
    with np.errstate(over="ignore"):
        return values.astype(floats)
