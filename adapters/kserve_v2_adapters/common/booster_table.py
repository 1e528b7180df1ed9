"""Turns tensors into the matrix of numbers that a booster takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kserve_v2 import LoadError
from kserve_v2_adapters.common.columns import Column, Kind
from kserve_v2_adapters.common.number_columns import stack_numbers
from kserve_v2_adapters.common.tables import Form, Table
from kserve_v2_adapters.common.tensors import Array, Tensors, bad_input, listed, quoted


@dataclass(frozen=True)
class Features:
    """What a model file records about its columns."""

    count: int
    names: Sequence[str] = ()
    # By column index. A category's code is its place in the list.
    categories: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    doubt: str = ""  # why some categories cannot be read, if so
    refuses_unknown: bool = False  # If not, a category that is new counts as missing.
    underscores_spaces: bool = False

    def stored_name(self, name: str) -> str:
        return name.replace(" ", "_") if self.underscores_spaces else name

    def with_categories(self, declared: Mapping[str, Any]) -> "Features":
        categories = dict(self.categories)
        for name, values in declared.items():
            where = f'option "categories": {quoted(name)}'
            if self.stored_name(name) not in self.names:
                raise LoadError(f"{where} is not a column; the model has {listed(self.names)}")
            if not isinstance(values, list) or not _kind_of(values):
                raise LoadError(f"{where} must be a list of texts, or of numbers")
            categories[self.names.index(self.stored_name(name))] = values
        return Features(**{**vars(self), "categories": categories, "doubt": ""})


class BoosterTable:
    """Named columns hold a category as it was trained; a matrix holds its code, as in numpy."""

    def __init__(self, features: Features) -> None:
        self._features = features
        self._matrix = Table(Form.MATRIX, [Column(str(index)) for index in range(features.count)])
        names = () if features.doubt else features.names
        self._columns = {
            name: column_of(name, features.categories.get(index, ()))
            for index, name in enumerate(names)
        }
        self._codes = {
            name: {category: code for code, category in enumerate(column.categories)}
            for name, column in self._columns.items()
            if column.categories
        }
        self._number_names = [] if self._codes else list(self._columns)
        self.table = Table(Form.FRAME, list(self._columns.values())) if names else self._matrix

    def matrix(self, inputs: Tensors) -> Array:
        stored = self._features.stored_name
        if not self._columns or self._is_matrix(inputs):
            matrix: Array = self._matrix.features(inputs)
            return matrix.astype(np.float64, copy=False)
        if (stacked := stack_numbers(inputs, self._number_names)) is not None:
            return stacked
        renamed: Tensors = {}
        for name, array in inputs.items():
            if not array.size:
                raise bad_input(name, f"shape {list(array.shape)} is empty; send at least one row")
            if renamed.setdefault(stored(name), array) is not array:
                raise bad_input(name, f"it repeats the column {quoted(stored(name))}; send it once")
        columns = [
            self._encode(name, values) if name in self._codes else values.astype(np.float64)
            for name, values in self.table.column_values(renamed).items()
        ]
        return np.stack(columns, axis=1, dtype=np.float64)

    def _is_matrix(self, inputs: Tensors) -> bool:
        if len(inputs) != 1:
            return False
        [(name, array)] = inputs.items()
        is_column = self._features.stored_name(name) in self._columns
        return not is_column or (array.ndim == 2 and array.shape[1] > 1)

    def _encode(self, name: str, values: Array) -> Array:
        known = self._codes[name]
        sent = [str(each) if type(each) in (list, dict) else each for each in values.tolist()]
        codes = np.array([known.get(value, np.nan) for value in sent], np.float64)
        if self._features.refuses_unknown:
            for index in np.flatnonzero(np.isnan(codes)):
                if (value := sent[index]) == value and value != "":
                    choices = listed(map(str, known), 10)
                    raise bad_input(
                        name, f"{quoted(str(value))} is not one of its categories ({choices})"
                    )
        return codes


def column_of(name: str, categories: Sequence[Any]) -> Column:
    kind = _kind_of(categories) if categories else Kind.NUMBER
    if kind is None:
        raise LoadError(
            f"the categories of column {quoted(name)} mix texts and numbers; "
            "train with categories of one kind"
        )
    return Column(name, kind, categories=categories)


def _kind_of(categories: Sequence[Any]) -> Kind | None:
    types = set(map(type, categories))
    kinds = {str: Kind.TEXT, bool: Kind.BOOLEAN, int: Kind.INTEGER, float: Kind.NUMBER}
    if types == {int, float}:
        return Kind.NUMBER
    return kinds.get(types.pop()) if len(types) == 1 else None
