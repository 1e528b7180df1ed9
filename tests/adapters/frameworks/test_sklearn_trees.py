"""Treelite's answers, held bit for bit against scikit-learn called directly."""

import logging
import sys
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import ensemble
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from kserve_v2 import InvalidRequest, LoadError
from kserve_v2_adapters.frameworks.sklearn.model import SklearnModel, as_array
from kserve_v2_adapters.frameworks.sklearn.trees import comparison
from kserve_v2_adapters.frameworks.sklearn.trees.leaves import LeafFinder

pytestmark = pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 4)) * [1, 1e-3, 1e6, 3]
X[:, 3] = X[:, 3].round()
GAPS = np.where(RNG.uniform(size=X.shape) < 0.15, np.nan, X)
AMOUNT = X[:, 0] + X[:, 3] + RNG.normal(size=200) + 3 * np.isnan(GAPS[:, 1])
CLASS = np.digitize(AMOUNT, [-2, 2])
FRAME = pd.DataFrame(GAPS, columns=list("abcd"))
ROW_LIMIT = 300

forest = partial(ensemble.RandomForestClassifier, 11, min_samples_leaf=3, random_state=0)
regressor = partial(ensemble.RandomForestRegressor, 11, random_state=0)
boosted = partial(ensemble.GradientBoostingClassifier, n_estimators=11, random_state=0)
histogram = partial(ensemble.HistGradientBoostingClassifier, max_iter=11, min_samples_leaf=3)
CASES = {
    "forest": (forest(), GAPS, CLASS),
    "tied votes": (ensemble.RandomForestClassifier(2, random_state=0), X, CLASS.astype(str)),
    "several targets": (forest(), GAPS, np.c_[CLASS, AMOUNT > 0]),
    "one class": (forest(), X, CLASS * 0),
    "named columns": (forest(class_weight="balanced"), FRAME, CLASS),
    "extra trees": (ensemble.ExtraTreesClassifier(9, max_depth=5, random_state=0), X, CLASS),
    "regressor": (regressor(), GAPS, AMOUNT),
    "monotonic": (regressor(monotonic_cst=[1, 0, 0, 0]), X, AMOUNT),
    "several amounts": (ensemble.ExtraTreesRegressor(9, random_state=0), X, X[:, :2]),
    "boosted": (boosted(), X, CLASS),
    "boosted, exponential": (boosted(loss="exponential", init="zero"), X, AMOUNT > 0),
    "boosted amounts": (ensemble.GradientBoostingRegressor(n_estimators=11), X, AMOUNT),
    "histogram": (histogram(), GAPS, AMOUNT > 0),
    "histogram, many classes": (histogram(max_iter=3), GAPS, np.arange(200) % 10),
    "histogram, poisson": (
        ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=11),
        GAPS,
        np.abs(AMOUNT),
    ),
    "pipeline": (make_pipeline(StandardScaler(), make_pipeline(forest())), GAPS, CLASS),
    "frames in a pipeline": (
        make_pipeline(StandardScaler().set_output(transform="pandas"), regressor()),
        FRAME,
        AMOUNT,
    ),
    "sparse in a pipeline": (
        make_pipeline(OneHotEncoder(handle_unknown="ignore"), forest()),
        X.round(),
        CLASS,
    ),
    "search": (GridSearchCV(forest(), {"max_depth": [4]}, cv=2), X, CLASS),
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    """With a limit on rows that owes nothing to the clock."""
    monkeypatch.setattr(comparison, "_most_rows", lambda *_: ROW_LIMIT)

    def load(estimator, **options):
        joblib.dump(estimator, tmp_path / "model.joblib")
        model = SklearnModel()
        vars(model).update(file=tmp_path / "model.joblib", options=options, max_batch_size=0)
        model.load()
        return model

    return load


@pytest.fixture
def walked(monkeypatch):
    """The number of rows in each call to Treelite."""
    counts, call = [], LeafFinder.__call__
    monkeypatch.setattr(
        LeafFinder, "__call__", lambda self, rows: counts.append(len(rows)) or call(self, rows)
    )
    return counts


def awkward_rows(estimator, rng, count):
    """Values on and next to thresholds, in both widths of float."""
    if hasattr(estimator, "_predictors"):
        nodes = np.concatenate([tree.nodes for stage in estimator._predictors for tree in stage])
        features, thresholds = nodes["feature_idx"], nodes["num_threshold"]
    else:
        members = np.array(getattr(estimator, "estimators_", []), object).flat
        trees = [each.tree_ for each in members]
        features = np.concatenate([[], *(tree.feature for tree in trees)])
        thresholds = np.concatenate([[], *(tree.threshold for tree in trees)])
    columns = []
    for index in range(4):
        on = np.r_[thresholds[(features == index) & np.isfinite(thresholds)], X[:9, index], -0.0]
        near = [
            np.nextafter(on.astype(floats), floats(side))
            for floats in (np.float32, np.float64)
            for side in ("inf", "-inf")
        ]
        columns.append(rng.choice(np.concatenate([on, on.astype(np.float32), *near]), count))
    return np.stack(columns, axis=1)


