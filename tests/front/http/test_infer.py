"""Inference with JSON tensors."""

import codecs
import json
import re

import pytest

from front.http.raw_http import ECHO, ask, infer_body, post
from harness import tensor
from protocol.samples import DTYPES, assert_same, extremes, from_plain, plain

A, B = tensor("a", "INT32", [[5, 7]]), tensor("b", "INT32", [[1, 2]])


@pytest.mark.parametrize("model", ["echo", "echo_thread"])
def test_every_datatype_comes_back_flat_and_exact(server, model):
    reply = server.post(model, *(tensor(name, name, plain(extremes(name))) for name in DTYPES))
    assert list(reply.data) == list(DTYPES)
    for output in reply.json["outputs"]:
        got = from_plain(output["datatype"], output["data"], output["shape"])
        assert_same(got, extremes(output["name"]))


@pytest.mark.parametrize(
    ("datatype", "sent", "expected"),
    [
        ("INT32", "[2.0,true]", "[2,1]"),
        ("BOOL", "[0,1]", "[false,true]"),
        ("FP16", "[0.5,2049]", "[0.5,2048.0]"),
        ("BF16", "[1.25,257]", "[1.25,256.0]"),
        ("FP64", "[0.30000000000000004,5e-324]", "[0.30000000000000004,5e-324]"),
        ("FP32", "[null,NaN]", "[null,null]"),
        ("BF16", '["NaN",-Infinity]', '[null,"-Infinity"]'),
        ("FP64", '[Infinity,"-Infinity"]', '["Infinity","-Infinity"]'),
    ],
)
def test_values_are_read_generously_and_written_strictly(server, datatype, sent, expected):
    body = json.dumps({"inputs": [tensor("x", datatype, "DATA", [2])]}).replace('"DATA"', sent)
    assert f'"data":{expected}' in server.request("POST", ECHO, body).body.decode()


@pytest.mark.parametrize(
    ("shape", "data"), [([], [7]), ([], 7), ([3], [1, 2, 3]), ([0], []), ([2, 0], [[], []])]
)
def test_rank_is_kept(server, shape, data):
    assert (
        server.post("echo", tensor("x", "INT8", data, shape)).json["outputs"][0]["shape"] == shape
    )


def test_unset_fields_may_be_null_and_are_left_out_of_the_reply(server):
    entry = tensor("x", "INT8", [1])
    unset = {"id": None, "parameters": None, "outputs": None, "model_name": "other"}
    reply = server.post("echo", entry | {"parameters": None, "unknown": 1}, **unset)
    assert reply.json == {"model_name": "echo", "model_version": "1", "outputs": [entry]}


def test_the_id_is_echoed(server):
    assert server.post("echo", id='é\r\n"🙂').json["id"] == 'é\r\n"🙂'


@pytest.mark.parametrize(
    ("asked", "sent"),
    [
        ([], ["sum", "difference"]),
        (["half", "sum"], ["half", "sum"]),
        (["difference", "sum", "difference"], ["difference", "sum"]),
    ],
)
def test_outputs_come_once_each_in_the_order_asked(server, asked, sent):
    expected = {"sum": [6, 9], "difference": [4, 5], "half": [2.5, 3.5]}
    reply = server.post("add", B, A, outputs=[{"name": name} for name in asked])
    got = [(output["name"], output["data"]) for output in reply.json["outputs"]]
    assert got == [(name, expected[name]) for name in sent]


@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "application/octet-stream"])
def test_the_content_type_and_a_byte_order_mark_are_ignored(server, kind):
    reply = server.request("POST", ECHO, codecs.BOM_UTF8 + infer_body(), {"Content-Type": kind})
    assert reply.data == {"x": [1]}


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"datatype": "STRING"}, 'unknown datatype "STRING"'),
        ({"datatype": None}, '"datatype" is missing'),
        ({"shape": "-1"}, '"shape" must be a list'),
        ({"shape": [-1]}, "shape holds -1"),
        ({"shape": [True]}, "shape holds true"),
        ({"shape": [1] * 33}, "33 dimensions"),
        ({"shape": [2, 2], "data": [1, 2, 3]}, "needs 4 values, got 3"),
        ({"shape": [2**32, 2**32], "data": []}, f"needs {2**64} values, got 0"),
        ({"shape": [0, 2**62], "data": []}, "too large"),
        ({"shape": [2, 2], "data": [[1], [2, 3, 4]]}, "ragged"),
        ({"shape": [2, 3], "data": [[1, 2], [3, 4], [5, 6]]}, "nested as [3, 2]"),
        ({"data": None}, 'no "data"'),
        ({"data": [300]}, "300"),
        ({"data": [1.5]}, "1.5"),
        ({"data": ["12"]}, '"12"'),
        ({"data": [None]}, "null"),
        ({"datatype": "BOOL", "data": [2]}, "true or false"),
        ({"datatype": "BYTES", "data": [5]}, "takes strings"),
        ({"datatype": "BYTES", "data": [None]}, "takes strings"),
        ({"datatype": "FP32", "data": ["1.5"]}, "takes numbers"),
        ({"datatype": "FP32", "data": [1e39]}, "cannot hold"),
        ({"datatype": "FP16", "data": [70000]}, "cannot hold"),
        ({"parameters": {"p": []}}, 'parameter "p"'),
    ],
)
def test_a_bad_tensor_is_named_with_its_fault(server, change, fault):
    reply = server.post("echo", tensor("x", "INT8", [1]) | change)
    assert reply.status == 400
    assert 'input "x"' in reply.error and fault in reply.error


