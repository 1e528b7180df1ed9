"""A table's answer is the one that its author gets at home, however the table is sent."""

import io
import json
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import lightgbm
import mlflow.pyfunc
import mlflow.sklearn
import numpy as np
import pandas as pd
import pytest
import tritonclient.grpc
import tritonclient.http
import xgboost
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array, Map
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

import table_steps
from harness import run, serve, tensor, triton_inputs, write_model
from kserve_v2 import LoadError
from kserve_v2_adapters.frameworks.sklearn.files import read_estimator

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CSV = {"Content-Type": "text/csv"}
THREAD = 'isolation = "thread"\n'
NULL = "(none)"


def people(seed, count, gaps=("income", "city", "member", "rooms", "seen")):
    """Records, in which some values of the columns in `gaps` are missing."""
    rng = np.random.default_rng(seed)
    records = []
    for _ in range(count):
        day = np.datetime64("2024-01-01") + rng.integers(700)
        record = {
            "age": int(rng.integers(18, 90)),
            "income": float(rng.choice([rng.integers(9), round(rng.uniform(0, 9), 2)])),
            "rooms": int(rng.integers(1, 4)),
            "city": str(rng.choice(["Oslo", " Oslo ", "Lima", "a,b"])),
            "member": bool(rng.integers(2)),
            "seen": str(day),
            "review": " ".join(rng.choice(["dull", "fine,", "great", "slow"], 3)),
        }
        records.append(record | {name: None for name in gaps if rng.uniform() < 0.2})
    return records


def frame_of(records):
    """As pandas reads them, but with its usual mark for a gap in a column that is all gaps too."""
    frame = pd.DataFrame(records)
    return frame.assign(
        **{n: c.where(c.notna(), np.nan) for n, c in frame.items() if c.dtype == object}
    )


TRAINING = frame_of(people(0, 120))
TARGET = np.random.default_rng(0).normal(size=120)


def encoder():
    return OneHotEncoder(handle_unknown="ignore")


def random_pipeline(seed):
    rng = np.random.default_rng(seed)
    own = FunctionTransformer
    choices = [
        [
            (make_pipeline(SimpleImputer(strategy=each), StandardScaler()), ["age", "income"])
            for each in ("mean", "median", "most_frequent")
        ],
        [
            (make_pipeline(SimpleImputer(strategy="most_frequent"), encoder()), ["city"]),
            (
                make_pipeline(SimpleImputer(strategy="constant", fill_value="?"), encoder()),
                ["city"],
            ),
            (OrdinalEncoder(encoded_missing_value=-1), ["city"]),
        ],
        [
            (make_pipeline(own(table_steps.spell), encoder()), ["rooms", "age", "member"]),
            (encoder(), ["member"]),
        ],
        [(own(table_steps.parse_month), ["seen"]), (own(table_steps.parse_leniently), ["seen"])],
        [(TfidfVectorizer(), "review"), ("drop", ["review"])],
    ]
    steps = [each[(seed + rng.integers(2) * (len(each) > 2)) % len(each)] for each in choices]
    return make_pipeline(make_column_transformer(*steps, sparse_threshold=0), Ridge())


