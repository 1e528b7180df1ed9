"""KServe's v1 protocol."""

import base64

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from harness import serve, write_model

ECHO = """
class Echo(Model):
    inputs = outputs = [%s]
    max_batch_size = %d

    def predict(self, inputs, context):
        return inputs
"""
MODELS = {
    "matrix": ECHO % ('TensorSpec("x", "FP32", [-1, 2])', 2),
    "column": ECHO % ('TensorSpec("x", "INT8", [-1, 1])', 8),
    "vector": ECHO % ('TensorSpec("x", "INT32", [3])', 0),
    "pair": ECHO % ('TensorSpec("n", "INT64", [-1]), TensorSpec("t", "BYTES", [-1])', 8),
    "wide": ECHO % ('TensorSpec("n", "INT64", [-1]), TensorSpec("v", "FP64", [-1, 2])', 8),
    "files": ECHO % ('TensorSpec("image", "BYTES", [-1])', 8),
    "loose": """
        class Loose(Model):
            def predict(self, inputs, context):
                seen = [f"{k} {v.dtype} {v.shape}" for k, v in inputs.items()]
                return {"seen": seen + [f"{k}={v}" for k, v in context.parameters.items()]}
    """,
}
JPEG = {"b64": base64.b64encode(b"\xff\xd8\x00").decode()}
TABLE = pd.DataFrame({"age": [20, 30, 40], "city": ["a", "b", "a"]})


@pytest.fixture(scope="module")
def v1(tmp_path_factory):
    root = tmp_path_factory.mktemp("v1")
    for name, source in MODELS.items():
        write_model(root / name, source, 'isolation = "thread"')
    columns = make_column_transformer((OneHotEncoder(), ["city"]), remainder="passthrough")
    (root / "table").mkdir()
    pipeline = make_pipeline(columns, LinearRegression()).fit(TABLE, [1, 5, 3])
    joblib.dump(pipeline, root / "table/model.joblib")
    with serve(root) as server:
        yield server


def predict(server, model, body):
    return server.request("POST", f"/v1/models/{model}:predict", body)


@pytest.mark.parametrize(
    ("model", "body", "predictions"),
    [
        ("matrix", {"instances": [[1, 2], [3, 4], [5, 0.1]]}, [[1, 2], [3, 4], [5, 0.1]]),
        ("matrix", {"instances": [{"x": [1, None]}]}, [[1, None]]),
        ("matrix", {"inputs": [[1, 2]], "instances": [[9, 9]]}, [[1, 2]]),
        ("matrix", {"inputs": {"x": [[1, 2]]}, "signature_name": "serving_default"}, [[1, 2]]),
        ("column", {"instances": [1, 2]}, [[1], [2]]),
        ("vector", {"instances": [[1, 2, 3]]}, [[1, 2, 3]]),
        ("vector", {"inputs": [1, 2, 3]}, [1, 2, 3]),
        ("pair", {"instances": [{"t": "é", "n": 2**53 + 1}]}, [{"n": 2**53 + 1, "t": "é"}]),
        (
            "pair",
            {"instances": [{"n": [1, 2], "t": ["a", "b"]}]},
            [{"n": 1, "t": "a"}, {"n": 2, "t": "b"}],
        ),
        ("wide", {"instances": [{"n": 1, "v": [2, 3]}]}, [{"n": 1, "v": [2, 3]}]),
        ("files", {"instances": [JPEG, "text"]}, [JPEG, "text"]),
        ("files", {"instances": [{"image": JPEG}]}, [JPEG]),
        (
            "loose",
            {"instances": [[1, 2.5]], "parameters": {"k": 3}},
            ["input-0 float64 (1, 2)", "k=3"],
        ),
        (
            "loose",
            {"instances": [{"a": 1, "b": "x", "c": True}] * 2},
            ["a int64 (2,)", "b object (2,)", "c bool (2,)"],
        ),
    ],
)
def test_plain_json_is_answered_with_predictions(v1, model, body, predictions):
    assert predict(v1, model, body).json == {"predictions": predictions}


@pytest.mark.parametrize(
    "instances",
    [TABLE.to_dict("records"), [TABLE.to_dict("list")], TABLE.to_numpy().tolist()],
    ids=["records", "columns", "rows"],
)
def test_a_table_takes_each_form(v1, instances):
    reply = predict(v1, "table", {"instances": instances})
    np.testing.assert_allclose(reply.json["predictions"], [1, 5, 3])


@pytest.mark.parametrize(
    ("model", "body", "text"),
    [
        ("matrix", {}, "instances"),
        ("matrix", {"instances": []}, "no rows"),
        ("matrix", {"instances": [[1, 2], [3]]}, "ragged"),
        ("matrix", {"instances": [[1, 2, 3]]}, "[-1, 2]"),
        ("column", {"instances": [300]}, "INT8"),
        ("pair", {"instances": [[1, "a"]]}, "object"),
        ("pair", {"instances": [{"n": 1, "t": "a"}, {"n": 2}]}, "row 1"),
        ("files", {"instances": [{"b64": "*"}]}, "base64"),
    ],
)
def test_a_bad_body_is_named(v1, model, body, text):
    reply = predict(v1, model, body)
    assert (reply.status, text in reply.error) == (400, True), reply.error


def test_the_other_routes(v1):
    assert v1.get("/").json == {"status": "alive"}
    assert v1.get("/v1/models").json["models"] == sorted([*MODELS, "table"])
    assert v1.get("/v1/models/matrix").json == {"name": "matrix", "ready": True}
    assert v1.get("/v1/models/nobody").status == predict(v1, "nobody", {}).status == 404