@pytest.mark.parametrize(
    ("inputs", "fault"),
    [
        ([A], '"b": it is missing'),
        ([A, B, B], '"b": it is given twice'),
        ([A, B, B | {"name": "c"}], '"c": no such input'),
        ([A, B | {"datatype": "INT64"}], '"b": the model takes INT32, got INT64'),
        ([A, tensor("b", "INT32", [1, 2])], '"b": the model takes shape [-1, 2]'),
        ([A, tensor("b", "INT32", [[1, 2, 3]])], '"b": the model takes shape [-1, 2]'),
        ([A, tensor("b", "INT32", [[1, 2], [3, 4]])], '"b": it has 2 rows, but "a" has 1'),
        ([tensor(name, "INT32", [], [0, 2]) for name in "ab"], '"a": shape [0, 2] has no rows'),
    ],
)
def test_inputs_are_held_against_the_specs(server, inputs, fault):
    reply = server.post("add", *inputs)
    assert reply.status == 400
    assert fault in reply.error


@pytest.mark.parametrize("model", ["add", "echo"])
def test_an_unknown_output_is_400(server, model):
    reply = server.post(model, A, B, outputs=[{"name": "product"}])
    assert reply.status == 400
    assert 'output "product"' in reply.error


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        (b"", "not valid JSON"),
        (b'{"inputs": []} x', "not valid JSON"),
        (b'{"inputs": [], "id": "\xff"}', "not valid JSON"),
        (b'{"inputs": [], "id": "\\ud800", "x": NaN}', "not valid JSON"),
        (b"[]", "JSON object"),
        (b"{}", '"inputs"'),
        (b'{"inputs": [1]}', '"name"'),
        (b'{"inputs": [], "id": 7}', '"id"'),
        (b'{"inputs": [], "outputs": ["y"]}', '"outputs"'),
        (b'{"inputs": [], "parameters": {"p": {}}}', 'parameter "p"'),
    ],
)
def test_a_bad_body_is_400(server, body, fault):
    reply = server.request("POST", ECHO, body)
    assert (reply.status, reply.headers["content-type"]) == (400, "application/json")
    assert fault in reply.error


def test_a_model_chooses_its_status_and_its_traceback_stays_in_the_log(server):
    refused = server.post("mirror", parameters={"refuse": 422})
    assert (refused.status, refused.error) == (422, "not today")
    crashed = server.post("mirror", parameters={"crash": True})
    assert (crashed.status, crashed.error) == (500, "ValueError: the weights are damp")


def test_a_streaming_model_points_to_the_stream(server):
    reply = server.post("count_thread")
    assert reply.status == 501
    assert "ModelStreamInfer" in reply.error


@pytest.mark.parametrize("pipelined", [False, True])
def test_headers_query_and_parameters_go_both_ways(server, pipelined):
    parameters = {"one": 1, "real": 1.0, "yes": True, "big": 2**64 - 1, "header": "a\r\nx-b: é"}
    body = {
        "inputs": [tensor("x", "INT8", [1]) | {"parameters": {"content_type": "np"}}],
        "outputs": [{"name": "seen", "parameters": {"binary_data": False, "top": 3}}],
        "parameters": parameters | {"binary_data_output": False},
    }
    lines = ["X-Tenant: a", "X-Tenant: é", "Authorization: Bearer secret", "Cookie: secret"]
    path = "/v2/models/mirror/versions/1/infer?q=a%20b&empty="
    reply = ask(server, post(json.dumps(body).encode(), *lines, path=path), pipelined)
    seen = json.loads(reply.data["seen"][0])
    assert seen["headers"]["x-tenant"] == "a, é"
    assert b"secret" not in reply.body
    assert seen["query"] == {"q": "a b", "empty": ""}
    assert repr(seen["parameters"]) == repr(reply.json["parameters"]) == repr(parameters)
    assert seen["input_parameters"] == {"x": {"content_type": "np"}}
    assert seen["output_parameters"] == {"seen": {"top": 3}}
    assert reply.headers["x-answer"] == "a%0D%0Ax-b: %C3%A9"
    timing = r"queue;dur=\d+\.\d+, compute;dur=\d+\.\d+, tokenize;dur=1"
    assert re.fullmatch(timing, reply.headers["server-timing"])
