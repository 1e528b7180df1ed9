import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.datasets import load_iris

from harness import serve, tensor
from kserve_v2 import LoadError
from kserve_v2.engine.repository.finder import Finder
from kserve_v2_adapters.frameworks.lightgbm.model import LightGBMModel
from kserve_v2_adapters.frameworks.xgboost.model import XGBoostModel

COMPLETE, Y = load_iris(return_X_y=True)
RNG = np.random.default_rng(0)
X = np.where(RNG.uniform(size=COMPLETE.shape) < 0.1, np.nan, COMPLETE)
NOISY = np.where(RNG.uniform(size=150) < 0.3, RNG.integers(3, size=150), Y)
XGB = {"n_estimators": 12, "n_jobs": 1}
LGB = {**XGB, "verbose": -1, "min_child_samples": 3, "min_data_per_group": 3, "cat_smooth": 1}


def people(*cities):
    return pd.DataFrame(
        {
            "petal length": X[:, 0],
            "city": pd.Categorical(np.array([*cities, None], object)[np.arange(150) % 4]),
            "zone": pd.Categorical(30 - Y * 10),
            "member": COMPLETE[:, 1] > 3,
        }
    )


PEOPLE = people("Oslo", "Lima", "007")
WEALTH = PEOPLE["city"].cat.codes * 3.0 + Y + PEOPLE["member"]


def columns(frame):
    """In reverse order, with missing text as empty text."""
    return {
        name: np.array([each.encode() if each == each else b"" for each in frame[name]], object)
        if name == "city"
        else np.asarray(frame[name])
        for name in reversed(frame.columns)
    }


