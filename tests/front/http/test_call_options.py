"""The query and `Accept`, on each route that takes plain bodies."""

import csv
import io
import json

import numpy as np
import pytest
import tritonclient.grpc

from harness import tensor
from kserve_v2.protocol.protobuf import message_class

X = [[0.25, 0.75], [1.0, 2.0]]
COLUMNS = ["no", 'a, "b"']
DEFAULTS = {"threshold": 0.5, "strict": False, "timeout": "never"}
AS_CSV = {"Accept": "text/csv"}
ROUTES = {
    "predictions": "/predictions/{}",
    "v1": "/v1/models/{}:predict",
    "generate": "/v2/models/{}/generate",
}
on_every_route = pytest.mark.parametrize("route", ROUTES)


def call(server, route, query="", headers=None, model="scorer", **inputs):
    inputs = inputs or {"x": X}
    body = {"inputs": inputs} if route == "v1" else inputs
    headers = {"Content-Type": "application/json", **(headers or {})}
    return server.request("POST", ROUTES[route].format(model) + query, body, headers)


def rows_of(reply):
    assert reply.status == 200, reply.body
    assert reply.headers["content-type"] == "text/csv; charset=utf-8"
    return list(csv.reader(io.StringIO(reply.body.decode(), newline="")))


def seen(server, route, query):
    return json.loads(rows_of(call(server, route, "?outputs=seen" + query, AS_CSV))[1][0])


@pytest.mark.parametrize("query", ["", "?trace=%ff&threshold=0.5"])
def test_a_caller_who_asks_for_nothing_gets_the_default_outputs(server, query):
    assert call(server, "predictions", query).body == b'{"over":[false,true]}'
    assert call(server, "v1", query).body == b'{"predictions":[false,true]}'
    assert list(call(server, "generate", query).json) == ["model_name", "model_version", "over"]


@pytest.mark.parametrize("query", ["?outputs=over,shares", "?outputs=over&outputs=shares,+over"])
def test_the_query_chooses_outputs_and_their_columns_are_named(server, query):
    named = {"shares_columns": COLUMNS}
    assert call(server, "predictions", query).json == {"over": [False, True], "shares": X, **named}
    rows = [{"over": False, "shares": X[0]}, {"over": True, "shares": X[1]}]
    assert call(server, "v1", query).json == {"predictions": rows, **named}
    flat = call(server, "generate", query).json
    assert (flat["shares"], flat["shares_columns"]) == (X[0] + X[1], COLUMNS)


def test_a_model_whose_outputs_are_not_checked_gives_only_those_named(server):
    reply = call(server, "predictions", "?outputs=c,a", model="unchecked")
    assert reply.body == b'{"c":[[3,4]],"a":[1]}'
    reply = call(server, "predictions", "?outputs=d", model="unchecked")
    assert reply.status == 400 and '"d": no such output' in reply.error


@on_every_route
def test_a_declared_key_sets_its_parameter_and_others_stay_in_the_query(server, route):
    assert seen(server, route, "")[0] == DEFAULTS
    given, query = seen(server, route, "&threshold=1&top_k=3&strict=TRUE&timeout=n%C3%A9&trace=7")
    assert json.dumps(given) == json.dumps(
        {"threshold": 1.0, "top_k": 3, "strict": True, "timeout": "né"}
    )
    assert query["trace"] == "7"


def test_parameters_in_a_body_are_typed_and_get_defaults_too(server):
    path, body = "/v1/models/scorer:predict", {"instances": X, "parameters": {"threshold": 0}}
    assert server.request("POST", path, body).json == {"predictions": [True, True]}
    assert server.request("POST", path + "?threshold=0.0", body).status == 200
    reply = server.request("POST", path + "?threshold=2", body)
    assert reply.status == 400 and "both 0 and 2.0" in reply.error
    reply = server.request("POST", path, body | {"parameters": {"threshold": True}})
    assert reply.status == 400 and '"threshold" must be a number' in reply.error
    x = {"x": np.array(X, np.float32)}
    answer = server.infer("scorer", x, ["seen"], parameters={"top_k": 2, "other": "a"})
    assert json.loads(answer["seen"][0])[0] == DEFAULTS | {"top_k": 2, "other": "a"}


@on_every_route
@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("threshold=0,9", '"threshold" must be a number, like 0.5, got "0,9"'),
        ("threshold=nan", "must be a number"),
        ("top_k=2.5", '"top_k" must be a whole number'),
        ("top_k=" + "9" * 30, '"top_k" must be a whole number'),
        ("strict", '"strict" must be true or false'),
        ("timeout=%ff", "not UTF-8"),
        ("top_k=1&top_k=2", "both 1 and 2"),
        ("outputs=over,proba", '"proba": no such output; the model has "over", "shares"'),
        ("outputs=", "is empty"),
    ],
)
def test_a_bad_query_is_named(server, route, query, words):
    reply = call(server, route, "?" + query)
    assert reply.status == 400 and words in reply.error


def test_a_stream_takes_the_query(server):
    reply = server.request("POST", "/v2/models/scorer/generate_stream?threshold=0", {"x": X})
    assert json.loads(reply.body.removeprefix(b"data: "))["over"] == [True, True]


def test_outputs_may_not_be_named_in_two_ways(server):
    body = {"inputs": [tensor("x", "FP32", X)], "outputs": [{"name": "over"}]}
    reply = server.request("POST", "/v2/models/scorer/generate?outputs=shares", body)
    assert reply.status == 400 and "name them once" in reply.error


