from concurrent.futures import ThreadPoolExecutor

import pytest

from adapters.servers.mlserver.custom import body, lay_out
from adapters.servers.mlserver.peer import answer, start_ours
from harness import tensor, wait_for


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with start_ours(lay_out(tmp_path_factory.mktemp("batched"), "batched")) as running:
        yield running


@pytest.fixture
def together(server, tmp_path):
    """Queues the calls behind one that is held, and then lets them all go."""

    def call(request, headers=None):
        return answer(server, "batched", request, headers=headers)

    def send(*calls):
        gate = tmp_path / "gate"
        with ThreadPoolExecutor(len(calls) + 1) as threads:
            threads.submit(call, rows([0], gate=str(gate)))
            try:
                wait_for(gate.exists)
                replies = [threads.submit(call, *each) for each in calls]
                wait_for(lambda: server.metric("kserve_v2_queue_depth") == len(calls))
            finally:
                gate.unlink()
        return [reply.result() for reply in replies]

    return send


def rows(*data, outputs=(), **parameters):
    request = body(tensor("x", "INT64", list(data)), **parameters)
    return request | {"outputs": [{"name": name} for name in outputs]}


def rows_in_call(replies):
    return [reply["body"]["parameters"]["rows"] for reply in replies]


def test_only_like_requests_merge_and_each_answer_is_the_answer_alone(server, together):
    requests = [
        rows([1, 2]),
        rows([3, 4], [5, 6]),
        rows([1, 2, 3]),
        rows([1, 2], scale=10),
        rows([3, 4], scale=10),
        rows([7, 8], outputs=["sums"]),
        rows([9, 9], outputs=["sums"]),
        rows([1, 1], outputs=["sums", "scaled"]),
    ]
    requests = [request | {"id": str(index)} for index, request in enumerate(requests)]
    replies = together(*[(request,) for request in requests])
    assert rows_in_call(replies) == [3, 3, 1, 2, 2, 2, 2, 1]
    for request, reply in zip(requests, replies, strict=True):
        assert reply["body"]["outputs"] == answer(server, "batched", request)["body"]["outputs"]
        assert reply["body"]["id"] == reply["headers"]["ce-id"] == request["id"]


def test_a_merged_payload_has_only_the_headers_common_to_all(together):
    replies = together(
        (rows([1]), {"x-team": "a", "x-user": "ann", "x-only": "1"}),
        (rows([2]), {"x-team": "a", "x-user": "bob"}),
    )
    assert [each["body"]["parameters"] for each in replies] == [
        {"rows": 2, "seen_headers": "x-team"}
    ] * 2


def test_only_the_guilty_request_fails(together):
    replies = together((rows([1]),), (rows([-5]),), (rows([3]),))
    assert [reply["status"] for reply in replies] == [200, 400, 200]
    assert "-5 is negative" in replies[1]["error"]


def test_an_output_without_a_row_for_each_row_is_not_cut(together):
    replies = together((rows([1], [2], outputs=["total"]),), (rows([10], outputs=["total"]),))
    assert [reply["body"]["outputs"][0]["data"] for reply in replies] == [[3], [10]]