def for_boosters(frame):
    columns = frame[["age", "income", "city", "rooms"]]
    kinds = {"city": ["Oslo", " Oslo ", "Lima", "a,b"], "rooms": [1, 2, 3]}
    return columns.assign(
        **{n: pd.Categorical(columns[n].tolist(), each) for n, each in kinds.items()}
    )


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    """The repository, and for each model what its author would call."""
    root, calls = tmp_path_factory.mktemp("tables"), {}

    def add(name, saved, call=None, toml=""):
        (root / name).mkdir()
        shutil.copy(table_steps.__file__, root / name)
        (root / name / "model.toml").write_text(THREAD + toml)
        joblib.dump(saved, root / name / "model.joblib")
        calls[name] = call or saved.predict

    batched = "max_batch_size = 64\nmax_delay_ms = 50\n"
    for seed in range(4):
        add(f"pipeline{seed}", random_pipeline(seed).fit(TRAINING, TARGET), toml=batched)
    texts = ["city", "rooms_text", "member_text"]
    later = make_column_transformer((encoder(), texts), (SimpleImputer(), ["income"]))
    whole = frame_of(people(0, 120, gaps=("income", "city")))
    add("own", make_pipeline(table_steps.Spell(), later, Ridge()).fit(whole, TARGET), toml=batched)
    add("documents", make_pipeline(TfidfVectorizer(), Ridge()).fit(TRAINING["review"], TARGET))
    add(
        "matrix",
        make_pipeline(SimpleImputer(), Ridge()).fit(TRAINING[["age", "income"]].values, TARGET),
    )
    hours = make_pipeline(FunctionTransformer(table_steps.hour), Ridge())
    hours.fit(HOURS, HOURS["seen"].dt.hour)
    add("hours", hours, toml='max_batch_size = 64\n[options]\ntimezone = "Europe/Oslo"')
    add("utc", hours, toml="max_batch_size = 64")

    table, few = for_boosters(TRAINING), {"n_estimators": 8, "n_jobs": 1}
    xgb = xgboost.XGBRegressor(**few, enable_categorical=True).fit(table, TARGET)
    small = {"min_child_samples": 3, "min_data_per_group": 3, "cat_smooth": 1, "verbose": -1}
    lgb = lightgbm.LGBMRegressor(**few, **small).fit(table, TARGET)
    for name, estimator, booster in ("xgb", xgb, xgb.get_booster()), ("lgb", lgb, lgb.booster_):

        def call(frame, estimator=estimator):
            return estimator.predict(for_boosters(frame))

        add(f"{name}-pickle", estimator, call, batched)
        add(f"{name}-booster", booster, call, batched)
        add(name, booster, call, batched)
        (root / name / "model.joblib").unlink()
        booster.save_model(root / name / {"xgb": "model.ubj", "lgb": "model.txt"}[name])

    scale = make_column_transformer((StandardScaler(), ["age"]), remainder="passthrough")
    scale.set_output(transform="pandas")
    for name, estimator in {
        "scaled": make_pipeline(scale, xgboost.XGBRegressor(**few, enable_categorical=True)),
        "vote": VotingRegressor([("xgb", xgb), ("lgb", lgb)]),
    }.items():
        estimator.fit(table, TARGET)
        add(name, estimator, lambda frame, own=estimator: own.predict(for_boosters(frame)), batched)
    grades = np.array(["low", "mid", "top"])[np.digitize(TARGET, [-0.5, 0.5])]
    graded = lightgbm.LGBMClassifier(**few, **small).fit(table, grades)
    add("grades-pickle", graded, toml=batched)
    add("grades", graded, toml='[options]\nclasses = ["low", "mid", "top"]')
    (root / "grades/model.joblib").unlink()
    graded.booster_.save_model(root / "grades/model.txt")

    pair = whole[["age", "rooms"]]
    for name, step, last in (
        ("by-position", table_steps.ByPosition(), Ridge()),
        ("by-name", table_steps.ByName(), lightgbm.LGBMRegressor(**few, **small)),
        ("sums", FunctionTransformer(table_steps.sum_numbers), Ridge()),
    ):
        add(name, make_pipeline(step, last).fit(pair, TARGET), toml=batched)

    for step in table_steps.month_after_day, table_steps.leading_day:
        dates = make_pipeline(FunctionTransformer(step), Ridge()).fit(DAY_FIRST, [1, 2, 4])
        add(step.__name__, dates, toml="max_batch_size = 0")

    steps = make_column_transformer(*(each[1:] for each in random_pipeline(0)[0].transformers[:2]))
    pipeline = make_pipeline(steps, Ridge()).fit(TRAINING[["age", "income", "city"]], TARGET)
    columns = Schema(
        [ColSpec("long", "age"), ColSpec("double", "income"), ColSpec("string", "city")]
    )
    for name, signature in ("mlflow", ModelSignature(columns)), ("unsigned", False):
        mlflow.sklearn.save_model(
            pipeline,
            root / name,
            signature=signature,
            pip_requirements=[],
            serialization_format="pickle",
        )
        (root / name / "model.toml").write_text(THREAD + batched)
        calls[name] = pipeline.predict
    towns = make_pipeline(encoder(), Ridge()).fit(TRAINING[["city"]], TARGET)
    mlflow.sklearn.save_model(
        towns, root / "towns", pip_requirements=[], serialization_format="pickle"
    )
    (root / "towns/model.toml").write_text(THREAD)
    calls["towns"] = towns.predict
    script = tmp_path_factory.mktemp("hinted") / "hinted.py"
    script.write_text(HINTED)
    mlflow.pyfunc.save_model(root / "hinted", python_model=str(script), pip_requirements=[])
    (root / "hinted/model.toml").write_text(THREAD)
    source = """
        class Gaps(Model):
            def predict(self, inputs, context):
                return {"y": ["a", None, "c", float("nan")]}
    """
    write_model(root / "gaps", source, THREAD)
    return root, calls


