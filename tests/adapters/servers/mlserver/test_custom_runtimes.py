import json
import uuid

import grpc
import pytest

from adapters.servers.mlserver.custom import body, lay_out, tagged, text
from adapters.servers.mlserver.peer import WIRES, answer, comparable, start_ours, stream
from harness import run, tensor, wait_for

X = tensor("x", "INT32", [1, 2])
JSON = {"content-type": "application/json"}
every_wire = pytest.mark.parametrize("wire", WIRES)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = lay_out(tmp_path_factory.mktemp("custom"), "typed", "content", "by-hand", "words")
    with start_ours(folder) as running:
        yield running


def outputs(reply):
    """Each output's shape, datatype, content type and data, with BYTES as text."""
    assert reply["status"] == 200, reply
    return {
        each["name"]: (
            each["shape"],
            each["datatype"],
            each.get("parameters", {}).get("content_type"),
            [value.decode() if isinstance(value, bytes) else value for value in each["data"]],
        )
        for each in comparable(reply["body"])["outputs"]
    }


def seen(reply):
    return json.loads(outputs(reply)["seen"][-1][0])


@every_wire
def test_each_input_is_decoded_by_its_content_type(server, wire):
    request = body(
        tagged("np", "n", "FP32", [1.5, None]),
        tagged("str", "s", "BYTES", ["é"]),
        tagged("base64", "b", "BYTES", ["AP8="]),
        tagged("shout", "own", "BYTES", ["hi"]),
        tensor("when", "BYTES", ["2024-05-01T12:00:00"]),  # typed by the settings
    )
    reply = answer(server, "content", request, wire)
    assert outputs(reply) == {
        "n": ([2, 1], "FP32", "np", [1.5, None]),
        "s": ([1, 1], "BYTES", "str", ["é"]),
        "b": ([1, 1], "BYTES", "base64", ["AP8="]),
        "own": ([1, 1], "BYTES", "str", ["HI"]),
        "when": ([1, 1], "BYTES", "datetime", ["2024-05-01T12:00:00"]),
    }
    assert json.loads(reply["body"]["parameters"]["seen"]) == [
        "array([1.5, nan], dtype=float32)",
        "['é']",
        r"[b'\x00\xff']",
        "['HI']",
        "[datetime.datetime(2024, 5, 1, 12, 0)]",
    ]


@every_wire
def test_columns_become_a_dataframe_and_come_back(server, wire):
    columns = (
        X,
        tagged("str", "s", "BYTES", ["a", "b"]),
        tagged("pd_json", "j", "BYTES", ["[1]", "{}"]),
    )
    reply = answer(server, "content", body(*columns, content_type="pd"), wire)
    assert reply["body"]["parameters"] == {"content_type": "pd", "seen": "DataFrame"}
    assert outputs(reply) == {
        "x": ([2, 1], "INT32", None, [1, 2]),
        "s": ([2, 1], "BYTES", "str", ["a", "b"]),
        "j": ([2, 1], "BYTES", "pd_json", ["[1]", "{}"]),
    }


def test_a_requested_output_chooses_its_codec(server):
    request = body(tagged("str", "s", "BYTES", ["hi"]))
    request["outputs"] = [{"name": "s", "parameters": {"content_type": "base64"}}]
    assert outputs(answer(server, "content", request)) == {
        "s": ([1, 1], "BYTES", "base64", ["aGk="])
    }


@every_wire
def test_decode_args_maps_inputs_by_name_and_the_rest_to_a_table(server, wire):
    request = body(X, tensor("words", "BYTES", ["a"]), tensor("age", "FP64", [1.5]))
    assert outputs(answer(server, "typed", request, wire)) == {
        "output-0": ([2, 1], "INT32", "np", [2, 4]),
        "output-1": ([1, 1], "BYTES", "str", ["A"]),
        "age": ([1, 1], "FP64", None, [3.0]),
    }


@pytest.mark.parametrize(
    ("model", "request_body", "words"),
    [
        ("typed", body(tensor("words", "BYTES", ["a"])), 'lacks the input "x"'),
        ("content", body(tensor("when", "BYTES", ["soon"])), '"when": element 0 must be an ISO'),
        ("content", body(X, tensor("y", "INT8", [1]), content_type="np"), "exactly one input"),
        ("content", body(X, content_type=5), "parameters.content_type"),
        ("content", body(tensor("x", "BF16", [1.0])), "datatype"),
    ],
)
def test_bad_input_is_a_400_that_names_it(server, model, request_body, words):
    reply = server.post(model, *request_body["inputs"], parameters=request_body["parameters"])
    assert (reply.status, words in reply.error) == (400, True), reply.body


