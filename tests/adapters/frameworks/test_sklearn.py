import logging
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import DBSCAN, KMeans
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.decomposition import PCA
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import (
    BaggingClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    IsolationForest,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.feature_selection import RFE
from sklearn.impute import SimpleImputer
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import CategoricalNB, GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    PowerTransformer,
    StandardScaler,
)
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from harness import ROOT, serve, tensor
from kserve_v2 import InvalidRequest, LoadError
from kserve_v2_adapters.frameworks.sklearn.model import METHODS, SklearnModel

IRIS = load_iris()
X, Y, SPECIES = IRIS.data, IRIS.target, IRIS.target_names[IRIS.target]
CANCER, SICK = load_breast_cancer(return_X_y=True)
FLOWERS = pd.DataFrame(X, columns=["a", "b", "c", "d"])
REVIEWS = [f"{['dull slow', 'fine long', 'great fun'][y]} film {n % 7}0" for n, y in enumerate(Y)]
PEOPLE = pd.DataFrame(
    {
        "age": (X[:, 0] * 10).astype(int),
        "income": np.where(np.arange(150) % 9, X[:, 2] * 1e4, np.nan),
        "city": ["Oslo", "São Paulo", "007"] * 50,
        "zone": Y * 10 + 1,
        "rate": [0.1, 0.7] * 75,
        "member": X[:, 1] > 3,
        "review": REVIEWS,
        "id": [f"p{n}" for n in range(150)],
    }
)
VISITS = pd.DataFrame({"seen": pd.date_range("2024-01-01", periods=150), "spent": X[:, 2]})
forest = partial(RandomForestClassifier, 10, random_state=0)
logistic = partial(LogisticRegression, max_iter=1000)


def people_pipeline():
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "income"]),
        (make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()), ["city"]),
        (OneHotEncoder(), ["zone", "rate", "member"]),
        (TfidfVectorizer(), "review"),
    )
    return make_pipeline(columns, logistic())


def after(function, last=None):
    return make_pipeline(FunctionTransformer(function), logistic() if last is None else last)


def on_column(function, name):
    chosen = make_column_transformer(
        (FunctionTransformer(function), [name]), remainder="passthrough"
    )
    return make_pipeline(chosen, logistic())


def month_of_date(frame):
    return frame["seen"].dt.month.to_frame()


def month_of_text(frame):
    return pd.to_datetime(frame["seen"]).dt.month.to_frame()


def lower(texts):
    return texts.str.lower()


def centre(rows):
    return rows - rows.mean(axis=0)


def scale_by_largest(rows):
    return rows / np.abs(rows).max()


def fill_from_batch(frame):
    return frame.fillna(frame.mean())


def running_total(rows):
    return rows.cumsum(axis=0)


def only_real_flowers(rows):
    if not (rows[:, None] == X).all(axis=2).any(axis=1).all():
        raise ValueError("no such flower")
    return rows


class AddArea(TransformerMixin, BaseEstimator):
    """Like much user code, it records nothing about its input."""

    def fit(self, frame, y=None):
        return self

    def transform(self, frame):
        return frame.assign(area=frame["c"] * frame["d"])


def load(file, **attributes):
    model = SklearnModel()
    vars(model).update(file=file, path=file.parent, **attributes)
    model.load()
    return model


def save(estimator, folder):
    folder.mkdir(exist_ok=True)
    joblib.dump(estimator, folder / "model.joblib")
    return folder / "model.joblib"


def as_tensor(values):
    array = np.asarray(values)
    if array.dtype.kind not in "OUM":
        return array
    return np.array([str(each).encode() for each in array.flat], object).reshape(array.shape)


def as_inputs(features):
    if isinstance(features, pd.DataFrame):
        return {name: as_tensor(features[name]) for name in reversed(features.columns)}
    return {"anything": as_tensor(features)}


def assert_same(actual, expected):
    expected = np.asarray(expected.toarray() if hasattr(expected, "toarray") else expected)
    assert actual.shape == expected.shape
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-9)
    else:
        assert actual.tolist() == expected.tolist()