HINTED = """
import mlflow, pydantic
class Order(pydantic.BaseModel):
    count: int
    items: list[str]
class Own(mlflow.pyfunc.PythonModel):
    def predict(self, model_input: list[Order], params=None):
        return [each.count * len(each.items) for each in model_input]
mlflow.models.set_model(Own())
"""
DAY_FIRST = pd.DataFrame({"seen": ["31/12/2024", "03/05/2024", "11/02/2023"]})
HOURS = pd.DataFrame(
    {"seen": pd.date_range("2024-03-20", periods=40, freq="17h", tz="Europe/Oslo")}
)


@pytest.fixture(scope="module")
def server(homes):
    with serve(homes[0]) as running:
        yield running


def only(reply):
    assert reply.status == 200, reply.body
    [values] = reply.json.values()
    return values


def post(server, model, body, headers=None):
    body = body.encode() if isinstance(body, str) else body
    return server.request("POST", f"/predictions/{model}", body, headers)


def v1(server, model, body):
    return server.request("POST", f"/v1/models/{model}:predict", body)


def used(server, model, frame):
    """The columns that the model takes, as the tensors that can hold them."""
    names = [each["name"] for each in server.get(f"/v2/models/{model}").json["inputs"]]
    return frame if model in ("own", "unsigned") else frame[names]


def over_v2(server, model, frame, wire):
    arrays = {
        name: np.array([each if each == each else NULL for each in column], object)
        if name in ("city", "seen", "review")
        else column.to_numpy()
        for name, column in used(server, model, frame).items()
    }
    if wire == "json":
        datatypes = {"O": "BYTES", "f": "FP64", "i": "INT64", "b": "BOOL"}
        tensors = [
            tensor(
                name,
                datatypes[array.dtype.kind],
                [None if x == NULL else x for x in array.tolist()],
            )
            for name, array in arrays.items()
        ]
        [values] = server.post(model, *tensors).data.values()
        return values
    module = getattr(tritonclient, wire)
    inputs = triton_inputs(module, arrays)
    for each in (each for each in inputs if each.datatype() == "BYTES"):
        if wire == "grpc":
            each._get_tensor().parameters["null_value"].string_param = NULL
        else:
            each._parameters["null_value"] = NULL
    with module.InferenceServerClient(getattr(server, wire)) as client:
        result = client.infer(model, inputs)
    return result.as_numpy("output" if model in ("mlflow", "unsigned") else "predict")


def ways(server, model, records):
    """Each way to send the records, with the frame that pandas would make of it."""
    frame = frame_of(records)
    text = frame.to_csv(index=False)
    sparse = [
        records[0],
        *({k: v for k, v in each.items() if v is not None} for each in records[1:]),
    ]
    split = {"columns": list(frame), "data": [list(each.values()) for each in records]}
    lists = {name: [each[name] for each in records] for name in frame}
    yield "records", frame, lambda: only(post(server, model, records))
    yield "absent keys", frame, lambda: only(v1(server, model, {"instances": sparse}))
    yield "csv", pd.read_csv(io.StringIO(text)), lambda: only(post(server, model, text, CSV))
    yield "to_dict", frame, lambda: only(post(server, model, frame.to_dict()))
    yield "lists", frame, lambda: only(v1(server, model, {"inputs": lists}))
    yield "split", frame, lambda: only(post(server, model, frame.to_dict("split")))
    yield "dataframe_split", frame, lambda: only(v1(server, model, {"dataframe_split": split}))
    yield (
        "dataframe_records",
        frame,
        lambda: only(post(server, model, {"dataframe_records": records})),
    )
    if frame["member"].dtype == bool:  # No datatype holds booleans with gaps.
        for wire in ("json", "http", "grpc"):
            yield wire, frame, lambda wire=wire: over_v2(server, model, frame, wire)


