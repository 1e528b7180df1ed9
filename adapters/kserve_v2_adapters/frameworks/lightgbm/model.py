"""Serves a model that LightGBM saved as text."""

from pathlib import Path
from typing import Any

import numpy as np

from kserve_v2 import LoadError
from kserve_v2_adapters.common.booster import BoosterModel
from kserve_v2_adapters.common.booster_table import Features
from kserve_v2_adapters.common.loading import require
from kserve_v2_adapters.common.tensors import Array, summary

_CLASSIFYING = ("binary", "multiclass", "multiclassova")
_SAVE_IT = 'save it with Booster.save_model("model.txt")'


class LightGBMModel(BoosterModel):
    """Once loaded it has `booster` and `objective`."""

    platform = "lightgbm"

    def _open(self, threads: int) -> Features:
        self._threads = threads
        self.booster = read_booster(self.file)
        content = self.file.read_bytes()
        header = content.partition(b"\nTree=")[0].decode(errors="replace").splitlines()
        fields = dict(line.split("=", 1) for line in header if "=" in line)
        self.objective = fields.get("objective", "custom").split()[0]
        self.is_classifier = self.objective in _CLASSIFYING
        return features_of(self.booster)

    def _scores(self, matrix: Array, all_trees: bool) -> Array:
        # The file ends at the best iteration, unless it was saved with another.
        return np.asarray(self.booster.predict(matrix, num_threads=self._threads))

    def _contributions(self, matrix: Array, all_trees: bool) -> Array:
        values = self.booster.predict(matrix, pred_contrib=True, num_threads=self._threads)
        return np.asarray(values)


def read_booster(file: Path) -> Any:
    library = require("lightgbm", extra="lightgbm", packages="lightgbm")
    content = file.read_bytes()
    # The library ends the process if a tree is cut short.
    if not content.startswith(b"tree") or b"\nend of trees" not in content:
        raise LoadError(f"{file.name} is not a whole LightGBM model; {_SAVE_IT}")
    try:
        return library.Booster(model_file=str(file))
    except (library.basic.LightGBMError, ValueError) as error:
        raise LoadError(
            f"LightGBM {library.__version__} cannot load {file.name} ({summary(error)}); {_SAVE_IT}"
        ) from None


def features_of(booster: Any) -> Features:
    names = booster.feature_name()
    count = len(names)
    if names == [f"Column_{index}" for index in range(count)]:
        return Features(count)
    # The file lists the categories of each pandas column, but not which columns those were.
    stored = booster.pandas_categorical or []
    indices = booster.params.get("categorical_feature") or []
    if not stored:
        return Features(count, names, underscores_spaces=True)
    if len(stored) == len(indices) and all(isinstance(index, int) for index in indices):
        categories = dict(zip(sorted(indices), stored, strict=True))
        seen = booster.dump_model(num_iteration=1)["feature_infos"]
        codes = {index: seen.get(names[index], {}).get("max_value", -1) for index in indices}
        if all(codes[index] < len(categories[index]) for index in indices):
            return Features(count, names, categories, underscores_spaces=True)
    doubt = "the file does not say which columns its pandas categories belong to"
    return Features(count, names, doubt=doubt, underscores_spaces=True)
