"""The objects of XGBoost, LightGBM and CatBoost, when they come in a pickle."""

from collections.abc import Mapping
from typing import Any

from kserve_v2 import LoadError
from kserve_v2_adapters.common.booster_table import Features
from kserve_v2_adapters.frameworks.lightgbm import model as lightgbm
from kserve_v2_adapters.frameworks.sklearn.catboost import CatBoostEstimator
from kserve_v2_adapters.frameworks.xgboost import model as xgboost

LIBRARIES = ("xgboost", "lightgbm")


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


def booster_features(step: Any, declared: Mapping[str, Any]) -> Features | None:
    """What the step records of its columns, if it is a fitted booster."""
    if isinstance(step, BoosterEstimator):
        features = _features(step.booster)
    elif library_of(step) in LIBRARIES and getattr(step, "_Booster", None) is not None:
        features = _features(step._Booster)
    else:
        return None
    features = features.with_categories(declared) if declared else features
    if features.doubt:
        raise LoadError(f"{features.doubt}; list them under [options.categories] in model.toml")
    return features


def _features(booster: Any) -> Features:
    if library_of(booster) == "xgboost":
        return xgboost.features_of(booster)
    # Only a booster that was read from text has the parameters under their usual names.
    return lightgbm.features_of(type(booster)(model_str=booster.model_to_string()))