MODELS = [f"pipeline{seed}" for seed in range(4)] + ["own", "mlflow", "unsigned", "scaled", "vote"]
MODELS += [library + ending for library in ("xgb", "lgb") for ending in ("", "-pickle", "-booster")]


@pytest.mark.parametrize("model", MODELS)
def test_the_answer_is_the_one_at_home_on_every_route_alone_and_batched(server, homes, model):
    cases = []
    for seed, gaps in enumerate([("income", "city", "seen"), ("city", "member", "rooms"), ()]):
        records = people(MODELS.index(model) * 10 + seed + 1, 12 - 4 * seed, gaps)
        # The models differ in which gaps go which way.
        cases += list(ways(server, model, records))[(seed + MODELS.index(model)) % 3 :: 3]
    home = homes[1][model]

    def hold(case, expected):
        np.testing.assert_allclose(case[2](), expected, rtol=1e-6, atol=1e-9, err_msg=case[0])

    answers = {id(frame): frame for _, frame, _ in cases}
    answers = {key: home(frame) for key, frame in answers.items()}
    expected = [answers[id(frame)] for _, frame, _ in cases]
    for case, answer in list(zip(cases, expected, strict=True))[MODELS.index(model) % 3 :: 3]:
        hold(case, answer)
    with ThreadPoolExecutor(len(cases)) as callers:
        list(callers.map(hold, cases, expected))


RECORD = people(1, 1, gaps=())[0]


def without(name, **more):
    return {key: value for key, value in RECORD.items() if key != name} | more


@pytest.mark.parametrize("model", ["pipeline0", "xgb-pickle", "lgb", "mlflow"])
def test_one_record_may_lack_a_column_and_have_an_id(server, homes, model):
    expected = homes[1][model](frame_of([RECORD, RECORD | {"city": None}]))[1:]
    for record in without("city", id=7), RECORD | {"city": None}:
        np.testing.assert_allclose(only(post(server, model, record)), expected, rtol=1e-6)


def test_own_code_gets_the_callers_order_only_if_it_reads_by_position(server, homes):
    frame = pd.DataFrame({"age": [20, 45, 80], "rooms": [3, 1, 2]})
    for model, sent in ("by-position", frame), ("by-name", frame[["rooms", "age"]]):
        for answer in (
            only(post(server, model, sent.to_dict("records"))),
            server.infer(model, {name: each.to_numpy() for name, each in sent.items()})["predict"],
        ):
            np.testing.assert_allclose(answer, homes[1][model](frame))


@pytest.mark.parametrize("orient", ["index", "table"])
def test_a_frames_index_is_not_a_column(server, homes, orient):
    frame = pd.DataFrame({"age": [30, 41], "income": [2.5, 7.0]})
    answer = only(post(server, "matrix", frame.to_json(orient=orient)))
    np.testing.assert_allclose(answer, homes[1]["matrix"](frame.values))


def test_an_ip_address_is_not_a_number_with_thousands_marks(server, homes):
    text = "age,rooms\n30,192.168.100.200\n"
    expected = homes[1]["sums"](pd.read_csv(io.StringIO(text)))
    np.testing.assert_allclose(only(post(server, "sums", text, CSV)), expected)


def test_a_model_with_no_signature_takes_a_table_of_one_column(server, homes):
    cities = ["Oslo", None, "Lima"]
    expected = homes[1]["towns"](frame_of({"city": cities}))
    for body in [{"city": each} for each in cities], [[each] for each in cities]:
        np.testing.assert_allclose(only(post(server, "towns", body)), expected)


def test_records_are_the_objects_of_an_mlflow_type_hint(server):
    orders = [{"count": 2, "items": ["a", "b"]}, {"count": 5, "items": ["c"]}]
    for body in orders, {"inputs": orders}, {"dataframe_records": orders}:
        assert only(post(server, "hinted", body)) == [4, 5]
    assert only(v1(server, "hinted", {"instances": orders})) == [4, 5]
    assert only(post(server, "hinted", orders[0])) == [4]


