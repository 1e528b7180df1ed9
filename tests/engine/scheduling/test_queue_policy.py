"""Priorities, queue timeouts, the limit on rows and the cache, as callers see them."""

import pytest

from gates import GATED, held, rows
from harness import serve, write_model

COUNTING = GATED.replace('"pid": [os.getpid()]', '"pid": [time.monotonic_ns()]')
SETTINGS = {
    "levels": """
        max_batch_size = 1
        priority_levels = 3
        default_priority = 2
        [priority_queues.3]
        max_queue_size = 1
    """,
    "delaying": 'max_batch_size = 1\non_queue_timeout = "delay"',
    "refusing": 'oversize = "refuse"\nallow_timeout_override = false',
    "whole": 'oversize = "whole"',
    "cached": 'response_cache = true\nvary_headers = ["x-tenant"]',
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("queues")
    for name, toml in SETTINGS.items():
        write_model(root / name, COUNTING, toml)
    with serve(root, "--response-cache-bytes=20000") as running:
        yield running


def ran_at(reply):
    return reply.data["pid"][0]


def test_urgent_requests_go_first_and_each_level_has_its_own_room(server, tmp_path):
    with held(server, "levels", tmp_path) as hold:
        calls = [hold.queue(rows(1), parameters={"priority": level}) for level in (3, 0, 99, 1)]
        refused = server.post("levels", rows(1), parameters={"priority": 3})
    assert (refused.status, "Exceeds maximum queue size" in refused.error) == (503, True)
    assert sorted(range(4), key=lambda index: ran_at(calls[index].result())) == [3, 1, 2, 0]


def test_a_requests_own_timeout_shortens_its_wait_unless_that_is_off(server, tmp_path):
    with held(server, "whole", tmp_path):
        late = server.post("whole", rows(1), parameters={"timeout": 1000})
    assert (late.status, "Request timeout expired" in late.error) == (503, True)
    with held(server, "refusing", tmp_path) as hold:
        patient = hold.queue(rows(1), parameters={"timeout": 1})
    assert patient.result().status == 200


def test_a_late_request_may_be_moved_back_instead(server, tmp_path):
    with held(server, "delaying", tmp_path) as hold:
        late = hold.queue(rows(1), parameters={"timeout": 1})
        others = [hold.queue(rows(1)) for _ in range(5)]
    assert ran_at(late.result()) > ran_at(others[-1].result())


def test_too_many_rows_are_refused_or_run_whole_as_set(server):
    nine = rows(*range(9))
    assert "<= 8" in server.post("refusing", nine).error
    assert server.post("whole", nine).data["batch"] == [9] * 9


def test_the_cache_answers_only_the_very_same_request(server):
    first = server.post("cached", rows(1), id="a")
    again = server.post("cached", rows(1), id="b")
    assert (again.data, again.json["id"]) == (first.data, "b")
    others = [
        server.post("cached", rows(2)),
        server.post("cached", rows(1, 1)),
        server.post("cached", rows(1), parameters={"times": 2}),
        server.post("cached", rows(1), parameters={"times": True}),
        server.post("cached", rows(1), headers={"x-tenant": "b"}),
        server.post("cached", rows(1), outputs=[{"name": "pid"}]),
    ]
    assert len({ran_at(each) for each in [first, *others]}) == 1 + len(others)
    assert server.metric("nv_cache_num_hits_per_model_total", model="cached") == 1


def test_the_cache_keeps_no_error_and_forgets_the_oldest(server):
    before = server.metric("kserve_v2_executions_total", model="cached")
    assert [server.post("cached", rows(-1)).status for _ in range(2)] == [500, 500]
    assert server.metric("kserve_v2_executions_total", model="cached") == before + 2
    times = [ran_at(server.post("cached", rows(value))) for value in range(100, 130)]
    assert ran_at(server.post("cached", rows(129))) == times[-1]
    assert ran_at(server.post("cached", rows(100))) != times[0]