@pytest.mark.parametrize(
    ("fail", "status", "code", "words"),
    [
        ("inference", 400, "INVALID_ARGUMENT", "that will not do"),
        (422, 422, "FAILED_PRECONDITION", "chosen status"),
        (200, 500, "INTERNAL", "chosen status"),
        ("crash", 500, "INTERNAL", "KeyError"),
    ],
)
def test_errors_keep_their_status(server, fail, status, code, words):
    for wire, expected in ("rest", status), ("grpc-raw", code):
        reply = answer(server, "by-hand", body(X, fail=fail), wire)
        assert reply["status"] == expected
        assert words in reply["error"]


@pytest.mark.parametrize(
    ("wire", "texts", "numbers"),
    [("rest", "['abc']", "[0.1, None]"), ("grpc-typed", "[b'abc']", "[0.10000000149011612, nan]")],
)
def test_data_has_the_python_values_of_its_wire(server, wire, texts, numbers):
    request = body(tensor("t", "BYTES", ["abc"], [3]), tensor("n", "FP32", [0.1, None]))
    reply = answer(server, "by-hand", request, wire)
    assert seen(reply)["inputs"] == [[[3], "BYTES", texts], [[2], "FP32", numbers]]
    shape, _, _, (document,) = outputs(reply)["seen"]
    assert shape == [len(document)]


@pytest.mark.parametrize(
    ("given", "shape", "datatype", "data"),
    [
        (("FP32", [2, 2], [[1, 2], [3, None]]), [2, 2], "FP32", [1, 2, 3, None]),
        (("UINT64", [2], [1, 2**64 - 1]), [2], "UINT64", [1, 2**64 - 1]),
        (("INT32", [1], [2.0]), [1], "INT32", [2]),
        (("INT32", [1], [1.5]), [1], "FP64", [1.5]),
        (("INT8", [1], [300]), [1], "INT64", [300]),
        (("FP32", [1], ["cat"]), [1], "BYTES", ["cat"]),
        (("BYTES", [1], "bare"), [1], "BYTES", ["bare"]),
        (("BOOL", [1], [1]), [1], "BOOL", [True]),
        (("FP64", [1], [1, 2]), [1], "FP64", [1, 2]),
    ],
)
def test_an_output_keeps_its_values_whatever_it_declares(server, given, shape, datatype, data):
    reply = json.dumps(dict(zip(("datatype", "shape", "data"), given, strict=True)))
    assert outputs(answer(server, "by-hand", body(X, reply=reply))) == {
        "y": (shape, datatype, None, data)
    }


def test_an_output_that_is_no_tensor_is_named(server):
    given = json.dumps({"datatype": "BYTES", "shape": [1], "data": [{"a": 1}]})
    reply = server.post("by-hand", X, parameters={"reply": given})
    assert reply.status == 500
    assert 'output "y": it holds dict' in reply.error


@every_wire
def test_headers_pass_both_ways(server, wire):
    sent = {"x-tenant": "acme", "authorization": "Bearer t"}
    reply = answer(server, "by-hand", body(X, headers="forged") | {"id": "7"}, wire, sent)
    expected = {"Ce-Id": "7", "Ce-Type": "io.seldon.serving.inference.request", **sent}
    assert expected.items() <= seen(reply)["headers"].items()
    expected = {"x-answer": "42", "ce-id": "7", "ce-modelid": "by-hand"}
    assert expected.items() <= reply["headers"].items()
    assert (reply["body"]["id"], reply["body"]["parameters"]) == ("7", {"count": 1})


def test_the_runtime_sees_its_artifact_nested_parameters_and_an_id(server):
    reply = answer(server, "by-hand", body(X, options={"top": [1, 2]}))
    assert seen(reply)["greeting"] == "hello"
    assert seen(reply)["options"] == {"options": {"top": [1, 2]}}
    assert uuid.UUID(reply["body"]["id"]) == uuid.UUID(seen(reply)["headers"]["Ce-Id"])
    assert "the greeting is loaded" in server.log


def test_logged_values_reach_the_metrics_page(server):
    def at_most(bound):
        return server.metric("inputs_seen_bucket", model_name="by-hand", model_version="", le=bound)

    assert server.post("by-hand", *(tensor(name, "INT8", [1]) for name in "abcdefg")).status == 200
    wait_for(lambda: at_most("7.5") - at_most("5.0") == 1, "the seven inputs to be counted", 20)


def test_metadata_comes_from_the_settings_and_from_load(server):
    content = server.get("/v2/models/content").json
    assert content["platform"] == "codecs"
    assert content["inputs"][0]["parameters"] == {"content_type": "datetime"}
    assert server.get("/v2/models/by-hand").json["outputs"] == [
        {"name": "seen", "datatype": "BYTES", "shape": [-1]}
    ]


