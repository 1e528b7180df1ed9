"""The built-in runtimes against real MLServer's, on the same saved models.

MLServer's answers come from a recording, unless KSERVE_V2_PEERS is set.
"""

import json

import pytest

from adapters.servers.mlserver.peer import (
    WIRES,
    assert_same,
    mlserver,
    stable_answer,
    start_ours,
    without_empty,
)
from adapters.servers.mlserver.runtime_models import (
    CITY,
    COLUMNS,
    FRAME,
    KINDS,
    ROWS,
    TENSORS,
    body,
    matrix,
    run_in_threads,
    save_mlflow,
    save_tabular,
)
from harness import tensor
from recordings import both, get_json

pytestmark = pytest.mark.timeout(400)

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
    run_in_threads(root)
    with start_ours(root) as ours, mlserver("runtimes", root, MODELS) as real:
        yield ours, real


@pytest.fixture(scope="module")
def scoring_servers(tmp_path_factory):
    root = tmp_path_factory.mktemp("scoring")
    save_mlflow(root, "ml-frame")
    with start_ours(root) as ours, mlserver("mlflow_routes", root, ["ml-frame"]) as real:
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
    replies = both(*servers, stable_answer, model, body(matrix(columns=3)))
    assert [reply["status"] for reply in replies] == [400, 500]


@pytest.mark.parametrize("model", MODELS)
def test_metadata(servers, model):
    ours, real = map(without_empty, both(*servers, get_json, f"/v2/models/{model}"))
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
    def call_route(server, *request):
        reply = server.request(*request)
        body = reply.json if reply.status == 200 else sorted(reply.json.keys())
        return {"status": reply.status, "type": reply.headers["content-type"], "body": body}

    headers = {"content-type": content_type} if content_type else {}
    ours, real = both(*scoring_servers, call_route, method, path, content, headers)
    assert ours["status"] == status
    assert ours == real


def test_mlflows_own_routes_score_rows_and_refuse_bad_json(scoring_servers):
    server, _ = scoring_servers

    def invoke(content, content_type):
        return server.request("POST", "/invocations", content, {"content-type": content_type})

    rows = FRAME.loc[ROWS]
    records = {"dataframe_records": rows.to_dict("records")}
    assert invoke(records, "application/json").json == {"predictions": [0, 1, 2]}
    assert invoke(rows.to_csv(index=False), "text/csv").json == {"predictions": [0, 1, 2]}
    for content in ("{", "[1]", b"\xff", '{"inputs": {"a": [1.5]}}'):
        assert invoke(content, "application/json").status == 400
    assert [server.get(path).json for path in ("/ping", "/health")] == ["\n", "\n"]
    assert server.get("/version").json.startswith("3.")