def assert_same_outcome(model, estimator, rows, inputs=None):
    """Returns whether the rows were answered."""
    inputs = inputs or {"x": rows}
    names = getattr(estimator, "feature_names_in_", None)
    rows = rows.astype(np.float64)
    for spec in model.outputs:
        try:
            result = getattr(estimator, spec.name)(
                rows.copy() if names is None else pd.DataFrame(rows, columns=names)
            )
        except ValueError:
            with pytest.raises(InvalidRequest, match="the model refused it"):
                model.run(inputs, [spec.name])
            return False
        expected, actual = as_array(spec.name, result), model.run(inputs, [spec.name])[spec.name]
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert repr(actual.tolist()) == repr(expected.tolist())
    return True


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("case", CASES)
def test_answers_and_refusals_are_those_of_scikit_learn(case, load, walked):
    estimator, features, targets = CASES[case]
    model, rng = load(estimator.fit(features, targets)), np.random.default_rng(1)
    for count in (1, 1, 2, ROW_LIMIT, ROW_LIMIT + 1):
        rows = awkward_rows(estimator, rng, count)
        for dtype in (np.float64, np.float32, np.int32):
            walked.clear()
            assert assert_same_outcome(model, estimator, rows.astype(dtype))
            assert set(walked) == ({count} if count <= ROW_LIMIT else set())
    rows = awkward_rows(estimator, rng, 60)
    for odd in (np.nan, np.inf, -np.inf, 1e39, 3e38, 5e-324):
        walked.clear()
        changed = np.where(rng.uniform(size=rows.shape) < 0.3, odd, rows)
        if assert_same_outcome(model, estimator, changed) and np.isnan(odd):
            assert walked


def test_named_columns_go_by_their_names_and_keep_their_checks(load, walked):
    estimator = forest().fit(FRAME, CLASS)
    model, rows = load(estimator), GAPS[:20].copy()
    rows[:, 3] = X[:20, 3]
    sent = {"d": rows[:, 3].astype(np.int8), "b": rows[:, 1], "a": rows[:, 0], "c": rows[:, 2]}
    for inputs in (sent, sent | {"a": rows[:, :1]}, {k: v[:, None] for k, v in sent.items()}):
        walked.clear()
        assert assert_same_outcome(model, estimator, rows, inputs)
        assert walked == [20, 20]
    for inputs, words in [
        (sent | {"e": rows[:, 0]}, "no such column"),
        (sent | {"a": rows[:5, 0]}, "has 5 rows"),
        (sent | {"a": np.array([b"one"] * 20, object)}, 'input "a".*one'),
        ({"a": rows[:, 0]}, "missing"),
        ({"x": rows[:, :3]}, "matrix of shape"),
        ({"x": rows[:0]}, "is empty"),
    ]:
        with pytest.raises(InvalidRequest, match=words):
            model.run(inputs)


def test_odd_sparse_matrices_and_frames_are_left_to_scikit_learn(load):
    estimator = regressor().fit(FRAME, AMOUNT)
    stand_in = load(estimator).estimator
    repeated = sparse.csr_matrix(([5.0, -4.0], [3, 3], [0, 2]), shape=(1, 4))
    assert stand_in.predict(repeated) == estimator.predict(repeated)
    with pytest.raises(ValueError, match="NaN"):
        stand_in.predict(sparse.csr_matrix(GAPS))
    with pytest.raises(ValueError, match="same order"):
        stand_in.predict(FRAME[list("dcba")])
    with pytest.raises(TypeError, match=r"[Ss]parse"):
        load(histogram().fit(X, CLASS)).estimator.predict(sparse.csr_matrix(X))


def test_a_forest_with_threads_gives_the_same_bits_on_both_sides_of_the_limit(load, walked):
    model = load(regressor(n_jobs=4).fit(X, AMOUNT))
    walked.clear()
    few, many = (model.run({"x": rows})["predict"] for rows in (X, np.r_[X, X]))
    assert walked == [200]
    assert few.tobytes() == many[:200].tobytes()


class Cautious(ensemble.RandomForestClassifier):
    def predict(self, X):
        return np.where(self.predict_proba(X).max(axis=1) > 0.9, super().predict(X), -1)


@pytest.mark.parametrize(
    ("estimator", "options"),
    [
        (Cautious(5, random_state=0), {}),
        (ensemble.GradientBoostingRegressor(n_estimators=3, init=Ridge()), {}),
        (histogram(categorical_features=[3]), {}),
        (forest(), {"treelite": False}),
    ],
    ids=["subclass", "own start", "categories", "turned off"],
)
def test_these_stay_with_scikit_learn(estimator, options, load, walked):
    model = load(estimator.fit(np.abs(X), CLASS), **options)
    assert assert_same_outcome(model, estimator, X)
    assert not walked


@pytest.mark.parametrize("case", ["forest", "histogram"])
@pytest.mark.parametrize(
    "fault",
    [lambda rows: np.nextafter(rows, np.inf, dtype=rows.dtype), np.nan_to_num],
    ids=["thresholds", "missing values"],
)
def test_a_treelite_that_differs_is_found_out_at_load(case, fault, load, monkeypatch, caplog):
    call, (estimator, features, targets) = LeafFinder.__call__, CASES[case]
    monkeypatch.setattr(LeafFinder, "__call__", lambda self, rows: call(self, fault(rows)))
    caplog.set_level(logging.INFO, "kserve_v2")
    model = load(estimator.fit(features, targets))
    assert "differs from scikit-learn's" in caplog.text
    assert assert_same_outcome(model, estimator, GAPS)


def test_it_works_without_treelite(load, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "treelite.core", None)
    caplog.set_level(logging.INFO, "kserve_v2")
    estimator = forest().fit(X, CLASS)
    assert assert_same_outcome(load(estimator), estimator, X)
    assert "Treelite is not used" in caplog.text


def test_the_option_is_true_or_false(load):
    with pytest.raises(LoadError, match="must be true or false"):
        load(forest().fit(X, CLASS), treelite="no")
