"""The built-in runtimes against real MLServer's, on the same saved models."""

import json

import pytest

from harness import tensor
from mlserver_layout.peer import (
    WIRES,
    answer,
    assert_same,
    needs_mlserver,
    start_mlserver,
    start_ours,
    without_empty,
)
from mlserver_layout.runtime_models import (
    CITY,
    COLUMNS,
    FRAME,
    KINDS,
    ROWS,
    TENSORS,
    body,
    matrix,
    save_mlflow,
    save_tabular,
)

pytestmark = [needs_mlserver, pytest.mark.timeout(400)]

BOTH = ("predict", "predict_proba")
ANSWERED = [
    ("sk", body(matrix())),
    ("sk", body(matrix("FP32"), outputs=BOTH)),
    ("sk", body(tensor("x", "INT32", [5, 3, 1, 0], [1, 4]), content_type="np")),
    ("sk-line", body(matrix())),
    ("sk-line", body(matrix("FP32"))),
    ("sk-frame", body(*COLUMNS, CITY, content_type="pd")),
    ("sk-frame", body(*COLUMNS, CITY, outputs=BOTH[::-1], content_type="pd")),
    ("sk-scale", body(*COLUMNS)),
    ("sk-own", body(matrix())),
    ("xgb", body(matrix("FP32"))),
    ("xgb", body(matrix(), outputs=BOTH)),
    ("xgb", body(tensor("x", "FP32", [5, None, 1, 0], [1, 4]), outputs=BOTH)),
    ("xgb-frame", body(*COLUMNS, content_type="pd")),
    ("xgb-bare", body(matrix())),
    ("lgb", body(matrix("FP32"))),
    ("lgb", body(matrix(), outputs=["ignored"])),
    ("lgb-frame", body(*COLUMNS, content_type="pd")),
    ("ml-array", body(matrix())),
    ("ml-frame", body(*COLUMNS)),
    ("ml-unsigned", body(matrix(), content_type="np")),
    ("ml-tensors", body(*TENSORS)),
    ("ml-kinds", body(*KINDS)),
    ("ml-kinds", body(*KINDS, rate=3)),
]
REFUSED = [
    ("sk", body(matrix(), outputs=["score"])),
    ("sk", body(*COLUMNS)),
    ("sk-line", body(matrix(), outputs=["predict_proba"])),
    ("sk-scale", body(*COLUMNS, outputs=["transform", "predict_proba"])),
    ("xgb", body(matrix(), outputs=["transform"])),
    ("xgb-bare", body(matrix(), outputs=["predict_proba"])),
    ("lgb", body(*COLUMNS)),
]
MODELS = list(dict.fromkeys(model for model, _ in ANSWERED))
SPLIT = json.dumps({"dataframe_split": json.loads(FRAME.loc[ROWS].to_json(orient="split"))})


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    root = tmp_path_factory.mktemp("runtimes")
    save_tabular(root)
    for name in MODELS:
        if name.startswith("ml-"):
            save_mlflow(root, name)
    with start_ours(root) as ours, start_mlserver(root, MODELS) as real:
        yield ours, real


@pytest.fixture(scope="module")
def scoring_servers(tmp_path_factory):
    root = tmp_path_factory.mktemp("scoring")
    save_mlflow(root, "ml-frame")
    with start_ours(root) as ours, start_mlserver(root, ["ml-frame"]) as real:
        yield ours, real


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize(("model", "request_body"), ANSWERED)
def test_answers(servers, model, request_body, wire):
    assert_same(*servers, model, request_body, wire)


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize(("model", "request_body"), REFUSED)
def test_refusals(servers, model, request_body, wire):
    assert_same(*servers, model, request_body, wire, 400 if wire == "rest" else "INVALID_ARGUMENT")


@pytest.mark.parametrize("model", ["sk", "xgb", "lgb", "ml-array"])
def test_bad_data_is_400_where_mlserver_gives_500(servers, model):
    statuses = [answer(server, model, body(matrix(columns=3)))["status"] for server in servers]
    assert statuses == [400, 500]


@pytest.mark.parametrize("model", MODELS)
def test_metadata(servers, model):
    ours, real = (without_empty(server.get(f"/v2/models/{model}").json) for server in servers)
    assert ours == real


@pytest.mark.parametrize(
    ("method", "path", "content_type", "content", "status"),
    [
        ("GET", "/ping", "", None, 200),
        ("GET", "/health", "", None, 200),
        ("GET", "/version", "", None, 200),
        ("POST", "/invocations", "application/json", SPLIT, 200),
        ("POST", "/invocations", "text/csv; charset=UTF-8", FRAME.to_csv(index=False), 200),
        ("POST", "/invocations", "application/json", '{"inputs": {"a": [1.5]}}', 400),
        ("POST", "/invocations", "text/plain", "1", 400),
    ],
    ids=["ping", "health", "version", "json", "csv", "missing columns", "plain text"],
)
def test_mlflows_own_routes(scoring_servers, method, path, content_type, content, status):
    headers = {"content-type": content_type} if content_type else {}
    ours, real = (server.request(method, path, content, headers) for server in scoring_servers)
    assert (ours.status, real.status) == (status, status)
    assert ours.headers["content-type"] == real.headers["content-type"]
    assert ours.json == real.json if status == 200 else ours.json.keys() == real.json.keys()
