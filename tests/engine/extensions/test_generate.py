import http.client
import json
from contextlib import contextmanager

import pytest

from gates import held, rows
from harness import tensor, wait_for


def generate(server, model, body, route="generate"):
    return server.request("POST", f"/v2/models/{model}/{route}", body)


def events(reply):
    assert reply.headers["content-type"] == "text/event-stream; charset=utf-8"
    *blocks, rest = reply.body.split(b"\n\n")
    assert not rest
    return [json.loads(block.removeprefix(b"data: ")) for block in blocks]


@contextmanager
def calling(server, path, body):
    connection = http.client.HTTPConnection(server.http, timeout=60)
    try:
        connection.request("POST", f"/v2/models/{path}", json.dumps(body))
        yield connection
    finally:
        connection.close()


def outcomes(server, model, outcome):
    return server.metric("kserve_v2_requests_total", model=model, outcome=outcome)


@pytest.mark.parametrize("values", [[1, 2, 3, 4], [1, 2, 3, 4] * 2, [[1, 2, 3, 4]] * 2])
def test_the_rows_are_inferred_from_the_values(server, values):
    reply = generate(server, "add_sub", {"INPUT0": values, "INPUT1": values, "id": "a"}).json
    assert reply["OUTPUT0"] == [2, 4, 6, 8] * (1 if values == [1, 2, 3, 4] else 2)
    assert (reply["id"], reply["model_name"], reply["model_version"]) == ("a", "add_sub", "1")


def test_a_free_dimension_takes_the_values_and_one_value_is_a_scalar(server):
    reply = generate(server, "gated", {"x": [1, 2, 3], "times": 10}).json
    assert (reply["y"], reply["batch"]) == ([10, 20, 30], 1)


def test_other_keys_are_parameters(server):
    body = {"value": 1, "stream": False, "parameters": {"top": 0.5}}
    assert generate(server, "params", body).json["seen"] == ["stream=false", "top=0.5"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"INPUT0": [1, 2, 3], "INPUT1": [1, 2, 3]}, "INPUT0"),
        ({"INPUT0": [], "INPUT1": []}, "INPUT0"),
        ({"INPUT0": [1, 2, 3, 4]}, "INPUT1"),
        ({"INPUT0": {"a": 1}}, "INPUT0"),
        ({"INPUT0": [[1, 2, 3, 4], [1]]}, "INPUT0"),
        ({"stop": ["a"]}, "stop"),
        ({"id": 3}, "id"),
        ("[1", "JSON"),
    ],
)
@pytest.mark.parametrize("route", ["generate", "generate_stream"])
def test_a_bad_body_is_an_ordinary_error(server, body, words, route):
    reply = generate(server, "add_sub", body, route)
    assert reply.status == 400 and words in reply.error


@pytest.mark.parametrize(("count", "words"), [(0, "no reply"), (2, "several replies")])
def test_generate_takes_exactly_one_reply(server, count, words):
    assert generate(server, "ticker", {"count": 1}).json["tick"] == 0
    reply = generate(server, "ticker", {"count": count})
    assert reply.status == 400 and words in reply.error


@pytest.mark.parametrize("count", [0, 300])
def test_a_stream_has_an_event_for_each_reply(server, count):
    cancelled = outcomes(server, "ticker", "cancelled")
    reply = generate(server, "ticker", {"count": count}, "generate_stream")
    assert [event["tick"] for event in events(reply)] == list(range(count))
    assert outcomes(server, "ticker", "cancelled") == cancelled


def test_a_body_shaped_for_infer_gets_replies_of_that_shape(server):
    body = {"inputs": [tensor("count", "INT64", [2])], "outputs": [{"name": "tick"}]}
    replies = events(generate(server, "ticker", body, "generate_stream"))
    assert [each["outputs"] for each in replies] == [[tensor("tick", "INT64", [n])] for n in (0, 1)]


@pytest.mark.parametrize(
    ("count", "fail", "status"), [(0, "caller", 400), (0, "model", 500), (2, "model", 200)]
)
def test_an_error_is_the_last_event_and_sets_the_status_if_first(server, count, fail, status):
    reply = generate(server, "ticker", {"count": count, "fail": fail}, "generate_stream")
    *ticks, last = events(reply)
    assert (reply.status, len(ticks)) == (status, count) and "ran out" in last["error"]


def test_the_model_stops_when_its_caller_leaves(server, tmp_path):
    ended = tmp_path / "ended"
    with calling(server, "ticker/generate_stream", {"count": 10**12, "ended": str(ended)}) as call:
        reply = call.getresponse()
        assert b'"tick":0' in reply.readline()
        reply.close()
    wait_for(ended.exists, "the generator to be closed")


@pytest.mark.parametrize("route", ["generate", "generate_stream"])
def test_a_queued_request_leaves_with_its_caller(server, tmp_path, route):
    with held(server, "gated", tmp_path) as busy:
        with calling(server, f"gated/{route}", {"x": [1]}):
            wait_for(lambda: busy.depth == 1, "the request to queue")
        wait_for(lambda: busy.depth == 0, "the request to be dropped")
    assert server.post("gated", rows(1)).data["y"] == [2]


def test_a_slow_reader_holds_the_model_back_and_loses_nothing(server, tmp_path):
    count = 600
    body = {"count": count, "padding": 200_000, "progress": str(tmp_path)}
    with calling(server, "ticker/generate_stream", body) as call:
        reply = call.getresponse()
        for _ in range(100):  # Other calls are served meanwhile.
            assert server.post("gated", rows(1)).status == 200
        assert len(list(tmp_path.iterdir())) < count / 3
        ticks = [json.loads(line[6:])["tick"] for line in reply if line.strip()]
    assert ticks == list(range(count))
