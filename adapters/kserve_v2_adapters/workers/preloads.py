"""The modules that a template imports, so that the workers forked from it share them.

Only what starts no thread and opens no connection on import belongs here. A worker imports all
else by itself, such as TensorFlow and whatever a model's own code uses.
"""

import numpy as np

from kserve_v2.plugins import ModelSource
from kserve_v2_adapters.workers.frameworks import framework_of

_OURS = "kserve_v2_adapters."
_MODULES = {
    "sklearn": (
        f"{__name__}:warm_sklearn",
        "sklearn.compose",
        "sklearn.ensemble",
        "sklearn.impute",
        "pandas",
        "treelite.sklearn",
    ),
    "xgboost": ("xgboost",),
    "lightgbm": ("lightgbm",),
    "torch": ("torch",),
    "catboost": ("catboost",),
    "mlflow": ("pandas", f"{_OURS}frameworks.mlflow.files:import_mlflow"),
}


def preloads(source: ModelSource) -> tuple[str, ...]:
    module = str(source.adapter).partition(":")[0]
    return (module, *_MODULES.get(framework_of(source), ())) if module.startswith(_OURS) else ()


def warm_sklearn() -> None:
    """The first calls fill caches, such as a list of plugins, that each worker would fill again."""
    from sklearn.linear_model import LogisticRegression

    estimator = LogisticRegression()
    # Not by fitting: that could start OpenMP's threads, which no fork survives.
    vars(estimator).update(coef_=np.ones((1, 2)), intercept_=np.zeros(1), classes_=np.arange(2))
    for _ in range(10):
        estimator.predict(np.ones((1, 2)))
        estimator.predict_proba(np.ones((1, 2)))
