"""Started with --model_dir, tabular models answer as KServe's own servers do."""

from concurrent.futures import ThreadPoolExecutor

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from adapters.servers.kserve.controller import render, service
from adapters.servers.kserve.models import CLASSIFIER, INPUT, LABELS, ROWS, X, Y, only_output, save
from harness import Client, tensor, wait_for

FRAME = pd.DataFrame(X, columns=list("abcd"))
TOWNS = pd.DataFrame({"town": ["Oslo", "Zürich"] * 4, "size": np.arange(8.0)})
PIPELINE = make_pipeline(
    make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough"),
    LogisticRegression(),
).fit(TOWNS, ["cold", "mild"] * 4)
NARROW = LinearRegression().fit(X.astype("f4"), Y.astype("f4"))
# It records a best iteration, which Booster.predict ignores.
XGBOOST = xgboost.train(
    {"objective": "binary:logistic", "nthread": 1}, xgboost.DMatrix(X, Y > 1), 6
)
XGBOOST.set_attr(best_iteration="1")
LIGHTGBM = lightgbm.train(
    {"objective": "multiclass", "num_class": 3, "verbose": -1, "num_threads": 1},
    lightgbm.Dataset(FRAME, Y),
    5,
)
# KServe's LightGBM server makes a DataFrame of each, in which an absent feature is missing.
TABLES_WITH_GAPS = [
    [{"c": [1.4, 5.1]}],
    [{"c": [1.4, 5.1], "customer": ["Ada", "Bo"]}, {"a": [6.3]}],
    [{"d": {"0": 1.8}, "a": {"0": 6.3}}] * 2,
    [{"a": [5.1], "c": [1.4]}, {"b": [3.0, 2.5], "d": [2.1, 1.2]}],
    [[{"a": 5.1}, {"b": 3.5}, {"c": 5.4}, {"d": 2.2}]] * 2,
    [[{"c": 4.5, "d": 1.5, "customer": "Ada"}, {"c": 6, "a": None}]],
]
AS_FRAME = {"content_type": "pd"}


def columns(names):
    return [tensor(name, "FP64", ROWS[:, "abcd".index(name)].tolist()) for name in names]


def predictions(server, model, **body):
    reply = server.request("POST", f"/v1/models/{model}:predict", body)
    assert reply.status == 200, reply.body
    return reply.json["predictions"]


@pytest.fixture(scope="module")
def server(image):
    models = image.folder()
    save(models / "iris", name="any name.pkl")
    save(models / "towns", PIPELINE)
    save(models / "narrow", NARROW)
    with image.start(render(service("kserve-sklearnserver", "sklearn")), models) as running:
        yield running


def test_the_first_input_gives_output_0_in_numpys_shape(server):
    reply = server.post("iris", INPUT, tensor("other", "BYTES", ["a", "b", "c"]))
    assert only_output(reply) == ("output-0", "INT64", [3], LABELS)
    assert reply.json["id"] and not reply.json.get("model_version")
    assert predictions(server, "iris", instances=ROWS.tolist()) == LABELS


@pytest.mark.parametrize("datatype, dtype", [("FP32", "f4"), ("FP64", "f8")])
def test_the_dtype_follows_the_input_as_in_numpy(server, datatype, dtype):
    expected = NARROW.predict(ROWS.astype(dtype))
    got = server.infer("narrow", {"x": ROWS.astype(dtype)})["output-0"]
    assert got.dtype == expected.dtype == dtype
    np.testing.assert_allclose(got, expected, rtol=1e-5)


def test_a_frame_has_an_input_for_each_column(server):
    inputs = tensor("size", "INT64", [0, 7]), tensor("town", "BYTES", ["Oslo", "Zürich"])
    reply = server.post("towns", *inputs, parameters=AS_FRAME)
    assert only_output(reply) == ("output-0", "BYTES", [2], ["cold", "mild"])
    assert server.post("iris", *columns("abcd"), parameters=AS_FRAME).data == {"output-0": LABELS}


