"""Models that send any number of responses."""

import pytest

from adapters.servers.triton.servers import add_model, control, ints, probe, stream, streamed
from harness import tensor, wait_for


def counted(n):
    return [{"I": [i]} for i in range(n)]


@pytest.mark.parametrize("model", ["count", "relay"])
@pytest.mark.parametrize("n", [0, 1, 300])
def test_responses_come_in_order(server, model, n):
    assert streamed(server, model, ints("N", [n])) == counted(n)


def test_the_final_flag_may_come_with_a_response(server):
    assert streamed(server, "count", ints("N", [2]), parameters={"end": "response"}) == counted(3)


@pytest.mark.parametrize("end", ["error", "error, then more"])
def test_an_error_follows_the_responses_before_it(server, end):
    replies = streamed(server, "count", ints("N", [2]), parameters={"end": end})
    assert replies == [*counted(2), {"error": "out of numbers"}]


def test_raising_ends_the_request(server):
    (reply,) = streamed(server, "count", ints("N", [2]), parameters={"end": "raise"})
    assert "cannot count" in reply["error"]


def test_sending_after_the_final_flag_raises(server, tmp_path):
    parameters = {"end": "twice", "report": str(tmp_path / "raised")}
    assert streamed(server, "count", ints("N", [1]), parameters=parameters) == counted(1)
    wait_for((tmp_path / "raised").exists, "the second send to raise")


def test_a_sender_hears_that_its_caller_has_left(server, tmp_path):
    with stream(server) as opened:
        parameters = {"end": "cancelled", "report": str(tmp_path / "heard")}
        opened.send("count", ints("N", [1]), parameters=parameters)
        assert opened.read() == ({"I": [0]}, False)
    wait_for((tmp_path / "heard").exists, "the model to hear")


def test_a_model_cancels_a_stream_that_it_asked_for(ours, tmp_path):
    options = {"parameters": {"end": "cancelled", "report": str(tmp_path / "heard")}}
    start = f'call("count", [], {options}, N=np.array([1], "i4")).exec(decoupled=True)'
    assert probe(ours, f'seen(next(kept.setdefault("stream", {start})))') == {"I": [0]}
    probe(ours, 'kept["stream"].cancel()')
    wait_for((tmp_path / "heard").exists, "the model to hear")


def test_async_calls_overlap(server):
    with stream(server) as first, stream(server) as second:
        first.send("relay", ints("N", [1]), parameters={"meet": True})
        second.send("relay", ints("N", [2]), parameters={"meet": True})
        assert (first.read_to_end(), second.read_to_end()) == (counted(1), counted(2))


def test_plain_infer_is_refused(server):
    assert server.post("count", tensor("N", "INT32", [1])).status == 501


def test_an_iterative_sequence_runs_until_it_is_not_rescheduled(server, threads):
    def count_down(n):
        return streamed(server, "iterative", ints("N", [[n]]))

    lengths = [0, 1, 40, 7, 25, 3]
    assert list(threads.map(count_down, lengths)) == [counted(n + 1)[::-1] for n in lengths]


def test_callers_who_leave_give_up_their_places_in_an_iterative_model(ours):
    for _ in range(5):
        with stream(ours) as opened:
            opened.send("iterative", ints("N", [[10**9]]))
            assert opened.read() == ({"I": [10**9]}, False)
    assert streamed(ours, "iterative", ints("N", [[0]])) == counted(1)


def test_an_iterative_model_with_string_ids_is_given_them(ours, repository):
    add_model(repository, "named_steps", like="iterative", edit=("TYPE_UINT64", "TYPE_STRING"))
    assert control(ours, "load", "named_steps").status == 200
    assert streamed(ours, "named_steps", ints("N", [[1]])) == counted(2)[::-1]
    (refusal,) = streamed(ours, "named_steps", ints("N", [[1]]), sequence_id=5)
    assert "a string" in refusal["error"]


def test_an_iterative_model_with_implicit_state_is_refused(ours, repository):
    state = 'state { input_name: "a" output_name: "b" data_type: TYPE_INT32 dims: 1 } oldest'
    add_model(repository, "kept_steps", like="iterative", edit=("oldest", state))
    assert "keep the state in the model" in control(ours, "load", "kept_steps").error
    control(ours, "unload", "kept_steps")
