"""Reads from a fitted estimator what it was fitted on: the columns, and what each one holds."""

import datetime
import itertools
from collections.abc import Iterator, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from kserve_v2 import LoadError
from kserve_v2_adapters.common.columns import Column, Kind
from kserve_v2_adapters.common.samples import WORDS
from kserve_v2_adapters.frameworks.sklearn.boosters import (
    LIBRARIES,
    BoosterEstimator,
    Boosters,
    booster_of,
    library_of,
)
from kserve_v2_adapters.frameworks.sklearn.catboost import CatBoostEstimator

# Attributes of a wrapper that hold the fitted estimators which get its input, or one of them.
_INNER = (
    "_preprocessor",
    "transformer_list",
    "calibrated_classifiers_",
    "regressor_",
    "estimators_",
    "estimator_",
)
# Attributes whose rows are like the training data.
_EXAMPLES = ("support_vectors_", "_fit_X", "X_train_", "X_fit_", "cluster_centers_", "theta_")
_CENTRES = ("means_", "mean_", "center_", "data_min_", "data_max_")
_MOST_EXAMPLES, _MOST_WORDS, _MOST_INNER = 64, 2000, 16


def fitted_shape(estimator: Any) -> tuple[list[str] | None, int | None, bool]:
    """The names and number of its columns, and whether those are its own and not a later step's."""
    for position, step in enumerate(steps_of(estimator)):
        names = getattr(step, "feature_names_in_", None)
        if names is not None:
            return [str(name) for name in names], len(names), position == 0
        if _is_vectorizer(step):
            break
        if width := getattr(step, "n_features_in_", None):
            return None, int(width), position == 0
        for inner in _inner(step):
            names, width, own = fitted_shape(inner)
            if width:
                return names, width, own and position == 0
    return None, None, False


def describe(estimator: Any, columns: Sequence[Column]) -> Boosters:
    """Fill in the columns from the steps that read them."""
    for column in columns:
        column.certain = column.used = False
    boosters: Boosters = []
    _follow(estimator, list(columns), True, boosters)
    if isinstance(estimator, CatBoostEstimator):
        estimator.describe(columns)
    return boosters


def _follow(
    estimator: Any, columns: list[Column], direct: bool, boosters: Boosters
) -> list[Column] | None:
    """Returns the columns that come out, if they keep their values and places.

    `direct` ends once a step may have changed the values: what comes after is only a hint.
    """
    by_name = {column.name: column for column in columns}
    in_place = True  # whether `columns` is still what the next step gets
    for step in steps_of(estimator):
        names = getattr(step, "feature_names_in_", None)
        if names is not None and not (direct and len(names) == len(columns)):
            columns = [by_name.get(name) or Column(name) for name in names]
        elif not in_place or getattr(step, "n_features_in_", len(columns)) != len(columns):
            return None
        if _is(step, "ColumnTransformer"):
            columns = _follow_branches(step, columns, direct, boosters)
            continue
        _read_step(step, columns, direct, boosters)
        if _is(step, "FunctionTransformer"):
            direct = direct and step.func is None
        elif not _is_stock(step):
            direct = False
        elif not _is(step, "SimpleImputer"):
            in_place = direct = False
    if not list(steps_of(estimator)):
        _mark_used(columns)  # "passthrough"
    return columns if direct else None


def _follow_branches(
    step: Any, columns: list[Column], direct: bool, boosters: Boosters
) -> list[Column]:
    """What comes out of a ColumnTransformer; nameless columns stand for the derived ones."""
    results: list[Column] = []
    for name, transformer, _ in getattr(step, "transformers_", ()):
        indices = step._transformer_to_input_indices[name]
        if indices and not (isinstance(transformer, str) and transformer == "drop"):
            kept = _follow(transformer, [columns[index] for index in indices], direct, boosters)
            width = step.output_indices_[name].stop - step.output_indices_[name].start
            results += kept if kept and len(kept) == width else [Column("")] * width
    return results


