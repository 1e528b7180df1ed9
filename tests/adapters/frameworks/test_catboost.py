import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor

from harness import serve, tensor

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "age": np.where(RNG.uniform(size=90) < 0.2, np.nan, RNG.uniform(18, 80, 90)),
        "city": RNG.choice(["Oslo", "007", "Łódź"], 90),
        "zone": RNG.integers(3, size=90) * 7,
        "note": RNG.choice(["very good tea", "bad old tea", "good day"], 90),
        "member": RNG.uniform(size=90) < 0.5,
    }
)
COUNTS = FRAME["zone"] + (FRAME["city"] == "007") * 7 + FRAME["note"].str.contains("bad") * 7
LABELS = np.array(["low", "mid", "high"])[(COUNTS // 7 + FRAME["member"]) % 3]
MATRIX = FRAME[["age", "zone"]].astype(object).to_numpy()
RECORDS = json.loads(FRAME[:12].to_json(orient="records", double_precision=15))
QUIET = {"iterations": 12, "verbose": False, "allow_writing_files": False, "thread_count": 1}
COLUMNS = {"cat_features": ["city", "zone", "member"], "text_features": ["note"]}


@pytest.fixture(scope="module")
def models():
    return {
        "labels": CatBoostClassifier(**QUIET, **COLUMNS).fit(FRAME, LABELS),
        "counts": CatBoostRegressor(loss_function="Poisson", **QUIET, **COLUMNS).fit(FRAME, COUNTS),
        "matrix": CatBoostClassifier(cat_features=[1], **QUIET).fit(MATRIX, COUNTS > 7),
        "numbers": CatBoostClassifier(**QUIET).fit(MATRIX.astype(float), COUNTS // 7),
    }


@pytest.fixture(scope="module")
def server(models, tmp_path_factory):
    root = tmp_path_factory.mktemp("catboost")
    for name in (*models, "pickled"):
        (root / name).mkdir()
        (root / name / "model.toml").write_text('isolation = "thread"')
    for name, model in models.items():
        model.save_model(root / name / "model.cbm")
    (root / "pickled/model.pkl").write_bytes(pickle.dumps(models["labels"]))
    settings = {"name": "numbers", "implementation": "mlserver_catboost.CatboostModel"}
    (root / "numbers/model-settings.json").write_text(json.dumps(settings))
    with serve(root) as running:
        yield running


@pytest.mark.parametrize("name", ["labels", "pickled"])
def test_records_and_csv_get_the_librarys_answers(server, models, name):
    path, model = f"/predictions/{name}?outputs=predict,predict_proba", models["labels"]
    with ThreadPoolExecutor(6) as threads:
        alone = list(threads.map(lambda row: server.request("POST", path, [row]).json, RECORDS))
    whole = server.request("POST", path, FRAME[:12].to_csv(index=False).encode()).json
    assert [each["predict"][0] for each in alone] == whole["predict"]
    assert whole["predict"] == model.predict(FRAME[:12]).tolist()
    for got in ([each["predict_proba"][0] for each in alone], whole["predict_proba"]):
        np.testing.assert_allclose(got, model.predict_proba(FRAME[:12]))
    assert whole["predict_proba_columns"] == list(model.classes_)
    assert server.get(f"/v2/models/{name}/config").json["max_batch_size"] > 1


def test_a_regressor_keeps_the_link_of_its_loss(server, models):
    reply = server.request("POST", "/v1/models/counts:predict", {"instances": RECORDS})
    np.testing.assert_allclose(reply.json["predictions"], models["counts"].predict(FRAME[:12]))


def test_a_matrix_may_hold_categories(server, models):
    rows = [[row["age"], row["zone"]] for row in RECORDS]
    for sent in (rows, [[age, str(zone)] for age, zone in rows]):
        reply = server.request("POST", "/predictions/matrix?outputs=predict_proba", sent).json
        expected = models["matrix"].predict_proba(MATRIX[:12])
        np.testing.assert_allclose(reply["predict_proba"], expected)


@pytest.mark.parametrize(
    "change, said",
    [
        ({"city": None}, '"city": row 1 is missing'),
        ({"zone": None}, '"zone": row 1 is missing'),
        ({"note": None}, '"note": row 1 is missing'),
        ({"zone": 1.5}, "no point"),
        ({"age": "old"}, '"age"'),
    ],
)
def test_a_value_that_catboost_refuses_is_named(server, change, said):
    reply = server.request("POST", "/predictions/labels", [RECORDS[0], RECORDS[1] | change])
    assert reply.status == 400 and said in reply.error


def test_a_category_that_the_model_knows_by_another_spelling_is_refused(server):
    padded = [row | {"zone": f"0{row['zone']}"} for row in RECORDS]
    reply = server.request("POST", "/predictions/counts", padded)
    assert reply.status == 400 and "seems new to the model, which knows" in reply.error


def test_mlservers_runtime_gives_labels(server, models):
    rows = np.nan_to_num(MATRIX[:12].astype(float))
    [output] = server.post("numbers", tensor("x", "FP64", rows.tolist())).json["outputs"]
    assert (output["name"], output["shape"]) == ("predict", [12, 1])
    assert output["data"] == models["numbers"].predict(rows).ravel().tolist()