def test_numbers_may_be_text_and_generate_takes_a_gap(server, homes):
    record = RECORD | {"city": None}
    [expected] = homes[1]["pipeline0"](frame_of([RECORD, record]))[1:]
    spelled = record | {name: str(record[name]) for name in ("age", "income")}
    assert only(post(server, "mlflow", spelled)) == only(post(server, "mlflow", record))
    reply = server.request("POST", "/v2/models/pipeline0/generate", record)
    assert reply.json["predict"] == pytest.approx(expected)


@pytest.mark.parametrize("model", ["xgb-pickle", "xgb-booster", "lgb-pickle", "scaled"])
def test_a_pickled_booster_explains_as_its_library_does(server, homes, model):
    records, saved = people(5, 6), joblib.load(homes[0] / model / "model.joblib")
    rows = for_boosters(frame_of(records))
    if model == "scaled":
        rows, saved = saved[0].transform(rows), saved[1]
    if model == "lgb-pickle":
        expected = saved.predict(rows, pred_contrib=True)
    else:
        booster = saved if model == "xgb-booster" else saved.get_booster()
        data = xgboost.DMatrix(rows, enable_categorical=True)
        expected = booster.predict(data, pred_contribs=True)
    reply = server.request("POST", f"/v1/models/{model}:explain", {"instances": records}).json
    assert reply["contributions_columns"] == [*rows, "bias"]
    np.testing.assert_allclose(reply["explanations"], expected, atol=1e-6)


def test_a_saved_booster_answers_with_the_classes_that_its_option_names(server, homes):
    records, path = people(6, 9), "/predictions/%s?outputs=predict,predict_proba,contributions"
    saved, pickled = (
        server.request("POST", path % model, records).json for model in ("grades", "grades-pickle")
    )
    assert saved["predict"] == homes[1]["grades"](for_boosters(frame_of(records))).tolist()
    assert saved["predict_proba_columns"] == ["low", "mid", "top"]
    assert saved == pickled


def dated(*days):
    return [RECORD | {"seen": day} for day in days]


@pytest.mark.parametrize(
    ("model", "body", "words"),
    [
        (
            "pipeline0",
            [RECORD, without("city", ctiy="Oslo")],
            'row 1 has "ctiy", but not the column "city"',
        ),
        ("pipeline0", without("age", Age=3), '"Age", but not the column "age"'),
        ("pipeline0", [RECORD, {"id": 1}], "row 1 has none of the model's columns"),
        ("pipeline0", RECORD | {"age": "old"}, '"age": it takes numbers'),
        ("pipeline0", dated(1717113600000), 'date_format="iso"'),
        ("pipeline1", dated(1717113600000), 'date_format="iso"'),
        ("hours", dated(1717113600000), 'date_format="iso"'),
        ("pipeline0", dated("01/02/2025"), "the day or the month first"),
        ("hours", dated("31/01/2025", "01/31/2025"), "has the day first"),
        ("hours", dated("2024-10-27 02:30"), "when the clocks change"),
        ("xgb-pickle", RECORD | {"city": "Rome"}, "Rome"),
        ("documents", "text\ngood\n\nbad\n", "line 3 of the CSV file is empty"),
        ("documents", 'text\ngood\n""\nbad\n', "row 1 is missing"),
        ("matrix", "a,b\n1,2\n,\n3,4\n", "line 3 of the CSV file is empty"),
        ("documents", {"instances": []}, "there are no rows"),
        ("matrix", ",\n3,4\n", "line 1 of the CSV file is empty"),
        ("unsigned", "30,2.5,Oslo\n41,3,Lima\n", "line 1 of the CSV file may be a header or a row"),
        ("xgb", "city,age,income,rooms\nLima,0,0,\nOslo,0,0,\nTotal,0,0,\n", "line 4"),
    ],
)
def test_a_doubt_is_a_400_that_names_it(server, model, body, words):
    reply = post(server, model, body, CSV if isinstance(body, str) else None)
    assert reply.status == 400, reply.body
    assert words in reply.error


