"""Serves a model that CatBoost saved in its own format."""

from pathlib import Path
from typing import Any

from kserve_v2 import LoadError
from kserve_v2_adapters.common.batch_probe import MOST_ROWS
from kserve_v2_adapters.common.loading import check_options, require, thread_count
from kserve_v2_adapters.common.tensors import summary
from kserve_v2_adapters.frameworks.sklearn.catboost import CatBoostEstimator
from kserve_v2_adapters.frameworks.sklearn.model import SklearnModel


class CatBoostModel(SklearnModel):
    platform = "catboost"
    max_batch_size = MOST_ROWS  # It scores each row on its own, so nothing needs probing.

    def _read(self) -> Any:
        check_options(self.options, {"threads": int})
        # The file does not record its class, and the class decides what `predict` gives.
        model = read_model(self.file, "CatBoostClassifier")
        if not len(model.classes_):
            model = read_model(self.file, "CatBoostRegressor")
        return CatBoostEstimator(model, thread_count(self.options))


def read_model(file: Path, class_name: str) -> Any:
    library = require("catboost", extra="catboost", packages="catboost")
    try:
        return getattr(library, class_name)().load_model(str(file))
    except library.CatBoostError as error:
        raise LoadError(
            f"CatBoost {library.__version__} cannot load {file.name} ({summary(error)}); "
            'save it with save_model("model.cbm")'
        ) from None