ORDINARY = {
    "forest": (forest(), CANCER, SICK),
    "tree on timestamps": (DecisionTreeClassifier(), X[:, 2:3] * 1e7 + 1.7e9, Y),
    "linear": (logistic(), X, SPECIES),
    "bool labels": (logistic(), X, Y == 1),
    "object labels": (logistic(), X, SPECIES.astype(object)),
    "svc": (SVC(), CANCER, SICK),
    "knn": (KNeighborsClassifier(), CANCER, SICK),
    "boosting": (GradientBoostingClassifier(n_estimators=5), X, Y),
    "bagging": (BaggingClassifier(max_features=2, random_state=0), X, Y),
    "bayes": (GaussianNB(), CANCER, SICK),
    "small integers only": (CategoricalNB(), X.astype(int), Y),
    "positive only": (make_pipeline(PowerTransformer("box-cox"), logistic()), X, Y),
    "several targets": (Ridge(), X, X[:, :2]),
    "transformed target": (TransformedTargetRegressor(Ridge()), FLOWERS, Y),
    "feature selection": (RFE(logistic()), FLOWERS, Y),
    "outliers": (IsolationForest(n_estimators=10, random_state=0), X, None),
    "clusters": (KMeans(3, random_state=0), X, None),
    "clusters in float32": (KMeans(3, random_state=0), X.astype(np.float32), None),
    "isotonic": (IsotonicRegression(out_of_bounds="clip"), X[:, 2:3], Y),
    "transformer": (PCA(2), X, None),
    "pandas output": (StandardScaler().set_output(transform="pandas"), FLOWERS, None),
    "sparse output": (OneHotEncoder(), X.astype(int), None),
    "matrix of text": (OrdinalEncoder(), np.stack([SPECIES, PEOPLE["city"]], axis=1), None),
    "row-wise function": (after(np.log1p), X, Y),
    "columns": (people_pipeline(), PEOPLE, SPECIES),
    "search": (GridSearchCV(people_pipeline(), {"logisticregression__C": [1]}, cv=2), PEOPLE, Y),
    "calibrated": (CalibratedClassifierCV(people_pipeline(), cv=2), PEOPLE, Y),
    "voting": (VotingClassifier([("a", people_pipeline())], voting="soft"), PEOPLE, Y),
    "stacking": (StackingClassifier([("a", forest()), ("b", SVC())], cv=2), FLOWERS, Y),
    "native categories": (
        HistGradientBoostingClassifier(max_iter=5, categorical_features="from_dtype"),
        PEOPLE[["income", "city", "zone"]].astype({"city": "category", "zone": "category"}),
        Y,
    ),
    "imputed, then encoded by position": (
        make_pipeline(
            make_column_transformer(
                (StandardScaler(), ["age"]),
                (SimpleImputer(strategy="most_frequent"), ["city"]),
                ("passthrough", ["id"]),
            ),
            make_column_transformer((OneHotEncoder(), [1, 2]), remainder="passthrough"),
            logistic(),
        ),
        PEOPLE,
        Y,
    ),
    "columns in float32": (KMeans(3, random_state=0), FLOWERS.astype(np.float32), None),
    "dates": (on_column(month_of_date, "seen"), VISITS, Y),
    "dates as text": (on_column(month_of_text, "seen"), VISITS.astype({"seen": str}), Y),
    "tf-idf": (make_pipeline(TfidfVectorizer(), MultinomialNB()), REVIEWS, SPECIES),
    "hashed text": (make_pipeline(HashingVectorizer(n_features=64), logistic()), REVIEWS, Y),
    "union of text": (make_union(CountVectorizer(), TfidfVectorizer()), REVIEWS, None),
    "cleaned text": (after(lower, CountVectorizer()), pd.Series(REVIEWS), None),
    "own first step": (make_pipeline(AddArea(), logistic()), FLOWERS, Y),
}
COUPLED = {
    "centring": (after(centre), X, Y),
    "centring, with labels only": (after(centre, DecisionTreeClassifier()), X, Y),
    "scaling": (after(scale_by_largest), X, Y),
    "running total": (after(running_total, Ridge()), X, Y),
    "filling gaps": (after(fill_from_batch), FLOWERS, Y),
    "filling gaps that the model takes": (after(fill_from_batch, forest()), FLOWERS, Y),
    "random": (DummyClassifier(strategy="uniform", random_state=0), X, Y),
    "constant, so it cannot tell": (DummyClassifier(), X, Y),
    "samples refused, so it cannot tell": (after(only_real_flowers), X, SPECIES),
}


