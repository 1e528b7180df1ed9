import joblib
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from onnx import TensorProto, helper, save
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from kserve_v2 import InvalidRequest, LoadError, open_model


def test_an_onnx_file_answers_as_its_runtime_does(tmp_path):
    a, b, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["n", 2]) for n in "aby")
    graph = helper.make_graph([helper.make_node("Sub", ["a", "b"], ["y"])], "g", [a, b], [y])
    opsets, file = [helper.make_opsetid("", 17)], tmp_path / "model.onnx"
    save(helper.make_model(graph, ir_version=8, opset_imports=opsets), file)
    (tmp_path / "model.toml").write_text('adapter = "python"\n[options]\nown = 1')
    model, feed = open_model(file, threads=1), {"a": [[0.1, 5]], "b": [[1, 2]]}
    (expected,) = onnxruntime.InferenceSession(file).run(None, feed)
    for reply in (model(*feed.values()), model(feed["a"], b=feed["b"])):
        assert (reply["y"].dtype, reply["y"].tolist()) == (expected.dtype, expected.tolist())
    with pytest.raises(InvalidRequest, match='input "b": it is missing'):
        model(feed["a"])
    with pytest.raises(TypeError, match="each once"):
        model(feed["a"], a=feed["b"])
    with pytest.raises(LoadError, match='did you mean "threads"'):
        open_model(file, thread=1)


def test_a_table_with_gaps_answers_as_its_pipeline_does(tmp_path):
    frame = pd.DataFrame({"age": [20, None, 40, 70], "city": ["Oslo", "Rome", None, "Rome"]})
    columns = make_column_transformer((SimpleImputer(), ["age"]), (OneHotEncoder(), ["city"]))
    pipeline = make_pipeline(columns, LogisticRegression()).fit(frame, ["a", "b", "a", "b"])
    joblib.dump(pipeline, tmp_path / "model.joblib")
    model = open_model(tmp_path)
    assert model(**frame)["predict"].astype(str).tolist() == pipeline.predict(frame).tolist()
    reply = model(**frame, outputs=["predict_proba"])
    np.testing.assert_array_equal(reply["predict_proba"], pipeline.predict_proba(frame))


def test_a_relative_path_starts_beside_the_callers_file():
    greeter = open_model("../examples/greeter")
    assert greeter(["Zoë"])["greeting"].tolist() == ["Hello, Zoë!".encode()]
    with pytest.raises(LoadError, match=r"tests/absent\.onnx does not exist"):
        open_model("absent.onnx")
