"""Really trained models for MLServer's built-in runtimes, and requests for them.

Their answers are compared to the last bit with recorded ones, so they must not depend on the
processor. Iterative solvers, numpy's exp and long sums in BLAS do.
"""

import json
import warnings

import joblib
import lightgbm
import mlflow.pyfunc
import mlflow.sklearn
import numpy as np
import pandas as pd
import xgboost
from mlflow.models import ModelSignature, infer_signature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema, TensorSpec
from mlflow.types.schema import Array, DataType
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from harness import tensor

X, Y = load_iris(return_X_y=True)
NAMES = np.array(["setosa", "versicolor", "virginica"])[Y]
FRAME = pd.DataFrame(X, columns=list("abcd"))
MIXED = FRAME.assign(city=np.array(["Oslo", "Zürich"], object)[np.arange(150) % 2])
ROWS = [0, 61, 140]
SKLEARN, XGBOOST = "mlserver_sklearn.SKLearnModel", "mlserver_xgboost.XGBoostModel"
LIGHTGBM, MLFLOW = "mlserver_lightgbm.LightGBMModel", "mlserver_mlflow.MLflowRuntime"

SUBCLASS = """
from mlserver.types import Parameters
from mlserver_sklearn import SKLearnModel

class Counting(SKLearnModel):
    async def predict(self, payload):
        response = await super().predict(payload)
        response.parameters = Parameters(classes=len(self._model.classes_))
        return response
"""
PYFUNC = """
import mlflow, pandas as pd

class Own(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input, params=None):
        if isinstance(model_input, dict):
            return {"y": model_input["u"] * 2, "z": model_input["v"] + 1}
        x = model_input
        return pd.DataFrame({
            "total": x["count"] * params["rate"] + x["blob"].map(len) + x["day"].dt.day,
            "line": [" ".join([name, *tags]) for name, tags in zip(x["name"], x["tags"])],
        })

mlflow.models.set_model(Own())
"""


def write_settings(folder, implementation, **settings):
    folder.mkdir(parents=True, exist_ok=True)
    settings = {"name": folder.name, "implementation": implementation, **settings}
    (folder / "model-settings.json").write_text(json.dumps(settings))
    return folder


def run_in_threads(root):
    """A worker for each model would spend most of its time importing a library."""
    for folder in root.iterdir():
        if folder.name != "sk-own":
            (folder / "model.toml").write_text('isolation = "thread"')


def _classifier():
    return DecisionTreeClassifier(max_depth=2, random_state=0)


def _line():
    """In quarters its weights are 0, 0, 1/4 and 1/2, which give one sum in any order."""
    model = LinearRegression().fit(X, Y)
    model.coef_, model.intercept_ = np.round(model.coef_ * 4) / 4, model.intercept_.round(3)
    return model


def _scaler():
    model = StandardScaler().set_output(transform="pandas").fit(FRAME)
    model.mean_, model.scale_ = model.mean_.round(6), model.scale_.round(6)
    return model