def test_a_column_settles_the_order_of_day_and_month_for_its_own_request(server, homes):
    spellings = {
        ("01.02.2025", "31.12.2025"): ("2025-02-01", "2025-12-31"),
        ("01/02/2025", "12/31/2025"): ("2025-01-02", "2025-12-31"),
        ("2025-03-04 10:00", None): ("2025-03-04", None),
    }
    together = threading.Barrier(len(spellings) + 1)

    def send(days):
        together.wait(60)
        return post(server, "pipeline0", dated(*days))

    with ThreadPoolExecutor(together.parties) as callers:
        *replies, doubtful = callers.map(send, [*spellings, ["03/04/2025"]])
    assert doubtful.status == 400
    for reply, days in zip(replies, spellings.values(), strict=True):
        np.testing.assert_allclose(only(reply), homes[1]["pipeline0"](frame_of(dated(*days))))


@pytest.mark.parametrize("model", ["month_after_day", "leading_day"])
def test_code_that_expects_the_day_first_gets_dates_as_they_were_sent(server, homes, model):
    answer = only(post(server, model, DAY_FIRST.to_dict("records")))
    np.testing.assert_allclose(answer, homes[1][model](DAY_FIRST))


def test_the_timezone_option_keeps_the_hour_and_its_lack_is_logged_once(server, homes):
    local = HOURS["seen"].dt.strftime("%d.%m.%Y %H:%M").to_frame().to_csv(index=False)
    for body in (
        HOURS.to_json(orient="records", date_format="iso"),
        HOURS.to_csv(index=False),
        local,
    ):
        np.testing.assert_allclose(only(post(server, "hours", body)), homes[1]["hours"](HOURS))
        assert post(server, "utc", body).status == 200
    assert server.log.count("dates with an offset") == 1


def test_no_row_of_a_file_is_dropped_in_silence(server, homes):
    for first, values in {"true,false": [1, 0], "NA,NA": [np.nan] * 2, "5,": [5, np.nan]}.items():
        expected = homes[1]["matrix"]([values, [3, 4]])
        np.testing.assert_allclose(only(post(server, "matrix", f"{first}\n3,4\n", CSV)), expected)
    text = "People\n\n{0}\nLima,1,2,1\n{0}\nOslo,3,4,2\nTotal,4,6,\n".format(
        "city,age,income,rooms"
    )
    reply = post(server, "xgb", text, CSV)
    assert (len(only(reply)), reply.headers["x-skipped-lines"]) == (2, "1, 5, 7")


@pytest.mark.parametrize("headers", [CSV, None])
def test_a_file_of_documents_has_an_answer_for_each_row(server, homes, headers):
    texts = ["dull, slow", "review", "great\nfine", "fine " * 30_000]
    text = pd.DataFrame({"review": texts}).to_csv(index=False)
    np.testing.assert_allclose(
        only(post(server, "documents", text, headers)), homes[1]["documents"](texts)
    )


@pytest.mark.parametrize("key", ["instances", "inputs", "review"])
def test_json_of_no_stated_type_is_not_scored_as_one_document(server, homes, key):
    texts = ["dull", "great"]
    answer = only(post(server, "documents", {key: texts}))
    np.testing.assert_allclose(answer, homes[1]["documents"](texts))


def test_a_gap_in_a_text_output_is_null_or_empty(server):
    x = tensor("x", "FP32", [1])
    assert (
        server.post("gaps", x).data["y"]
        == only(post(server, "gaps", {"x": 1}))
        == ["a", None, "c", None]
    )
    for over in ("http", "grpc"):
        assert server.infer("gaps", {"x": np.ones(1)}, over=over)["y"].tolist() == [
            b"a",
            b"",
            b"c",
            b"",
        ]


