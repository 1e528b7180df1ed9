"""Trained models, and the rows to send them."""

import joblib
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

from harness import tensor

X, Y = load_iris(return_X_y=True)
ROWS = X[[0, 60, 140]]
INPUT = tensor("any-name", "FP64", ROWS.tolist())
CLASSIFIER = LogisticRegression(max_iter=500).fit(X, Y)
LABELS = CLASSIFIER.predict(ROWS).tolist()


def save(folder, estimator=CLASSIFIER, name="model.joblib"):
    folder.mkdir(parents=True, exist_ok=True)
    joblib.dump(estimator, folder / name)
    return folder


def save_onnx(folder):
    """`y = x + x`, on FP32 rows of any width."""
    from onnx import TensorProto, helper, save_model

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", "m"]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Add", ["x", "x"], ["y"])], "double", [x], [y])
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    folder.mkdir(parents=True, exist_ok=True)
    save_model(model, folder / "model.onnx")
    return folder


def only_output(reply):
    assert reply.status == 200, reply.body
    (output,) = reply.json["outputs"]
    return output["name"], output["datatype"], output["shape"], output["data"]