def _read_step(step: Any, columns: list[Column], direct: bool, boosters: Boosters) -> None:
    if direct and (booster := booster_of(step)) is not None:
        boosters.append((booster, columns))
    if inner := list(_inner(step)):
        for each in inner:
            _follow(each, columns, direct, boosters)
        if any(column.used for column in columns) and not getattr(step, "passthrough", False):
            return
    _mark_used(columns)
    if not _is_stock(step) or _is(step, "FunctionTransformer"):
        for column in columns:
            column.meets_own_code = True
    if _is(step, "DictVectorizer") and direct:
        raise LoadError(
            "the estimator takes dicts, which the protocol cannot carry; "
            "fit it on a DataFrame, or call it from a model.py"
        )
    if _is_vectorizer(step):
        _read_vectorizer(step, columns, direct)
    elif hasattr(step, "categories_"):
        for column, categories in zip(columns, step.categories_, strict=False):
            _read_categories(column, categories, direct)
    elif _is(step, "SimpleImputer"):
        for column, filler in zip(columns, getattr(step, "statistics_", ()), strict=False):
            if step.strategy in ("mean", "median"):
                _settle(column, Kind.NUMBER, direct)
            elif isinstance(filler, str):
                _settle(column, Kind.TEXT, direct and step.strategy == "most_frequent")
    elif _is_stock(step) and not _takes_anything(step):
        for column, examples in zip(columns, _examples(step, len(columns)), strict=True):
            if column.name and not column.categories and not column.words:
                _settle(column, Kind.NUMBER, direct)
                column.examples = column.examples or examples


def _mark_used(columns: list[Column]) -> None:
    for column in columns:
        column.used = True


def _settle(column: Column, kind: Kind, certain: bool) -> None:
    if not column.certain:
        column.kind, column.certain = kind, certain


def _read_vectorizer(step: Any, columns: list[Column], direct: bool) -> None:
    if step.input != "content":
        raise LoadError(
            f"its {type(step).__name__} has input={step.input!r}, so callers could make it read "
            'the server\'s files; set input="content" and save it again'
        )
    words = list(itertools.islice(getattr(step, "vocabulary_", WORDS), _MOST_WORDS))
    if len(columns) == 1:
        _settle(columns[0], Kind.TEXT, direct)
        columns[0].words = [str(word) for word in words]


def _read_categories(column: Column, categories: Any, direct: bool) -> None:
    if categories.dtype.kind == "M":
        categories = categories.astype("datetime64[us]")
    values = [each for each in categories.tolist() if not _is_missing(each)]
    for kind, types in (
        (Kind.BOOLEAN, (bool, np.bool_)),
        (Kind.INTEGER, (Integral,)),
        (Kind.NUMBER, (Real,)),
        (Kind.TEXT, (str, bytes)),
        (Kind.DATE, (datetime.datetime,)),
    ):
        if values and all(isinstance(each, types) for each in values):
            _settle(column, kind, direct)
            if column.is_text == (kind in (Kind.TEXT, Kind.DATE)):
                column.categories = column.categories or values
            return


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _examples(step: Any, width: int) -> list[list[float]]:
    for name in (*_EXAMPLES, *_CENTRES):
        rows = getattr(step, name, None)
        if isinstance(rows, np.ndarray) and rows.dtype.kind in "fi" and rows.shape[-1:] == (width,):
            rows = rows.reshape(-1, width)
            chosen: list[list[float]] = rows[:: len(rows) // _MOST_EXAMPLES + 1].T.tolist()
            return chosen
    return [[] for _ in range(width)]


def steps_of(estimator: Any) -> Iterator[Any]:
    """The steps of nested pipelines, in order; any other estimator is its own only step."""
    if _is(estimator, "FrozenEstimator") or _is(estimator, "_CalibratedClassifier"):
        yield from steps_of(estimator.estimator)
    elif hasattr(estimator, "best_estimator_"):
        yield from steps_of(estimator.best_estimator_)
    elif _is(estimator, "Pipeline"):
        for _, step in estimator.steps:
            yield from steps_of(step)
    elif estimator is not None and not isinstance(estimator, str):
        yield estimator


def _inner(step: Any) -> Iterator[Any]:
    for name in _INNER:
        held = getattr(step, name, None)
        if held is not None and not isinstance(held, np.ndarray):
            members = held[:_MOST_INNER] if isinstance(held, list) else [held]
            members = [each[1] if isinstance(each, tuple) else each for each in members]
            # Bagging and feature selection give their members only some of the columns.
            if not hasattr(step, "estimators_features_") and not hasattr(step, "get_support"):
                yield from members
            return


def _is(estimator: Any, class_name: str) -> bool:
    """By name, so that this module imports without scikit-learn."""
    return any(each.__name__ == class_name for each in type(estimator).__mro__)


def _is_stock(step: Any) -> bool:
    return library_of(step) in ("sklearn", *LIBRARIES) or isinstance(step, BoosterEstimator)


def _is_vectorizer(step: Any) -> bool:
    return _is(step, "_VectorizerMixin")


def _takes_anything(step: Any) -> bool:
    return any(
        _is(step, name) for name in ("FunctionTransformer", "DummyClassifier", "DummyRegressor")
    )