def test_one_mlflow_folder_answers_at_invocations_with_nested_columns(tmp_path):
    (tmp_path / "model.py").write_text(
        "import mlflow, pandas as pd\n"
        "class Own(mlflow.pyfunc.PythonModel):\n"
        "    def predict(self, context, model_input, params=None):\n"
        "        x = model_input\n"
        "        size = x['tags'].map(len) + x['scores'].map(len) + sum(params['more'])\n"
        "        return pd.DataFrame({'size': size, 'hour': x.seen.dt.hour, 'tags': x.tags})\n"
        "mlflow.models.set_model(Own())\n"
    )
    columns = [
        ColSpec(Array(DataType.string), "tags"),
        ColSpec(Map(DataType.double), "scores"),
        ColSpec("datetime", "seen"),
    ]
    params = ParamSchema([ParamSpec("more", "long", [0], (-1,))])
    signature = ModelSignature(Schema(columns), Schema([ColSpec("long")]), params)
    folder = tmp_path / "own"
    mlflow.pyfunc.save_model(
        folder, python_model=str(tmp_path / "model.py"), signature=signature, pip_requirements=[]
    )
    (folder / "model.toml").write_text(THREAD + '[options]\ntimezone = "Asia/Tokyo"')
    seen = "2024-05-31T01:00:00Z"
    records = [
        {"tags": ["a", "b"], "scores": {"x": 0.5}, "seen": seen},
        {"tags": ["c"], "scores": {"y": 1.5}, "seen": seen},
    ]
    frame = pd.DataFrame(records)
    split = {"columns": list(frame), "data": frame.values.tolist()}
    with serve(folder) as server:
        assert server.get("/ping").status == 200
        assert [each["name"] for each in server.get("/v2/models/own").json["outputs"]] == [
            "size",
            "hour",
            "tags",
        ]
        for form in (
            {"dataframe_records": records},
            {"dataframe_split": split},
            {"instances": records},
            {"inputs": frame.to_dict("list")},
        ):
            reply = server.request("POST", "/invocations", form | {"params": {"more": [4, 6]}})
            assert only(reply) == [
                {"size": 13, "hour": 10, "tags": ["a", "b"]},
                {"size": 12, "hour": 10, "tags": ["c"]},
            ]
        text = frame.assign(
            tags=frame["tags"].map(json.dumps), scores=frame["scores"].map(json.dumps)
        )
        assert len(only(server.request("POST", "/invocations", text.to_csv(index=False), CSV))) == 2
        assert post(server, "own", records[0]).json == {
            "size": [3],
            "hour": [10],
            "tags": ['["a","b"]'],
        }


def test_a_scripts_classes_are_found_without_running_the_script(tmp_path):
    (tmp_path / "train.py").write_text(
        "import math\nFACTOR = math.floor(3.5)\nX = open('no such file')\n"
        "class Triple:\n    def predict(self, X):\n        return X * FACTOR\n"
        "raise SystemExit('training again')\n"
    )
    (tmp_path / "model.pkl").write_bytes(b"c__main__\nTriple\n)R.")
    assert read_estimator(tmp_path / "model.pkl").predict(2) == 6
    assert not hasattr(sys.modules["__main__"], "Triple")


@pytest.mark.parametrize(
    "change",
    [
        "RATES.update(a=2)",
        "for key in 'ab':\n    RATES[key] = 2",
        "RATES |= {'a': 2}",
        "if __name__ == '__main__':\n    RATES = {'a': 2}",
        "def main():\n    global RATES\n    RATES = {'a': 2}",
    ],
)
def test_a_script_that_changes_what_its_class_reads_is_refused(tmp_path, change):
    (tmp_path / "train.py").write_text(
        f"import random\nrandom.seed(0)\nRATES = {{}}\n{change}\n"
        "class Rate:\n    def predict(self, X):\n        return RATES.get(X, random.random())\n"
    )
    (tmp_path / "model.pkl").write_bytes(b"c__main__\nRate\n)R.")
    with pytest.raises(LoadError, match=r"train\.py, line 4: this may change RATES"):
        read_estimator(tmp_path / "model.pkl")


def test_check_calls_each_model(tmp_path):
    source = """
        class Own(Model):
            inputs = [TensorSpec("x", "FP32", [-1])]

            def predict(self, inputs, context):
                %s
    """
    bodies = {
        "good": "return inputs",
        "broken": "return {'y': 1 / 0}",
        "picky": "raise InvalidRequest('no')",
    }
    for name, body in bodies.items():
        write_model(tmp_path / name, source % body, THREAD)
    result = run("check", tmp_path)
    assert result.returncode == 1
    for words in (
        "served      good",
        "cannot run  broken",
        "served      picky",
        "  untested  it has no example, and a call with made-up inputs failed: no",
        "2 served, 1 cannot run",
    ):
        assert words in result.stdout