@pytest.mark.parametrize("name", [*ORDINARY, *COUPLED])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_answers_are_the_estimators_and_only_independent_rows_are_batched(name, tmp_path, caplog):
    estimator, features, targets = (ORDINARY | COUPLED)[name]
    with caplog.at_level(logging.INFO, "kserve_v2.adapters"):
        model = load(save(estimator.fit(features, targets), tmp_path))
    assert (model.max_batch_size > 1) == (name in ORDINARY), caplog.text
    assert ("max_batch_size" in caplog.text) == (name in COUPLED)
    assert ("cannot tell" in caplog.text) == ("cannot tell" in name)
    answers = model.run(as_inputs(features))
    assert list(answers) == [method for method in METHODS if hasattr(estimator, method)]
    for spec in model.outputs:
        assert_same(answers[spec.name], getattr(estimator, spec.name)(features))
        assert (answers[spec.name].dtype, answers[spec.name].ndim) == (
            spec.datatype.dtype,
            len(spec.shape),
        )


def test_probabilities_of_several_targets_are_padded_to_one_tensor(tmp_path):
    estimator = MultiOutputClassifier(logistic()).fit(X, np.stack([Y, Y == 1], axis=1))
    answer = load(save(estimator, tmp_path)).run({"x": X})["predict_proba"]
    three, two = estimator.predict_proba(X)
    assert_same(answer, np.stack([three, np.pad(two, [(0, 0), (0, 1)])], axis=1))


def test_a_mix_of_text_and_numbers_comes_out_as_text(tmp_path):
    estimator = make_column_transformer((OrdinalEncoder(), ["city"]), ("passthrough", ["id"]))
    file = save(estimator.fit(PEOPLE), tmp_path)
    model = load(file, options={"columns": {"id": "text"}})
    assert model.run(as_inputs(PEOPLE[:1]))["transform"].tolist() == [["1.0", "p0"]]


def test_integer_categories_are_not_rounded(tmp_path):
    ids = np.array([[2**53], [2**53 + 1]])
    for features in ids, pd.DataFrame(ids, columns=["id"]):
        model = load(save(OrdinalEncoder().fit(features), tmp_path))
        assert model.run({"id": ids})["transform"].tolist() == [[0], [1]]


def test_a_bad_date_is_named(tmp_path):
    model = load(save(on_column(month_of_date, "seen").fit(VISITS, Y), tmp_path))
    with pytest.raises(InvalidRequest, match='"seen": "soon" is not an ISO 8601 date'):
        model.run({"seen": as_tensor(["soon"]), "spent": np.ones(1)})


def test_parsed_dates_are_described_as_text(tmp_path):
    estimator = on_column(month_of_text, "seen").fit(VISITS.astype({"seen": str}), Y)
    assert [spec.datatype for spec in load(save(estimator, tmp_path)).inputs] == ["BYTES", "FP64"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (logistic(), "not fitted; call fit"),
        (people_pipeline(), "not fitted; call fit"),
        (make_pipeline(TfidfVectorizer(), logistic()), "not fitted; call fit"),
        ({"weights": 1}, "holds a dict, which has none of predict"),
        (DBSCAN().fit(X), "DBSCAN, which has none of predict"),
        (HashingVectorizer(input="filename"), "read the server's files"),
        (b"", "file is whole"),
        (b"not a pickle", "file is whole"),
        (b"cno_such_module\nThing\n.", "needs the module 'no_such_module'"),
        (b"c__main__\nNoSuchThing\n.", "move the training script's own functions"),
    ],
)
def test_a_file_that_cannot_be_served_says_why(content, message, tmp_path):
    file = tmp_path / "model.pkl"
    file.write_bytes(content if isinstance(content, bytes) else pickle.dumps(content))
    with pytest.raises(LoadError, match=message):
        load(file)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"colums": {}}, 'did you mean "columns"'),
        ({"columns": ["a"]}, "must be a table"),
        ({"columns": {"z": "text"}}, '"z" is not a column'),
        ({"columns": {"a": "float"}}, 'must be one of "number"'),
    ],
)
def test_bad_options_are_refused(options, message, tmp_path):
    with pytest.raises(LoadError, match=message):
        load(save(logistic().fit(FLOWERS, Y), tmp_path), options=options)


