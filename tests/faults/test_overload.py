"""More work than the server can do, and callers who leave or stop reading."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from faults.callers import caller_of, depth
from faults.memory import MIB, Growth
from front.grpc.calls import open_stream, raw_request
from gates import held
from harness import wait_for

every_way = pytest.mark.parametrize("over", ["rest", "fast", "aio"])


@every_way
def test_the_excess_is_refused_at_once_and_the_server_recovers(server, caller, tmp_path):
    with ThreadPoolExecutor(20) as threads, held(server, "narrow", tmp_path):
        calls = [threads.submit(caller.ask, "narrow", [[value]]) for value in range(20)]
        wait_for(lambda: sum(call.done() for call in calls) == 16, "the refusals")
        assert {call.result().status for call in calls if call.done()} == {503}
        accepted = {value: call for value, call in enumerate(calls) if not call.done()}
    assert [call.result()["y"] for call in accepted.values()] == [[2 * each] for each in accepted]
    assert caller.ask("narrow", [[1]])["y"] == [2]


def test_a_queue_is_bounded_in_bytes(server_for, tmp_path):
    server, x = server_for("fast"), np.zeros((1, 60 * MIB // 8), np.int64)
    with caller_of(server) as caller, held(server, "gated", tmp_path):
        with ExitStack() as callers:
            for count in range(1, 9):
                callers.enter_context(caller.leaving("gated", x))
                wait_for(lambda count=count: depth(server, "gated") == count)
            assert caller.ask("gated", x).status == 503
        wait_for(lambda: depth(server, "gated") == 0)


@every_way
def test_the_work_of_callers_who_left_never_runs(server, caller, tmp_path):
    """Their value would end the worker."""
    with held(server, "gated", tmp_path) as model:
        with ExitStack() as callers:
            for _ in range(5):
                callers.enter_context(caller.leaving("gated", [[-2]]))
            wait_for(lambda: model.depth == 5)
        wait_for(lambda: model.depth == 0, "the queue to empty")
    assert caller.ask("gated", [[1]])["pid"] == [model.pid]


@pytest.mark.parametrize("over", ["fast", "aio"])
def test_a_stream_that_is_not_read_is_bounded_and_gives_the_model_back(server, caller):
    """The whole stream is a gigabyte."""
    request, growth = raw_request("floods", {"x": np.zeros(1, np.int64)}), Growth(server)
    with open_stream(caller.stub) as (send, replies), caller_of(server) as other:
        send(request)
        next(replies)
        with open_stream(other.stub) as (send_other, other_replies):
            send_other(request)
            assert next(other_replies).infer_response.raw_output_contents
        assert "timeout_ms" in next(each.error_message for each in replies if each.error_message)
    assert growth.peak < 100 * MIB
