"""Works out the table that an estimator takes: from what it recorded, then by trying it."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kserve_v2 import LoadError
from kserve_v2_adapters.common.loading import require
from kserve_v2_adapters.common.samples import WORDS
from kserve_v2_adapters.common.table_samples import samplers
from kserve_v2_adapters.common.tables import SINGLE_INPUT, Column, Form, Kind, Table
from kserve_v2_adapters.common.tensors import Tensors, listed, quoted
from kserve_v2_adapters.frameworks.sklearn.columns import describe, fitted_shape

_MOST_GUESSES, _MOST_DATE_TRIALS = 300, 32


def find_table(
    estimator: Any, method: Callable[[Any], Any], declared: Mapping[str, Any]
) -> tuple[Table, Tensors | None]:
    """The table, and a row that `method` accepts, if any. `declared` holds columns' kinds."""
    tables = list(_candidates(estimator, declared))
    for table in tables:
        if (row := _accepted_row(table, method, tries=8)) is not None:
            break
    else:
        table = tables[0]
        row = _guess_kinds(table, method) if table.form is Form.FRAME else None
    if row is not None and table.form is Form.FRAME:
        row = _find_parsed_dates(table, method, row)
    return replace(table), row  # a copy, since a table remembers what its columns were


def _candidates(estimator: Any, declared: Mapping[str, Any]) -> Iterator[Table]:
    names, width, certain = fitted_shape(estimator)
    if declared and not (names and certain):
        names, certain = list(declared), True
    if names:
        require("pandas", extra="sklearn", packages="pandas")
        columns = _described(estimator, names)
        _declare(columns, declared)
        yield Table(Form.FRAME, columns, certain)
        if not any(column.is_text for column in columns):
            yield Table(Form.FRAME, columns, certain, np.float32)
    elif width:
        columns = _described(estimator, [str(index) for index in range(width)])
        yield Table(Form.MATRIX, columns, certain)
        yield Table(Form.MATRIX, columns, certain, np.float32)  # KMeans insists on its own type.
    else:
        [column] = _described(estimator, [SINGLE_INPUT])
        if not column.words:
            yield Table(Form.MATRIX, [column], certain=False)
        text = Column(SINGLE_INPUT, Kind.TEXT, words=column.words or WORDS)
        yield Table(Form.LIST, [text])
        yield Table(Form.SERIES, [text])


def _described(estimator: Any, names: list[str]) -> list[Column]:
    columns = [Column(name) for name in names]
    describe(estimator, columns)
    return columns


def _declare(columns: list[Column], declared: Mapping[str, Any]) -> None:
    by_name = {column.name: column for column in columns}
    for name, kind in declared.items():
        where = f'option "columns": {quoted(name)}'
        if name not in by_name:
            raise LoadError(f"{where} is not a column; the model has {listed(by_name)}")
        if kind not in list(Kind):
            raise LoadError(f"{where} must be one of {listed(Kind)}, got {kind!r}")
        column = by_name[name]
        if column.kind != kind:
            column.categories = column.words = ()
        column.kind, column.certain, column.used = Kind(kind), True, True


def _accepted_row(table: Table, method: Callable[[Any], Any], tries: int) -> Tensors | None:
    rng = np.random.default_rng(0)
    for turn in range(tries):
        row = samplers(table)[0](rng, turn)
        if _accepts(table, method, row):
            return row
    return None


def _accepts(table: Table, method: Callable[[Any], Any], row: Tensors) -> bool:
    try:
        method(replace(table).features(row))
    except Exception:
        return False
    return True


def _find_parsed_dates(table: Table, method: Callable[[Any], Any], row: Tensors) -> Tensors:
    """Code that parses dates takes numbers too, but it alone takes a date and no other text."""
    unknown = [
        each for each in table.columns if each.used and not each.certain and not each.is_text
    ]
    for column in unknown[:_MOST_DATE_TRIALS]:
        date, word = (
            {**row, column.name: np.array([each], object)} for each in (b"2024-05-31", b"x")
        )
        if _accepts(table, method, date) and not _accepts(table, method, word):
            column.kind, column.categories, row = Kind.TEXT, (), date
    return row


def _guess_kinds(table: Table, method: Callable[[Any], Any]) -> Tensors | None:
    """Only the user's own code knows what it reads, so try other kinds until it runs."""
    unknown = [column for column in table.columns if column.used and not column.certain]
    for changes in itertools.islice(_changes(unknown), _MOST_GUESSES):
        before = [(column, column.kind, column.categories) for column, _ in changes]
        for column, kind in changes:
            column.kind, column.categories = kind, ()
        if (row := _accepted_row(table, method, tries=1)) is not None:
            return row
        for column, kind, categories in before:
            column.kind, column.categories = kind, categories
    return None


def _changes(columns: list[Column]) -> Iterator[list[tuple[Column, Kind]]]:
    """The smallest changes first."""
    kinds = (Kind.TEXT, Kind.DATE, Kind.INTEGER, Kind.BOOLEAN)
    for count in range(1, len(columns) + 1):
        for chosen in itertools.combinations(columns, count):
            for picks in itertools.product(kinds if count < 3 else kinds[:2], repeat=count):
                yield list(zip(chosen, picks, strict=True))
        if count == 1:
            yield from ([(column, kind) for column in columns] for kind in kinds)