def test_a_handler_gets_its_path_query_and_body(server):
    reply = server.request("POST", "/orders/north?times=3", {"count": 2})
    assert (reply.status, reply.json) == (200, {"count": 6, "note": None})
    reply = server.request("POST", "/sums", body(X), JSON)
    assert reply.data == {"sum": [3]}


def test_a_handler_may_use_the_raw_request_and_response(server):
    reply = server.request("PUT", "/reversed", b"\x00\xff", {"x-echo": "hi"})
    assert (reply.status, reply.body, reply.headers["x-echo"]) == (201, b"\xff\x00", "hi")
    assert reply.headers["content-type"] == "application/octet-stream"


@pytest.mark.parametrize(
    ("shop", "count", "status", "key"),
    [("closed", 1, 409, "error"), ("gone", 1, 410, "detail"), ("north", "x", 422, "detail")],
)
def test_a_handler_fails_with_its_own_status(server, shop, count, status, key):
    reply = server.request("POST", f"/orders/{shop}", {"count": count}, JSON)
    assert (reply.status, list(reply.json)) == (status, [key])


def test_a_runtime_joins_and_splits_requests_as_alibis_runtimes_do(server):
    def joined(*tensors):
        requests = [{"id": str(n), "inputs": [each]} for n, each in enumerate(tensors)]
        return server.request("POST", "/joined", requests, JSON)

    one, two = tensor("x", "INT32", [1, 2], [1, 2]), tensor("x", "INT32", [3, 4, 5, 6], [2, 2])
    assert joined(one, two).json == {
        "shape": [3, 2],
        "data": [1, 2, 3, 4, 5, 6],
        "parts": [["0", [1, 2], [1, 2]], ["1", [2, 2], [3, 4, 5, 6]]],
    }
    assert "cannot be joined" in joined(one, X).error


def test_pandas_is_not_imported_for_a_runtime_that_does_not_use_it(server):
    modules = server.get("/modules").json
    assert "mlserver.errors" in modules
    assert "pandas" not in modules


def words_of(replies):
    return [word for reply in replies for word in reply["outputs"][0]["data"]]


@pytest.mark.parametrize("route", ["infer_stream", "generate_stream"])
def test_rest_streams_a_reply_for_each_yield(server, route):
    replies = stream(server, "words", [text("a b c") | {"id": "s"}], route=route)
    assert (words_of(replies), [each["id"] for each in replies]) == (["a", "b", "c"], ["s"] * 3)
    assert replies[-1]["parameters"]["headers"]["Ce-Id"] == "s"


@pytest.mark.parametrize("wire", WIRES[1:])
def test_a_grpc_stream_feeds_all_its_messages_to_one_call(server, wire):
    replies = stream(server, "words", [text("a b") | {"id": "first"}, text("c " * 30)], wire)
    assert words_of(replies) == [b"a", b"b", *[b"c"] * 30]
    assert {each["id"] for each in replies} == {"first"}


def test_a_stream_ends_with_the_runtimes_error(server):
    with pytest.raises(grpc.RpcError, match="told to stop") as caught:
        stream(server, "words", [text("a stop")], "grpc-typed")
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_a_streaming_runtime_also_answers_whole_and_a_plain_one_streams_once(server):
    assert server.post("words", *text("a b")["inputs"]).data == {"output": ["a", "b"]}
    assert words_of(stream(server, "typed", [body(X)])) == [2, 4]


def test_a_runtime_whose_load_returns_false_is_not_ready(tmp_path):
    with start_ours(lay_out(tmp_path, "unready")) as server:
        assert server.get("/v2/models/unready/ready").status != 200
        reply = server.post("unready", X)
    assert (reply.status, "not ready" in reply.error) == (400, True)


def test_what_is_not_supplied_is_named_at_load(tmp_path):
    sources = {
        "import mlserver.grpc.converters": "mlserver.grpc is not available; kserve-v2 supplies",
        "from mlserver import MLServer": "cannot import name 'MLServer' from 'mlserver'; kserve",
        "class Runtime:\n def __init__(self, settings): ...": "must derive from mlserver.MLModel",
    }
    for index, source in enumerate(sources):
        (folder := tmp_path / f"m{index}").mkdir()
        (folder / "own.py").write_text(source)
        (folder / "model-settings.json").write_text('{"implementation": "own.Runtime"}')
    result = run("check", tmp_path)
    assert result.returncode == 1
    for words in sources.values():
        assert words in result.stdout