def save(estimator, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(estimator, lightgbm.LGBMModel):
        estimator.booster_.save_model(file)
    else:
        saved = file if file.suffix == ".json" else file.with_suffix(".ubj")
        estimator.save_model(saved)
        saved.rename(file)
    return file


def loaded(kind, file, **options):
    model = kind()
    model.file, model.options = file, options
    model.load()
    return model


def stopped_early():
    estimator = xgboost.XGBClassifier(n_estimators=60, early_stopping_rounds=8, n_jobs=1)
    return estimator.fit(X[::2], NOISY[::2], eval_set=[(X[1::2], NOISY[1::2])], verbose=False)


@pytest.fixture(scope="module")
def trained():
    """By model name: its file's name, and its estimator."""
    classifier = partial(xgboost.XGBClassifier, **XGB)
    stop = {"eval_X": X[1::2], "eval_y": NOISY[1::2], "callbacks": [lightgbm.early_stopping(3)]}
    return {
        "xgb-binary": ("model.ubj", classifier().fit(X, Y == 1)),
        "xgb-early": ("model.json", stopped_early()),
        "xgb-softmax": ("model.bst", classifier(objective="multi:softmax").fit(X, Y)),
        "xgb-rank": ("xgboost.json", xgboost.XGBRanker(**XGB).fit(X, NOISY, group=[75, 75])),
        "xgb-people": (
            "model.ubj",
            xgboost.XGBRegressor(**XGB, enable_categorical=True).fit(PEOPLE, WEALTH),
        ),
        "lgb-binary": ("model.txt", lightgbm.LGBMClassifier(**LGB).fit(X, Y == 1)),
        "lgb-early": ("model.bst", lightgbm.LGBMClassifier(**LGB).fit(X[::2], NOISY[::2], **stop)),
        "lgb-rank": ("ranker.txt", lightgbm.LGBMRanker(**LGB).fit(X, NOISY, group=[75, 75])),
        "lgb-people": ("model.txt", lightgbm.LGBMRegressor(**LGB).fit(PEOPLE, WEALTH)),
    }


@pytest.fixture(scope="module")
def server(trained, tmp_path_factory):
    root = tmp_path_factory.mktemp("boosters")
    for name, (file, estimator) in trained.items():
        save(estimator, root / name / file)
        (root / name / "requirements.txt").write_text("xgboost\nlightgbm\n")
    with serve(root) as running:
        yield running


@pytest.mark.parametrize("over", ["http", "grpc"])
@pytest.mark.parametrize(
    "name",
    ["xgb-binary", "xgb-early", "xgb-softmax", "xgb-rank", "lgb-binary", "lgb-early", "lgb-rank"],
)
def test_answers_equal_the_librarys(server, trained, name, over):
    estimator = trained[name][1]
    answer = server.infer(name, {"anything": X}, over=over)
    assert list(answer) == ["predict"]
    np.testing.assert_array_equal(answer["predict"], estimator.predict(X))
    if hasattr(estimator, "predict_proba"):
        answer = server.infer(name, {"anything": X}, ["predict_proba"], over=over)
        np.testing.assert_allclose(answer["predict_proba"], estimator.predict_proba(X), 1e-6)


@pytest.mark.parametrize("name", ["xgb-people", "lgb-people"])
def test_columns_hold_categories_and_a_matrix_holds_codes(server, trained, name):
    expected = trained[name][1].predict(PEOPLE)
    np.testing.assert_array_equal(server.infer(name, columns(PEOPLE))["predict"], expected)
    codes = PEOPLE.assign(city=PEOPLE["city"].cat.codes, zone=PEOPLE["zone"].cat.codes)
    matrix = codes.replace({"city": {-1: np.nan}}).to_numpy(float)
    np.testing.assert_array_equal(server.infer(name, {"x": matrix})["predict"], expected)
    inputs = server.get(f"/v2/models/{name}").json["inputs"]
    assert [each["datatype"] for each in inputs] == ["FP64", "BYTES", "INT64", "FP64"]


def person(**changes):
    values = {"petal length": ("FP32", [5]), "city": ("BYTES", ["Oslo"]), "zone": ("INT32", [10])}
    values = {**values, "member": ("BOOL", [True]), **changes}
    return [tensor(name, *each) for name, each in values.items() if each]


def test_a_new_category_is_treated_as_its_library_treats_it(server, trained):
    stranger = person(city=("BYTES", ["Rome"]))
    reply = server.post("xgb-people", *stranger)
    assert reply.status == 400 and '"Rome" is not one of its categories' in reply.error
    row = pd.DataFrame({"petal length": [5.0], "city": ["Rome"], "zone": [10], "member": [True]})
    expected = trained["lgb-people"][1].predict(
        row.astype({"city": "category", "zone": "category"})
    )
    assert server.post("lgb-people", *stranger).data == {"predict": expected.tolist()}


@pytest.mark.parametrize("library", ["xgb", "lgb"])
@pytest.mark.parametrize(
    ("model", "inputs", "text"),
    [
        ("binary", [tensor("x", "FP32", [[1, 2, 3]])], "[N, 4]"),
        ("binary", [tensor("x", "BYTES", [["a"] * 4])], "takes numbers"),
        ("people", person(zone=None), '"zone": missing'),
        ("people", person(town=("FP32", [1])), "no such column"),
        ("people", person(city=("INT32", [1])), "as BYTES"),
    ],
)
def test_bad_inputs_are_named(server, library, model, inputs, text):
    reply = server.post(f"{library}-{model}", *inputs)
    assert reply.status == 400 and text in reply.error


@pytest.mark.parametrize("name", ["xgb-rank", "lgb-rank"])
def test_concurrent_callers_get_their_own_rows(server, trained, name):
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda row: server.infer(name, {"x": row[None]})["predict"], X))
    np.testing.assert_array_equal(np.concatenate(answers), trained[name][1].predict(X))


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (xgboost.XGBClassifier(**XGB), np.stack([Y == 1, Y > 0], axis=1)),
        (xgboost.XGBClassifier(**XGB, booster="gblinear"), Y),
        (xgboost.XGBClassifier(**XGB, booster="dart", rate_drop=0.3), Y),
        (xgboost.XGBRegressor(**XGB), COMPLETE[:, :2]),
        (xgboost.XGBRegressor(**XGB, objective="binary:logistic"), Y == 1),
        (xgboost.XGBRFRegressor(**XGB), Y),
        (lightgbm.LGBMClassifier(**LGB, objective="multiclassova"), Y),
        (lightgbm.LGBMRegressor(**LGB, objective="poisson", linear_tree=True), Y),
    ],
)
def test_less_usual_models(tmp_path, estimator, target):
    kind = LightGBMModel if isinstance(estimator, lightgbm.LGBMModel) else XGBoostModel
    model = loaded(kind, save(estimator.fit(X, target), tmp_path / "model.bst"), threads=1)
    answers = model.run({"x": X})
    assert ("predict_proba" in answers) == hasattr(estimator, "predict_proba")
    for method, answer in answers.items():
        np.testing.assert_array_equal(answer, getattr(estimator, method)(X))
    assert model.max_batch_size > 1


