"""Callers who share a batch do not hurt each other."""

from concurrent.futures import ThreadPoolExecutor

from faults.callers import depth
from gates import held
from harness import wait_for


def together(caller, folder, *requests):
    """The answers to requests that all waited in the queue at once."""
    with ThreadPoolExecutor(len(requests)) as threads, held(caller.server, "gated", folder):
        calls = [threads.submit(caller.ask, "gated", x, **more) for x, more in requests]
        wait_for(lambda: depth(caller.server, "gated") == len(requests))
    return [call.result() for call in calls]


def test_only_the_request_that_raises_fails(caller, tmp_path):
    guilty, *others = together(caller, tmp_path, *[([[value]], {}) for value in range(-1, 7)])
    assert guilty.status == 500
    assert "poison in [[-1]]" in guilty.error
    assert [answer["y"] for answer in others] == [[2 * value] for value in range(7)]


def test_more_rows_than_the_limit_are_split_and_rejoined(caller):
    answer = caller.ask("gated", [[value] for value in range(30)])
    assert answer["y"] == list(range(0, 60, 2))
    assert max(answer["batch"]) == 8


def test_mixed_shapes_get_their_own_answers(caller, tmp_path):
    answers = together(caller, tmp_path, ([[1, 2]], {}), ([[3, 4, 5]], {}), ([[6, 7]], {}))
    assert [answer["y"] for answer in answers] == [[2, 4], [6, 8, 10], [12, 14]]
    assert [answer["batch"] for answer in answers] == [[2], [1], [2]]


def test_mixed_parameters_get_their_own_answers(caller, tmp_path):
    answers = together(caller, tmp_path, *[([[1]], {"times": times}) for times in (3, 5, 3)])
    assert [answer["y"] for answer in answers] == [[3], [5], [3]]
    assert [answer["batch"] for answer in answers] == [[2], [1], [2]]


def test_a_lone_caller_does_not_wait_for_company(caller):
    """The model's delay is ten minutes, which outlasts the client."""
    assert [caller.ask("patient", [[value]])["y"] for value in range(3)] == [[0], [2], [4]]


def test_requests_with_one_id_get_their_own_answers(server_for, tmp_path):
    with held(server_for("rest"), "gated", tmp_path) as model:
        entry = {"name": "x", "datatype": "INT64", "shape": [1, 1]}
        calls = [model.queue({**entry, "data": [value]}, id="1") for value in (3, 4)]
    replies = [call.result() for call in calls]
    assert [(each.json["id"], each.data["y"]) for each in replies] == [("1", [6]), ("1", [8])]