def save_tabular(root):
    """Returns each model by name."""
    steps = make_column_transformer((OneHotEncoder(), ["city"]), remainder="passthrough")
    trees = {"n_estimators": 8, "n_jobs": 1}
    leaves = {"verbose": -1, "num_threads": 1, "deterministic": True, "force_col_wise": True}
    logistic = {"objective": "binary:logistic", "nthread": 1}
    models = {
        "sk": _classifier().fit(X, Y),
        "sk-line": _line(),
        "sk-frame": make_pipeline(steps, _classifier()).fit(MIXED, NAMES),
        "sk-scale": _scaler(),
        "xgb": xgboost.XGBClassifier(**trees).fit(X, Y),
        "xgb-frame": xgboost.XGBRegressor(**trees).fit(FRAME, Y),
        "xgb-bare": xgboost.train(logistic, xgboost.DMatrix(X, Y > 0), 4),
        "lgb": lightgbm.LGBMClassifier(n_estimators=8, **leaves).fit(X, Y).booster_,
        "lgb-frame": lightgbm.train(leaves, lightgbm.Dataset(FRAME, Y), 8),
    }
    joblib.dump(models["sk"], write_settings(root / "sk", SKLEARN) / "model.joblib")
    settings = {"parameters": {"uri": "./line.bin", "version": "v0.1.0"}}
    joblib.dump(
        models["sk-line"], write_settings(root / "sk-line", SKLEARN, **settings) / "line.bin"
    )
    joblib.dump(models["sk-frame"], write_settings(root / "sk-frame", SKLEARN) / "model.pkl")
    settings = {"parameters": {"content_type": "pd", "extra": {"predict_fn": "transform"}}}
    joblib.dump(
        models["sk-scale"], write_settings(root / "sk-scale", SKLEARN, **settings) / "model.pickle"
    )
    folder = write_settings(root / "sk-own", "counting.Counting", parameters={"uri": "../sk"})
    (folder / "counting.py").write_text(SUBCLASS)
    for name, file in {"xgb": "json", "xgb-frame": "ubj", "xgb-bare": "json"}.items():
        models[name].save_model(write_settings(root / name, XGBOOST) / f"model.{file}")
    for name in ("lgb", "lgb-frame"):
        models[name].save_model(write_settings(root / name, LIGHTGBM) / "model.bst")
    return models


def save_mlflow(root, name):
    """Only one model of a server can have MLflow's own routes."""
    folder, plain = root / name, {"pip_requirements": []}
    with warnings.catch_warnings(action="ignore"):
        if name in _OWN_SIGNATURES:
            (script := root / "own.py").write_text(PYFUNC)
            signature = _OWN_SIGNATURES[name]
            mlflow.pyfunc.save_model(folder, python_model=str(script), signature=signature, **plain)
            script.unlink()
        else:
            data = FRAME if name == "ml-frame" else X
            mlflow.sklearn.save_model(
                _classifier().fit(data, Y),
                folder,
                signature=name != "ml-unsigned" and infer_signature(data, Y),
                serialization_format="pickle",
                **plain,
            )
    write_settings(folder, MLFLOW)


_OWN_SIGNATURES = {
    "ml-tensors": ModelSignature(
        Schema([TensorSpec(np.dtype("f4"), (-1, 2), "u"), TensorSpec(np.dtype("i4"), (-1,), "v")]),
        Schema([TensorSpec(np.dtype("f4"), (-1, 2), "y"), TensorSpec(np.dtype("i4"), (-1,), "z")]),
    ),
    "ml-kinds": ModelSignature(
        Schema(
            [
                ColSpec("long", "count"),
                ColSpec("string", "name"),
                ColSpec("binary", "blob"),
                ColSpec("datetime", "day"),
                ColSpec(Array(DataType.string), "tags"),
            ]
        ),
        Schema([ColSpec("double", "total"), ColSpec("string", "line")]),
        ParamSchema([ParamSpec("rate", "double", 1.5)]),
    ),
}


def typed(name, datatype, data, content_type):
    return tensor(name, datatype, data) | {"parameters": {"content_type": content_type}}


def body(*inputs, outputs=(), **parameters):
    fields = {"outputs": [{"name": name} for name in outputs], "parameters": parameters}
    return {"inputs": list(inputs)} | {key: value for key, value in fields.items() if value}


def matrix(datatype="FP64", columns=4):
    return tensor("any", datatype, X[ROWS, :columns].ravel().tolist(), [len(ROWS), columns])


COLUMNS = [tensor(name, "FP64", FRAME[name][ROWS].tolist()) for name in FRAME]
CITY = typed("city", "BYTES", MIXED["city"][ROWS].tolist(), "str")
TENSORS = [tensor("u", "FP32", [1, 2, 3, 4.5], [2, 2]), tensor("v", "INT32", [7, 8])]
KINDS = [
    tensor("count", "INT64", [2, 4]),
    tensor("name", "BYTES", ["Zoë", "Al"]),
    tensor("blob", "BYTES", ["YWJj", "YQ=="]),
    tensor("day", "BYTES", ["2024-02-28T00:00:00", "2024-12-01T10:00:00"]),
    typed("tags", "BYTES", ['["x"]', '["y", "z"]'], "pd_json"),
]