def test_skops_types_must_be_trusted(tmp_path):
    file = tmp_path / "model.skops"
    skops.io.dump(after(np.ma.filled).fit(X, Y), file)
    name = f"{np.ma.filled.__module__}.filled"
    with pytest.raises(LoadError, match=re.escape(f'trusted = ["{name}"]')):
        load(file)
    assert load(file, options={"trusted": [name]}).run({"x": X[:1]})["predict"] == [0]


@pytest.mark.parametrize(
    ("module", "package"), [("sklearn", "scikit-learn"), ("skops.io", "skops")]
)
def test_a_missing_extra_names_the_package(module, package, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(LoadError, match=f"sklearn extra, or: pip install {package}"):
        load(tmp_path / "model.skops")


def test_importing_the_adapters_imports_no_framework():
    modules = [f"kserve_v2_adapters.frameworks.{name}.model" for name in ("onnx", "sklearn")]
    script = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"sklearn", "pandas", "scipy", "onnxruntime", "onnx"} & set(loaded)


@pytest.fixture(scope="module")
def estimators():
    return {
        "iris": logistic().fit(X, SPECIES),
        "flowers": logistic().fit(FLOWERS, Y),
        "people": people_pipeline().fit(PEOPLE, SPECIES),
        "reviews": make_pipeline(TfidfVectorizer(), logistic()).fit(REVIEWS, Y == 2),
    }