def test_scores_are_the_boosters_own(trained, tmp_path):
    estimator = trained["xgb-early"][1]
    model = loaded(XGBoostModel, save(estimator, tmp_path / "model.ubj"))
    every_tree = estimator.get_booster().predict(xgboost.DMatrix(X))
    np.testing.assert_array_equal(model.scores({"x": X}, all_trees=True), every_tree)
    np.testing.assert_array_equal(model.scores({"x": X}), estimator.predict_proba(X))
    assert model.saved_as == "classifier" and (every_tree != estimator.predict_proba(X)).any()


def test_a_bare_booster_classifies_by_its_objective(tmp_path):
    data = xgboost.DMatrix(X, Y == 1)
    booster = xgboost.train({"objective": "binary:logistic", "nthread": 1}, data)
    model = loaded(XGBoostModel, save(booster, tmp_path / "model.ubj"))
    np.testing.assert_array_equal(model.run({"x": X})["predict"], booster.predict(data) > 0.5)
    assert model.saved_as == ""


def test_categories_that_a_file_does_not_settle_can_be_declared(tmp_path, caplog):
    accented = people("Oslo", "São Paulo", "Zürich")
    ordered = PEOPLE.assign(zone=PEOPLE["zone"].cat.as_ordered())
    for kind, estimator, frame in (
        (XGBoostModel, xgboost.XGBRegressor(**XGB, enable_categorical=True), accented),
        (LightGBMModel, lightgbm.LGBMRegressor(**LGB), ordered),
    ):
        caplog.clear()
        file = save(estimator.fit(frame, WEALTH), tmp_path / "model.bst")
        assert [spec.shape for spec in loaded(kind, file).inputs] == [(-1, 4)]
        assert "[options.categories]" in caplog.text
        declared = {name: frame[name].cat.categories.tolist() for name in ("city", "zone")}
        answer = loaded(kind, file, categories=declared).run(columns(frame))["predict"]
        np.testing.assert_array_equal(answer, estimator.predict(frame))
        with pytest.raises(LoadError, match='"town" is not a column'):
            loaded(kind, file, categories={"town": ["a"]})


