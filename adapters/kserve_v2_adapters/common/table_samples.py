"""Sample inputs for a tabular model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kserve_v2_adapters.common import samples
from kserve_v2_adapters.common.batch_probe import Sampler
from kserve_v2_adapters.common.columns import Column, Kind
from kserve_v2_adapters.common.tables import SINGLE_INPUT, Form, Table
from kserve_v2_adapters.common.tensors import Array, Tensors


@dataclass(frozen=True)
class _Rows:
    table: Table
    numbers: Callable[[np.random.Generator, int, tuple[int, ...]], Array]

    def __call__(self, rng: np.random.Generator, turn: int) -> Tensors:
        table, columns = self.table, self.table.columns
        numbers = self.numbers(rng, turn, (len(columns),))
        if turn % 3 == 0:
            # The same place in each column's examples, which may be rows of the training data.
            place = rng.uniform()
            for index, column in enumerate(columns):
                if column.examples:
                    example = column.examples[int(place * len(column.examples))]
                    numbers[index] = example * rng.normal(1, 0.001)
        if turn == 0:  # This row may be shown to people as an example.
            numbers = np.array([float(f"{number:.3g}") for number in numbers])
        if turn % 5 == 4:
            numbers[rng.uniform(size=len(columns)) < (0.3 if turn % 2 else 2)] = np.nan
        values = [_value(*each, rng) for each in zip(columns, numbers.tolist(), strict=True)]
        if table.form is Form.FRAME:
            return {
                column.name: np.array([value], column.datatype.dtype)
                for column, value in zip(columns, values, strict=True)
            }
        spec = table.specs()[0]
        if spec.datatype.kind == "bytes":
            values = [each if type(each) is bytes else str(each + 0).encode() for each in values]
        row = np.array(values, spec.datatype.dtype)
        return {SINGLE_INPUT: row[None] if table.form is Form.MATRIX else row}


def samplers(table: Table) -> list[Sampler]:
    return [_Rows(table, samples.numbers), _Rows(table, samples.far_numbers)]


def _value(column: Column, number: float, rng: np.random.Generator) -> Any:
    if column.categories:
        category = column.categories[int(rng.integers(len(column.categories)))]
        return (
            str(category).encode() if column.is_text and type(category) is not bytes else category
        )
    if column.words:
        return samples.sentence(rng, column.words).encode()
    if column.is_text:
        # A date is good text too, and the one kind of text that model code commonly parses.
        return str(np.datetime64("2015-01-01") + rng.integers(3650)).encode()
    if column.kind is Kind.BOOLEAN:
        return bool(rng.integers(2))
    if column.kind is Kind.INTEGER:
        return int(np.clip(np.nan_to_num(number), -1e15, 1e15))
    return number