@pytest.fixture(scope="module")
def server(estimators, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sklearn")
    for name in (*estimators, "own_code"):
        (folder / name).mkdir()
    save(estimators["iris"], folder / "iris")
    save(estimators["people"], folder / "people")
    (folder / "flowers/model.pkl").write_bytes(pickle.dumps(estimators["flowers"]))
    skops.io.dump(estimators["reviews"], folder / "reviews/model.skops")

    # The settings are those of the manual's example.
    manual = (ROOT / "docs/guides/adapters.md").read_text()
    [settings] = re.findall(r"```toml\n(\[options.columns.*?)```", manual, re.S)
    (folder / "own_code/model.toml").write_text(settings)
    (folder / "own_code/steps.py").write_text(
        "def year(f):\n    return f[['seen']].map(lambda d: d.year)"
    )
    script = """
import joblib, pandas, steps, sklearn.preprocessing as p
frame = pandas.DataFrame({"seen": pandas.to_datetime(["2020-01-01"]), "note": ["a"]})
joblib.dump(p.FunctionTransformer(steps.year).fit(frame), "model.joblib")
"""
    subprocess.run([sys.executable, "-B", "-c", script], cwd=folder / "own_code", check=True)
    with serve(folder) as running:
        yield running


def described(server, model, side):
    specs = server.get(f"/v2/models/{model}").json[side]
    return {spec["name"]: (spec["datatype"], spec["shape"]) for spec in specs}


def test_metadata_comes_from_the_estimator(server):
    assert described(server, "iris", "inputs") == {"input": ("FP64", [-1, 4])}
    assert described(server, "iris", "outputs") == {
        "predict": ("BYTES", [-1]),
        "predict_proba": ("FP64", [-1, 3]),
        "decision_function": ("FP64", [-1, 3]),
    }
    columns = described(server, "people", "inputs")
    assert list(columns) == list(PEOPLE)
    datatypes = ["FP64", "FP64", "BYTES", "INT64", "FP64", "BOOL", "BYTES"]
    assert list(columns.values())[:7] == [(datatype, [-1]) for datatype in datatypes]


@pytest.mark.parametrize("over", ["http", "grpc"])
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int64", "uint8", "bool"])
def test_a_matrix_may_have_any_name_and_numeric_type(server, estimators, dtype, over):
    rows = X[::30].astype(dtype)
    answer = server.infer("iris", {"whatever": rows}, ["predict_proba"], over=over)
    assert_same(answer["predict_proba"], estimators["iris"].predict_proba(rows.astype(float)))


def test_class_names_go_with_probabilities(server, estimators):
    iris, rows = estimators["iris"], X[::30]
    reply = server.request("POST", "/predictions/iris?outputs=predict_proba", rows.tolist()).json
    assert_same(np.array(reply["predict_proba"]), iris.predict_proba(rows))
    assert reply["predict_proba_columns"] == iris.classes_.tolist()
    _, probabilities, _ = server.get("/v2/models/iris").json["outputs"]
    assert probabilities["parameters"] == {"columns": iris.classes_.tolist()}


def test_predict_is_the_default_output(server):
    assert server.post("iris", tensor("x", "FP64", X[:1].tolist())).data == {"predict": ["setosa"]}


def test_concurrent_callers_get_their_own_rows_and_only_the_guilty_fail(server, estimators):
    def ask(n):
        rows = PEOPLE[n : n + 1 + n % 3]
        inputs = as_inputs(rows.assign(city="Atlantis") if n % 7 == 0 else rows)
        inputs = {name: each[:, None] if n % 2 else each for name, each in inputs.items()}
        method = METHODS[1 + n % 4 // 2]
        if n % 7:
            answer = server.infer("people", inputs, [method])
            assert_same(answer[method], getattr(estimators["people"], method)(rows))
        else:
            with pytest.raises(Exception, match=r'INVALID_ARGUMENT.*"city": "Atlantis" is not one'):
                server.infer("people", inputs, [method])

    with ThreadPoolExecutor(12) as callers:
        list(callers.map(ask, range(48)))


def test_columns_may_come_in_other_types_and_unused_ones_not_at_all(server, estimators):
    rows = PEOPLE[:6]
    sent = rows.astype({"age": "uint8", "zone": float, "rate": "float32", "member": "int32"})
    answer = server.infer("people", as_inputs(sent.drop(columns="id")), ["predict_proba"])
    assert_same(answer["predict_proba"], estimators["people"].predict_proba(rows))


def test_missing_text_is_sent_as_nan(server, estimators):
    rows = PEOPLE[:2].assign(city=np.nan)
    answer = server.infer("people", as_inputs(rows), ["predict_proba"])
    expected = estimators["people"].predict_proba(rows.astype({"city": object}))
    assert_same(answer["predict_proba"], expected)


def test_a_frame_of_numbers_may_be_one_matrix(server, estimators):
    for inputs in as_inputs(FLOWERS), {"x": X}:
        assert_same(
            server.infer("flowers", inputs)["predict"], estimators["flowers"].predict(FLOWERS)
        )


@pytest.mark.parametrize("texts", [["great fun", "dull"], [["great fun"], ["dull"]]])
def test_a_text_pipeline_takes_one_input(server, texts):
    assert server.post("reviews", tensor("doc", "BYTES", texts)).data == {"predict": [True, False]}


def test_a_pickle_finds_its_code_in_the_models_folder(server):
    seen = tensor("seen", "BYTES", ["1999-12-31", "2031-01-01T10:00:00Z"])
    reply = server.post("own_code", seen, tensor("note", "BYTES", ["a", "b"]))
    assert reply.data == {"transform": [1999, 2031]}


def columns(**changes):
    inputs = {name: tensor(name, "FP64", [1.0]) for name in "abcd"} | changes
    return [each for each in inputs.values() if each]


@pytest.mark.parametrize(
    ("model", "inputs", "message"),
    [
        (
            "iris",
            [tensor("x", "FP32", [1, 2, 3, 4])],
            r'"x".*\[N, 4\], got \[4\]; one row is \[1, 4',
        ),
        ("iris", [tensor("x", "FP32", [[1, 2, 3]])], r'"x".*\[N, 4\], got \[1, 3\]'),
        ("iris", [tensor("x", "FP32", [], [0, 4])], '"x".*at least one'),
        ("iris", [tensor("x", "BYTES", [["1"] * 4])], '"x".*takes numbers'),
        ("iris", [tensor("x", "FP32", [[1, 2, 3, None]])], '"x".*NaN'),
        ("iris", columns(), 'one input.*got "a", "b"'),
        ("flowers", columns(c=None), 'input "c": missing'),
        ("flowers", columns(e=tensor("e", "FP32", [1])), '"e": no such column'),
        ("flowers", columns(b=tensor("b", "BYTES", ["one"])), '"b".*takes numbers'),
        ("flowers", columns(b=tensor("b", "FP32", [[1, 2]])), r'"b".*\[N\] or \[N, 1\]'),
        ("flowers", columns(b=tensor("b", "FP32", [1, 2])), '"b".*2 rows'),
        ("flowers", columns(b=tensor("b", "FP32", [None])), 'input "b": it holds NaN'),
        ("reviews", [tensor("doc", "FP32", [1])], '"doc".*text as BYTES'),
    ],
)
def test_a_callers_fault_is_a_400_that_names_the_input(server, model, inputs, message):
    reply = server.post(model, *inputs)
    assert reply.status == 400
    assert re.search(message, reply.error), reply.error