@pytest.mark.parametrize(
    ("kind", "name"), [(XGBoostModel, "xgb-early"), (LightGBMModel, "lgb-binary")]
)
def test_a_broken_file_says_how_to_save_one(trained, tmp_path, kind, name):
    file_name, estimator = trained[name]
    whole = save(estimator, tmp_path / file_name).read_bytes()
    for content in (b"", whole[: len(whole) // 2], b"binf" + bytes(400), pickle.dumps(estimator)):
        (tmp_path / file_name).write_bytes(content)
        with pytest.raises(LoadError, match="save_model"):
            loaded(kind, tmp_path / file_name)


def test_a_file_is_served_by_its_own_path(trained, tmp_path):
    estimator = trained["lgb-binary"][1]
    with serve(save(estimator, tmp_path / "churn.txt")) as running:
        answer = running.infer("churn", {"x": X})["predict"]
    np.testing.assert_array_equal(answer, estimator.predict(X))


def test_other_text_files_are_not_models(trained, tmp_path):
    strays = {
        "labels.txt": "tree\nbush\n",
        "model.json": '{"learner": "xgboost"}',
        "config.json": trained["xgb-binary"][1].get_booster().save_config(),
    }
    for folder, file in {"a": "model.onnx", "b": "forest.joblib", "notes": "notes.txt"}.items():
        (tmp_path / folder).mkdir()
        for name, text in {**strays, file: ""}.items():
            (tmp_path / folder / name).write_text(text)
    (tmp_path / "notes/model.json").unlink()
    models = Finder([tmp_path], None, None).scan().values()
    assert [found.sources[0].file.name for found in models] == ["model.onnx", "forest.joblib"]


@pytest.mark.parametrize("kind", [XGBoostModel, LightGBMModel])
def test_small_calls_have_the_bits_of_the_library(kind, tmp_path):
    frame, rng = pd.DataFrame(X, columns=list("abcd")), np.random.default_rng(1)
    is_xgboost = kind is XGBoostModel
    estimator = xgboost.XGBClassifier(**XGB) if is_xgboost else lightgbm.LGBMClassifier(**LGB)
    model = loaded(kind, save(estimator.fit(frame, NOISY), tmp_path / "model.bst"))
    answers = []
    for count in (1, 1, 2, 4, 33):
        types = rng.choice(["f8", "f4", "f2"], 4)
        rows = frame.sample(count, random_state=rng).astype(dict(zip(frame, types, strict=True)))
        expected = estimator.predict_proba(rows.astype(float))
        for inputs in (columns(rows), {"x": rows.to_numpy(float)}):
            answers.append((model.run(inputs)["predict_proba"], expected))
    for actual, expected in answers:  # Only now, so that a later call can spoil an earlier answer.
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    "name", ["xgb-binary", "xgb-early", "xgb-people", "lgb-binary", "lgb-early", "lgb-people"]
)
def test_contributions_equal_the_librarys(server, trained, name):
    estimator, is_frame = trained[name][1], "people" in name
    data = PEOPLE if is_frame else X
    if name.startswith("xgb"):
        trees = (0, estimator.best_iteration + 1) if "early" in name else (0, 0)
        matrix = xgboost.DMatrix(data, enable_categorical=True)
        expected = estimator.get_booster().predict(
            matrix, pred_contribs=True, iteration_range=trees
        )
    else:
        expected = estimator.predict(data, pred_contrib=True)
        expected = expected.reshape(150, 3, 5) if "early" in name else expected
    answer = server.infer(name, columns(PEOPLE) if is_frame else {"x": X}, ["contributions"])
    np.testing.assert_array_equal(answer["contributions"], expected, strict=True)

    rows = data.astype(object).fillna({"city": ""}).to_dict("records") if is_frame else X.tolist()
    body = json.dumps({"instances": rows}).replace("NaN", "null")
    reply = server.request("POST", f"/v1/models/{name}:explain", body).json
    np.testing.assert_array_equal(np.array(reply["explanations"], expected.dtype), expected)
    np.testing.assert_allclose(reply["predictions"], estimator.predict(data), 1e-6)
    names = [each.replace("_", " ") for each in reply["contributions_columns"]]
    assert names == [*(PEOPLE.columns if is_frame else "0123"), "bias"]


def test_probabilities_are_named_by_the_index_that_predict_gives(server, trained):
    path = "/predictions/lgb-early?outputs=predict_proba"
    reply = server.request("POST", path, COMPLETE.tolist()).json
    assert reply["predict_proba"] == trained["lgb-early"][1].predict_proba(COMPLETE).tolist()
    assert reply["predict_proba_columns"] == ["0", "1", "2"]
