import io
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from ts.torch_handler.request_envelope.kservev2 import KServev2Envelope

from adapters.servers.torchserve.archives import VERSION_HANDLER, archive, form
from harness import serve, tensor, wait_for

JSON, TEXT = {"Content-Type": "application/json"}, {"Content-Type": "text/plain"}
ECHO = """
def handle(data, context):
    return data and [{name: repr(value) for name, value in row.items()} for row in data]
"""
CONTEXT = """
from ts.metrics.dimension import Dimension
from ts.utils.util import PredictionException
from helper import WORD

class Handler:
    def initialize(self, context):
        self.note = open("note.txt").read()

    def handle(self, data, context):
        order = data[0].get("body")
        if order == b"refuse":
            raise PredictionException("not for you", 403)
        if order == b"teapot":
            context.set_response_status(418, "short and stout")
            context.set_response_content_type(0, "text/html")
            context.set_response_header(0, "X-Tea", "green")
            context.metrics.add_counter("Cups", 2, dimensions=[Dimension("Leaf", "green")])
            return ["<p>tea"]
        if order == b"set":
            return [{1}]
        if order == b"bytes":
            return [b"\\xff\\x00"]
        return [{
            "files": [WORD, self.note],
            "header": context.get_request_header(0, "X-Tenant"),
            "id": context.get_request_id(0),
            "yaml": context.model_yaml_config,
            "batch_size": context.system_properties["batch_size"],
            "name": context.model_name,
        }]
"""
BATCHED = """
import os, time

def handle(data, context):
    if data is None:
        return None
    words = [row.pop("body") for row in data]
    if words[0].startswith("/"):  # Hold the worker until the test removes this file.
        open(words[0], "w").close()
        while os.path.exists(words[0]):
            time.sleep(0.01)
    if "bad" in words:
        raise ValueError("a bad word")
    return [[word, len(data)] for word in words if word != "dropped"]
"""
LINEAR = """
import torch
from ts.torch_handler.base_handler import BaseHandler

class Linear(BaseHandler):
    def preprocess(self, data):
        return torch.tensor([row.get("data") or row.get("body") for row in data])

    def postprocess(self, rows):
        wants_tensor = self.context.get_request_header(0, "as-tensor")
        return list(rows) if wants_tensor else super().postprocess(rows)
"""
NETWORK = """
import torch

class Network(torch.nn.Linear):
    def __init__(self):
        super().__init__(2, 2, bias=False)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    store = tmp_path_factory.mktemp("deployment") / "store"
    archive(store, "echo", ECHO).rename(store / "named-otherwise.mar")
    files = {"helper.py": "WORD = 'imported'", "note.txt": "opened"}
    flag = "--extra-files=helper.py,note.txt"
    archive(store, "context", CONTEXT, flag, config="handler: {colour: red}", files=files)
    # A lone caller who waited for this delay would time out.
    archive(store, "batched", BATCHED, config="{batchSize: 4, maxBatchDelay: 600000}")
    archive(store / "inside", "versions", VERSION_HANDLER, version="2.0")
    archive(store, "versions", VERSION_HANDLER, "--archive-format=no-archive")
    (store / "linear").mkdir()
    (store / "linear/handler.py").write_text(LINEAR)
    (store / "linear/model.py").write_text(NETWORK)
    (store / "linear/model-config.yaml").write_text("batchSize: 4")
    torch.save({"weight": torch.tensor([[2.0, 0], [1, 1]])}, store / "linear/weights.pth")
    weights = f"--serialized-file={store / 'linear/weights.pth'}"
    archive(store, "packed", LINEAR, weights, "--model-file=net.py", files={"net.py": NETWORK})
    (store.parent / "config.properties").write_text(
        'models={\\\n  "context": {"1.0": {"batchSize": 3, "minWorkers": 2}}\\\n}\n'
    )
    with serve(store) as running:
        yield running


def predict(server, model, body=b"", headers=None):
    return server.request("POST", f"/predictions/{model}", body, headers)


@pytest.mark.parametrize(
    ("body", "headers", "row"),
    [
        (b"\xff", {}, {"body": bytearray(b"\xff")}),
        (b"[1]", {"Content-Type": "application/json; charset=utf-8"}, {"body": [1]}),
        (b"[1", JSON, {"body": bytearray(b"[1")}),
        ("né".encode(), TEXT, {"body": "né"}),
        (
            b"a=x+y&b=%ff",
            {"Content-Type": "application/x-www-form-urlencoded"},
            {"a": bytearray(b"x y"), "b": bytearray(b"\xff")},
        ),
        (
            *form(("a", b"1"), ("b", b"2", "image/png"), ("c", b"3", "application/json")),
            {"a": bytearray(b"1"), "b": bytearray(b"2"), "c": 3},
        ),
    ],
)
def test_data_has_torchserves_forms(server, body, headers, row):
    expected = {name: repr(value) for name, value in row.items()}
    assert predict(server, "echo", body, headers).json == expected


def test_the_query_string_adds_keys_and_json_is_indented(server):
    reply = server.request("PUT", "/predictions/echo/1.0?top=3", "hi", TEXT)
    assert reply.body.decode() == json.dumps({"top": "bytearray(b'3')", "body": "'hi'"}, indent=2)


def test_a_broken_form_is_the_callers_fault(server):
    body, headers = form(("a", b"1"))
    reply = predict(server, "echo", body[:-12], headers)
    assert (reply.status, "cut short" in reply.error) == (400, True)


def test_the_context_describes_the_model_and_the_request(server):
    assert predict(server, "context", headers={"X-Tenant": "t", "X-Request-Id": "7"}).json == {
        "files": ["imported", "opened"],
        "header": "t",
        "id": "7",
        "yaml": {"handler": {"colour": "red"}},
        "batch_size": 3,
        "name": "context",
    }
    config = server.get("/v2/models/context/config").json
    assert config["instance_group"][0]["count"] == 2


def test_a_handler_sets_status_headers_and_metrics(server):
    reply = predict(server, "context", b"teapot")
    assert (reply.status, reply.body) == (418, b"<p>tea")
    assert (reply.headers["content-type"], reply.headers["x-tea"]) == ("text/html", "green")
    wait_for(lambda: b"Cups" in server.request("GET", "/metrics", port=server.metrics_port).body)
    assert server.metric("Cups_total", Leaf="green", ModelName="context") == 2
    over_v2 = server.post("context", tensor("body", "BYTES", ["teapot"]))
    assert (over_v2.status, over_v2.error) == (418, "short and stout")


def test_results_and_errors(server):
    assert predict(server, "context", b"bytes").body == b"\xff\x00"
    refused, unfit = predict(server, "context", b"refuse"), predict(server, "context", b"set")
    assert (refused.status, refused.error) == (403, "not for you")
    assert (unfit.status, "fit in JSON" in unfit.error) == (500, True)


@pytest.mark.parametrize(("pinned", "answers"), [(None, b"10.0"), ("9.0", b"9.0")])
def test_the_default_version_is_the_pinned_one_or_the_highest(tmp_path, pinned, answers):
    versions = ("9.0", "10.0", "9.5")
    for version in versions:
        archive(tmp_path / "store" / version, "versions", VERSION_HANDLER, version=version)
    models = {"versions": {each: {"defaultVersion": each == pinned} for each in versions}}
    (tmp_path / "store/config.properties").write_text(f"models={json.dumps(models)}\n")
    with serve(tmp_path / "store") as server:
        assert predict(server, "versions").body == answers
        assert predict(server, "versions/9.5").body == b"9.5"


def test_versions_are_the_manifests(server):
    assert predict(server, "versions/1.0").body == b"1.0"
    assert predict(server, "versions").body == b"2.0"
    assert server.get("/ping").json == {"status": "Healthy"}


def in_one_batch(server, gate, words):
    with ThreadPoolExecutor(len(words) + 1) as callers:
        callers.submit(predict, server, "batched", str(gate), TEXT)
        try:
            wait_for(gate.exists)
            replies = [callers.submit(predict, server, "batched", word, TEXT) for word in words]
            wait_for(lambda: server.metric("kserve_v2_queue_depth", model="batched") == len(words))
        finally:
            gate.unlink()
    return [reply.result() for reply in replies]


def test_callers_share_a_call_and_a_lone_one_does_not_wait(server, tmp_path):
    assert predict(server, "batched", "alone", TEXT).json == ["alone", 1]
    replies = in_one_batch(server, tmp_path / "gate", "abcd")
    assert [reply.json for reply in replies] == [[word, 4] for word in "abcd"]


@pytest.mark.parametrize(("word", "error"), [("bad", "a bad word"), ("dropped", "0 results for 1")])
def test_one_request_fails_alone_and_answers_do_not_shift(server, tmp_path, word, error):
    guilty, *others = in_one_batch(server, tmp_path / "gate", [word, *"abc"])
    assert (guilty.status, error in guilty.error) == (500, True)
    assert [reply.json[0] for reply in others] == list("abc")


@pytest.mark.parametrize("over", ["http", "grpc"])
def test_v2_bytes_are_fields(server, over):
    inputs = {"a": np.array([b"\xff", b"2"], object), "b": np.array([b"3", b"4"], object)}
    rows = server.infer("echo", inputs, over=over)["output"]
    assert [json.loads(row) for row in rows] == [
        {"a": "bytearray(b'\\xff')", "b": "bytearray(b'3')"},
        {"a": "bytearray(b'2')", "b": "bytearray(b'4')"},
    ]


def test_v2_gives_only_the_outputs_that_are_named(server):
    inputs = tensor("x", "INT32", [1]), tensor("y", "INT32", [2])
    assert list(server.post("echo", *inputs, outputs=[{"name": "y"}]).data) == ["y"]
    unknown = server.post("echo", *inputs, outputs=[{"name": "z"}])
    assert (unknown.status, "no output 'z'" in unknown.error) == (400, True)


def test_a_long_v2_request_keeps_to_the_batch_size(server):
    words = tensor("body", "BYTES", list("abcde")) | {"parameters": {"content_type": "text/plain"}}
    rows = [json.loads(row) for row in server.post("batched", words).data["output"]]
    assert rows == [["a", 4], ["b", 4], ["c", 4], ["d", 4], ["e", 1]]
    uneven = server.post("batched", words, tensor("other", "BYTES", ["x"]))
    assert (uneven.status, "same number" in uneven.error) == (400, True)


def test_v2_numbers_come_as_the_real_envelope_gives_them(server):
    inputs = [tensor("x", "INT32", [1, 2, 3, 4], [2, 2]), tensor("word", "BYTES", ["né"])]
    seen = server.post("echo", *inputs).data
    envelope = KServev2Envelope(None)
    envelope.context = SimpleNamespace()
    for row in envelope.parse_input([{"body": {"inputs": inputs}}]):
        assert json.loads(seen[row["name"]][0]) == {key: repr(each) for key, each in row.items()}


@pytest.mark.parametrize("over", ["http", "grpc"])
def test_a_base_handler_answers_with_tensors(server, over):
    x = np.array([[1, 2], [3, 4]], np.float32)
    assert server.infer("linear", {"x": x}, over=over)["x"].tolist() == [[2, 3], [6, 7]]


@pytest.mark.parametrize("model", ["linear", "packed"])
def test_a_base_handler_answers_predictions(server, model):
    assert predict(server, model, "[1.0, 2.0]", JSON).json == [2, 3]
    saved = predict(server, model, "[1.0, 2.0]", JSON | {"as-tensor": "1"}).body
    assert torch.load(io.BytesIO(saved)).tolist() == [2, 3]
