"""The objects of XGBoost, LightGBM and CatBoost, when they come in a pickle."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from kserve_v2 import LoadError
from kserve_v2_adapters.common.booster_table import Features, column_of
from kserve_v2_adapters.common.columns import Column
from kserve_v2_adapters.frameworks.lightgbm import model as lightgbm
from kserve_v2_adapters.frameworks.sklearn.catboost import CatBoostEstimator
from kserve_v2_adapters.frameworks.xgboost import model as xgboost

LIBRARIES = ("xgboost", "lightgbm")
# Each booster that gets some of the caller's columns as they are, and all the columns that it gets.
Boosters: TypeAlias = list[tuple[Any, list[Column]]]


class BoosterEstimator:
    """A bare `Booster`, with as much of an estimator as the adapter needs."""

    def __init__(self, booster: Any) -> None:
        self.booster = booster
        features = _features(booster)
        self.n_features_in_ = features.count
        if features.names:
            self.feature_names_in_ = features.names

    def predict(self, rows: Any) -> Any:
        if library_of(self.booster) == "xgboost":
            from xgboost import DMatrix

            rows = DMatrix(rows, enable_categorical=True)
        return self.booster.predict(rows)


def library_of(step: Any) -> str:
    return type(step).__module__.partition(".")[0]


def as_estimator(saved: Any) -> Any:
    if library_of(saved) == "catboost":
        return CatBoostEstimator(saved)
    is_booster = library_of(saved) in LIBRARIES and type(saved).__name__ == "Booster"
    return BoosterEstimator(saved) if is_booster else saved


def booster_of(step: Any) -> Any:
    """None unless the step is a fitted booster."""
    if isinstance(step, BoosterEstimator):
        return step.booster
    return getattr(step, "_Booster", None) if library_of(step) in LIBRARIES else None


def read_categoricals(boosters: Boosters, declared: Mapping[str, Any]) -> str:
    """Marks the columns that a booster wants as categories. Returns why it cannot, if so."""
    if declared and not boosters:
        raise LoadError('option "categories" is for an XGBoost or LightGBM model; remove it')
    doubt = ""
    for booster, columns in boosters:
        features = _features(booster)
        features = features.with_categories(declared) if declared else features
        doubt = doubt or features.doubt
        for index, column in enumerate(columns):
            if column.name and (categories := features.categories.get(index)):
                column.refuses_unknown |= features.refuses_unknown
                column.kind = column_of(column.name, categories).kind
                column.categories, column.certain, column.is_categorical = categories, True, True
    return doubt


def _features(booster: Any) -> Features:
    if library_of(booster) == "xgboost":
        return xgboost.features_of(booster)
    # Only a booster that was read from text has the parameters under their usual names.
    return lightgbm.features_of(type(booster)(model_str=booster.model_to_string()))