@pytest.mark.parametrize(
    "instances",
    [
        [{"town": "Oslo", "size": 0}, {"town": "Zürich", "size": 7}],
        [{"town": ["Oslo"], "size": [0]}, {"town": ["Zürich"], "size": [7]}],
        [{"town": ["Oslo", "Zürich"], "size": [0, 7]}],
        [{"town": {"0": "Oslo", "1": "Zürich"}, "size": {"1": 7, "0": 0}}],
        [[{"town": "Oslo", "size": 0}, {"town": "Zürich", "size": 7}]],
    ],
)
def test_v1_objects_are_frames_that_stack(server, instances):
    assert predictions(server, "towns", instances=instances) == ["cold", "mild"]


def test_merged_callers_get_their_own_rows_and_a_bad_one_fails_alone(server):
    def call(index):
        row = [float("nan")] * 4 if index == 75 else X[index].tolist()
        return server.post("iris", tensor("x", "FP64", [row]))

    page = Client(0, 0, server.http_port)
    before = page.metric("request_predict_seconds_count", model_name="iris")
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(call, range(150)))
    assert replies.pop(75).status == 400
    expected = np.delete(CLASSIFIER.predict(X), 75).tolist()
    assert [reply.data["output-0"][0] for reply in replies] == expected
    wait_for(
        lambda: page.metric("request_predict_seconds_count", model_name="iris") == before + 149
    )
    assert server.get("/v2/models/iris/config").json["max_batch_size"] > 1


def test_a_services_own_flags_and_variables_win(image):
    extra = ["--model_name", "chances", "--enable_docs_url=True", "--max_threads", "2"]
    given = {"PREDICT_PROBA": "true", "CE_MERGE": "true", "CE_TYPE": "scored", "CE_SOURCE": "here"}
    proba = [{"name": name, "value": value} for name, value in given.items()]
    models = save(image.folder())
    XGBOOST.save_model(models / "model.json")
    container = render(service("kserve-predictiveserver", "sklearn", args=extra, env=proba))
    with image.start(container, models) as server:
        got = server.infer("chances", {"x": ROWS})["output-0"]
        np.testing.assert_allclose(got, CLASSIFIER.predict_proba(ROWS))
        assert server.log.count('no effect here: "--enable_docs_url", "--max_threads"') == 1
        event = {"ce-specversion": "1.0", "ce-id": "1", "ce-type": "t", "ce-region": "s%C3%BCd"}
        body = {"instances": ROWS.tolist()}
        got = server.request("POST", "/v1/models/chances:predict", body, event).headers
        assert (got["ce-type"], got["ce-source"], got["ce-region"]) == (
            "scored",
            "here",
            "s%C3%BCd",
        )
        assert got["ce-id"] != "1"


def test_xgboost_gives_the_objectives_output_over_all_trees(image):
    XGBOOST.save_model((models := image.folder()) / "trees.json")
    expected = XGBOOST.predict(xgboost.DMatrix(ROWS))
    with image.start(render(service("kserve-xgbserver", "xgboost")), models) as server:
        got = server.infer("iris", {"x": ROWS})["output-0"]
        assert got.dtype == np.float32 and got.tolist() == expected.tolist()
        assert predictions(server, "iris", instances=ROWS.tolist()) == pytest.approx(expected)


def test_lightgbm_gives_probabilities_and_picks_its_columns_by_name(image):
    LIGHTGBM.save_model((models := image.folder()) / "model.bst")
    expected = LIGHTGBM.predict(ROWS)
    with image.start(render(service("kserve-lgbserver", "lightgbm")), models) as server:
        unused = tensor("e", "INT64", [1, 2, 3])
        reply = server.post("iris", *columns("dcba"), unused, parameters=AS_FRAME)
        assert only_output(reply) == ("output-0", "FP64", [3, 3], expected.ravel().tolist())
        frame = pd.DataFrame(ROWS, columns=list("abcd")).to_dict()
        assert predictions(server, "iris", inputs=[frame]) == expected.tolist()
        for tables in TABLES_WITH_GAPS:
            whole = pd.concat([pd.DataFrame(each, columns=list("abcd")) for each in tables])
            wanted = LIGHTGBM.predict(whole.astype(float)).tolist()
            assert predictions(server, "iris", inputs=tables) == wanted, tables