def test_the_metadata_the_console_and_openapi_list_what_is_declared(server):
    declared = {
        "threshold": {"type": "number", "default": 0.5},
        "top_k": {"type": "integer"},
        "strict": {"type": "boolean", "default": False},
        "timeout": {"type": "string", "default": "never"},
    }
    about = server.get("/v2/models/scorer").json
    assert about["parameters"] == declared
    assert about["outputs"][1]["parameters"] == {"columns": COLUMNS}
    view = server.get("/ui/api/model?name=scorer").json
    assert view["parameters"] == [{"name": name, **each} for name, each in declared.items()]
    paths = server.get("/openapi.json").json["paths"]
    for path in ROUTES.values():
        listed = {
            p["name"]: p["schema"] for p in paths[path.format("scorer")]["post"]["parameters"]
        }
        assert listed == {"outputs": {"type": "string"}, **declared}
        assert path.format("add") not in paths


def test_the_metadata_over_grpc_has_them_as_json_text(server):
    with tritonclient.grpc.InferenceServerClient(server.grpc) as client:
        stock = client.get_model_metadata("scorer")
    about = message_class("inference.ModelMetadataResponse").FromString(stock.SerializeToString())
    assert json.loads(about.parameters["top_k"].string_param) == {"type": "integer"}
    assert json.loads(about.outputs[1].parameters["columns"].string_param) == COLUMNS


@on_every_route
def test_csv_has_a_row_for_each_row(server, route):
    assert rows_of(
        call(server, route, "?outputs=over,shares", AS_CSV, x=[[0.1, None], [1, 2]])
    ) == [
        ["over", "shares_no", 'shares_a, "b"'],
        ["False", "0.1", ""],
        ["True", "1.0", "2.0"],
    ]


@pytest.mark.parametrize(
    ("accept", "kind"),
    [
        ("Text/CSV; charset=utf-8", "text/csv"),
        ("*/*, text/csv", "text/csv"),
        ("application/json;q=0.5, text/csv", "text/csv"),
        ("application/json, text/csv", "application/json"),
        ("text/csv;q=0", "application/json"),
        ("text/csv;q=0.1, */*", "application/json"),
    ],
)
def test_accept_is_weighed(server, accept, kind):
    assert call(server, "v1", headers={"Accept": accept}).headers["content-type"].startswith(kind)


def test_csv_cells_stay_text(server):
    same = ["a,b", 'say "hi"', "two\nlines", "", "né", "-1", "+", "007"]
    formulas = ["=1+1", "@SUM(A1)", "-2+3", "+cmd"]
    reply = call(server, "predictions", "", AS_CSV, "echo_thread", **{"=t": same + formulas})
    assert rows_of(reply) == [[each] for each in ["'=t", *same, *("'" + f for f in formulas)]]


def test_long_replies_come_in_pieces_with_every_value(server):
    x = np.random.default_rng(0).normal(size=(6000, 2)).astype(np.float32)
    reply = call(server, "v1", "?outputs=shares", AS_CSV, x=x.tolist())
    assert reply.headers["transfer-encoding"] == "chunked"
    np.testing.assert_array_equal(np.array(rows_of(reply)[1:], float).astype(np.float32), x)
    many = [[1, 2]] * 140_000
    reply = server.request("POST", "/v1/models/scorer:explain?outputs=shares", {"instances": many})
    assert reply.headers["transfer-encoding"] == "chunked"
    expected = {"predictions": many, "shares_columns": COLUMNS}
    assert reply.json == expected | {"explanations": [[-1, -2]] * len(many)}


def test_one_item_is_one_row_and_what_is_no_table_is_refused(server):
    one = call(server, "predictions", "", AS_CSV, "unchecked", x=[1])
    assert rows_of(one) == [["a", "b", "c_0", "c_1"], ["1", "2", "3", "4"]]
    for model, x, words in [
        ("unchecked", X, '2 rows were sent, but output "a" has the shape [1]'),
        ("echo_thread", [{"b64": "/w=="}], "not UTF-8"),
        ("echo_thread", [[0] * 20_000], "20000 columns"),
    ]:
        reply = call(server, "predictions", "", AS_CSV, model, x=x)
        assert reply.status == 406 and words in reply.error


@on_every_route
def test_a_header_names_the_version_that_answered(server, route):
    assert call(server, route, model="versioned", x=1).headers["x-model-version"] == "10"
    older = "versioned/2" if route == "predictions" else "versioned/versions/2"
    assert call(server, route, model=older, x=1).headers["x-model-version"] == "2"
    assert call(server, route, model="unchecked", x=1).headers["x-model-version"] == "mine"


def test_only_a_model_with_contributions_explains(server):
    reply = server.request("POST", "/v1/models/scorer:explain", {"instances": [[1, 2]]})
    assert reply.json == {"predictions": [True], "explanations": [[-1, -2]]}
    reply = server.request("POST", "/v1/models/pairs:explain", {"instances": X})
    assert reply.status == 501 and '"contributions"' in reply.error


@pytest.mark.parametrize(
    "image", [b"\xff\xd8\xff\xe0\0\x10JFIF\0\x81\n", b"\x89PNG\r\n\x1a\n\0\x81"]
)
def test_an_image_is_told_what_a_model_of_numbers_takes(server, image):
    form = b'--b\r\nContent-Disposition: form-data; name="x"\r\n\r\n%b\r\n--b--\r\n' % image
    for body, kind in [
        (image, "image/jpeg"),
        (image, "application/x-www-form-urlencoded"),
        (form, "multipart/form-data; boundary=b"),
    ]:
        reply = server.request("POST", "/predictions/scorer", body, {"Content-Type": kind})
        assert reply.status == 400 and "CSV" not in reply.error
        assert 'an image, but the model takes "x" (FP32 [-1, 2])' in reply.error
