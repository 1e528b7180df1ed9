"""Works out the table that an estimator takes: from what it recorded, then by trying it."""

import datetime
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from kserve_v2 import LoadError
from kserve_v2_adapters.common.columns import Column, Kind
from kserve_v2_adapters.common.dates import Dates
from kserve_v2_adapters.common.loading import require
from kserve_v2_adapters.common.samples import WORDS
from kserve_v2_adapters.common.table_samples import samplers
from kserve_v2_adapters.common.tables import SINGLE_INPUT, Form, Table, trial
from kserve_v2_adapters.common.tensors import Tensors, listed, quoted
from kserve_v2_adapters.frameworks.sklearn.boosters import read_categoricals
from kserve_v2_adapters.frameworks.sklearn.columns import describe, fitted_shape, steps_of

_MOST_GUESSES, _MOST_DATE_TRIALS = 300, 32
_DAYS = [datetime.date(2024, 5, 31), *(datetime.date(2024, n, 13 - n) for n in range(1, 13))]


def find_table(
    estimator: Any, method: Callable[[Any], Any], options: Mapping[str, Any]
) -> tuple[Table, Tensors | None]:
    """The table, and a row that `method` accepts, if any."""
    tables = list(_candidates(estimator, method, options))
    for table in tables:
        if (row := _accepted_row(table, method, tries=8)) is not None:
            break
    else:
        table = replace(tables[0], may_want_names=not tables[0].certain)
        row = _guess_kinds(table, method) if table.form is Form.FRAME else None
    if row is not None and table.form is Form.FRAME:
        row = _find_parsed_dates(table, method, row)
    return replace(table), row  # a copy, since a table remembers what its columns were


def _candidates(
    estimator: Any, method: Callable[[Any], Any], options: Mapping[str, Any]
) -> Iterator[Table]:
    declared, dates = options.get("columns", {}), Dates.of(options)
    names, width, certain = fitted_shape(estimator)
    if declared and not (names and certain):
        names, certain = list(declared), True
    if names:
        require("pandas", extra="sklearn", packages="pandas")
        columns = [Column(name) for name in names]
        doubt = read_categoricals(describe(estimator, columns), options.get("categories", {}))
        _declare(columns, declared)
        for column in columns:
            column.dates = dates
        table = Table(Form.FRAME, columns, certain, own_steps=_own_steps(estimator))
        # The categories in doubt may be ones that a step of the pipeline makes.
        if doubt and _accepted_row(table, method, tries=8) is None:
            raise LoadError(f"{doubt}; list them under [options.categories] in model.toml")
        yield table
        if not any(column.is_text for column in columns):
            yield replace(table, floats=np.float32)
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


def _own_steps(estimator: Any) -> Callable[[Any], Any] | None:
    steps = list(steps_of(estimator))
    own = list(itertools.takewhile(lambda step: not hasattr(step, "feature_names_in_"), steps))
    return partial(reduce, lambda rows, step: step.transform(rows), own) if own != steps else None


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
        column.meets_own_code &= column.kind is not Kind.NUMBER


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
    unknown = [each for each in table.columns if each.used and not each.certain]
    for column in [each for each in unknown if each.kind is not Kind.DATE][:_MOST_DATE_TRIALS]:
        date, word = (
            {**row, column.name: np.array([each], object)} for each in (b"2024-05-31", b"x")
        )
        if _accepts(table, method, date) and not _accepts(table, method, word):
            column.kind, column.categories, row = Kind.TEXT, (), date
            column.is_parsed = _reads_iso(table, method, row, column.name)
            if column.is_parsed and column.dates.zone:
                column.kind = Kind.DATE
                column.kind = Kind.DATE if _accepts(table, method, row) else Kind.TEXT
    return row


def _reads_iso(table: Table, method: Callable[[Any], Any], row: Tensors, name: str) -> bool:
    """Code that expects another spelling misreads ISO dates, so it gets the caller's own text."""

    def answer(spelling: str, days: Sequence[datetime.date]) -> bytes | None:
        rows = {key: np.repeat(values, len(days)) for key, values in row.items()}
        rows[name] = np.array([day.strftime(spelling).encode() for day in days], object)
        return trial(lambda: method(replace(table).features(rows)))

    # pandas goes by the first row, which shows the day in one order and not in the other.
    iso, local = answer("%Y-%m-%d", _DAYS), answer("%d/%m/%Y", _DAYS)
    return local in (None, iso) and None not in (iso, answer("%Y-%m-%d", _DAYS[::-1]))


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
