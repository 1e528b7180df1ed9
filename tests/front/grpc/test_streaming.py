import queue

import numpy as np
import pytest
import tritonclient.grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.grpc.service_pb2 import ModelStreamInferResponse
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from front.grpc.calls import failure, open_channel, open_stream, raw_request, typed_request
from harness import serve, wait_for, write_model
from kserve_v2.front.grpc.stream_bounds import MAX_OPEN_REQUESTS
from protocol import wire_models

each_counter = pytest.mark.parametrize("model", ["count_sync", "count_async", "count_thread"])
END_MARK = {"triton_enable_empty_final_response": True}
ERRORS_END_IT = [("triton_grpc_error", "true")]


def summary(reply):
    """Its request's id; its number or error, if any; whether it is final."""
    response = reply.infer_response
    raw = response.raw_output_contents
    content = reply.error_message or (int.from_bytes(raw[0], "little") if raw else None)
    return response.id, content, response.parameters["triton_final_response"].bool_param


def exchange(stub, *requests):
    return [summary(reply) for reply in stub.ModelStreamInfer(iter(requests), timeout=60)]


def reported(file):
    return int(wait_for(lambda: file.exists() and file.read_text(), "the generator to close"))


@each_counter
def test_tritonclient_reads_a_stream_to_its_end_mark(server, model):
    results = queue.SimpleQueue()
    with tritonclient.grpc.InferenceServerClient(server.grpc) as client:
        client.start_stream(lambda result, error: results.put(error or result))
        client.async_stream_infer(
            model, [], request_id="r", parameters={"count": 30}, enable_empty_final_response=True
        )
        assert [results.get(timeout=60).as_numpy("n") for _ in range(30)] == list(range(30))
        last = results.get(timeout=60).get_response()
    assert (last.id, last.model_name, len(last.outputs)) == ("r", model, 0)
    assert last.parameters["triton_final_response"].bool_param


@each_counter
def test_the_end_mark_is_sent_only_when_asked_for(stub, model):
    assert exchange(stub, raw_request(model, count=2)) == [("", 0, False), ("", 1, False)]
    assert exchange(stub, raw_request(model, count=0)) == []
    assert exchange(stub, raw_request(model, count=0, **END_MARK)) == [("", None, True)]


@each_counter
def test_a_failure_follows_the_replies_before_it_and_the_stream_carries_on(stub, model):
    with open_stream(stub) as (send, replies):
        send(raw_request(model, id="a", count=5, fail_at=2))
        assert [summary(next(replies)) for _ in range(3)] == [
            ("a", 0, False),
            ("a", 1, False),
            ("a", "ValueError: no number after 1", True),
        ]
        send(raw_request("absent", id="b"))
        assert next(replies).error_message.startswith('unknown model "absent"')
        send(raw_request(model, id="c", count=1))
        assert summary(next(replies)) == ("c", 0, False)


def test_a_message_that_does_not_parse_fails_alone(channel):
    call = channel.stream_stream(
        "/inference.GRPCInferenceService/ModelStreamInfer",
        response_deserializer=ModelStreamInferResponse.FromString,
    )
    sound = [raw_request("echo", id=id).SerializeToString() for id in "ab"]
    assert sorted(map(summary, call(iter([sound[0], b"\xff", sound[1]])))) == [
        ("", "the message is not a valid ModelInferRequest", True),
        ("a", None, True),
        ("b", None, True),
    ]


@each_counter
def test_triton_grpc_error_ends_the_stream_with_a_status(stub, model):
    with open_stream(stub, metadata=ERRORS_END_IT) as (send, replies):
        send(raw_request(model, count=5, fail_at=2))
        assert [summary(next(replies))[1] for _ in range(2)] == [0, 1]
        assert failure(next, replies) == ("INTERNAL", "ValueError: no number after 1")


def test_triton_grpc_error_stops_the_streams_other_requests(stub, tmp_path):
    with open_stream(stub, metadata=ERRORS_END_IT) as (send, replies):
        send(raw_request("count_async", count=10**9, report=str(tmp_path / "made")))
        next(replies)
        send(raw_request("absent"))
        assert failure(list, replies)[0] == "NOT_FOUND"
        assert reported(tmp_path / "made") < 10**9


def test_a_plain_model_answers_in_order_though_it_finishes_out_of_order(server, stub, tmp_path):
    def succeeded():
        return server.metric("kserve_v2_requests_total", model="gate", outcome="success")

    before, bad = succeeded(), raw_request("gate", id="bad")
    bad.inputs.add(name="x")
    with open_stream(stub) as (send, replies):
        send(raw_request("gate", id="slow", folder=str(tmp_path)))
        send(bad)
        send(raw_request("gate", id="quick"))
        send(raw_request("echo", id="other model"))
        assert summary(next(replies))[0] == "other model"
        wait_for(lambda: succeeded() == before + 1)
        (tmp_path / "open").touch()
        assert [summary(next(replies))[0] for _ in range(3)] == ["slow", "bad", "quick"]


def test_more_requests_than_may_be_open_are_all_answered(stub):
    numbers = range(2 * MAX_OPEN_REQUESTS + 1)
    requests = [raw_request("echo", {"n": np.array(n)}, id=str(n)) for n in numbers]
    assert exchange(stub, *requests) == [(str(n), n, True) for n in numbers]


@each_counter
def test_each_of_several_requests_keeps_its_own_order(stub, model):
    replies = exchange(stub, *(raw_request(model, id=id, count=20) for id in "abc"))
    for wanted in "abc":
        assert [n for id, n, _ in replies if id == wanted] == list(range(20))


def test_a_stream_carries_typed_tensors_and_reply_headers(stub):
    request = typed_request("count_sync", {"unused": np.array([1])})
    request.parameters["count"].int64_param = 3
    replies = stub.ModelStreamInfer(iter([request]))
    numbers = [reply.infer_response.outputs[0].contents.int64_contents for reply in replies]
    assert numbers == [[0], [1], [2]]
    assert dict(replies.initial_metadata())["x-made"] == "0"
    assert dict(replies.trailing_metadata())["x-made"] == "2"


@each_counter
def test_a_reader_who_stops_holds_the_model_back_and_one_who_leaves_stops_it(
    server, stub, model, tmp_path
):
    report = tmp_path / "made"
    with open_stream(stub) as (send, replies):
        send(raw_request(model, count=200, padding=1 << 20, report=str(report)))
        next(replies)
        # Meanwhile, a reader who keeps up takes twice what the first stream may have made.
        other = "count_sync" if model == "count_async" else "count_async"
        assert len(exchange(stub, raw_request(other, count=60, padding=1 << 20))) == 60
        assert not report.exists()
    assert reported(report) < 30
    assert exchange(stub, raw_request(model, count=1)) == [("", 0, False)]


def test_at_shutdown_streams_finish_their_requests_and_then_end(tmp_path, engine):
    folder = write_model(tmp_path / "gate", wire_models.GATE, wire_models.IN_A_THREAD)
    with serve(folder, engine) as server, open_channel(server) as channel:
        stub = GRPCInferenceServiceStub(channel)
        health = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(health).status == health_pb2.HealthCheckResponse.SERVING
        with open_stream(stub) as (greet, idle), open_stream(stub) as (send, busy):
            greet(raw_request("gate"))
            next(idle)
            send(raw_request("gate", id="held", folder=str(tmp_path)))
            wait_for((tmp_path / "started").exists)
            server.process.terminate()
            assert [each.status for each in health] == [health_pb2.HealthCheckResponse.NOT_SERVING]
            assert failure(next, idle) == ("UNAVAILABLE", "the server is stopping; try again")
            (tmp_path / "open").touch()
            assert summary(next(busy)) == ("held", None, True)
            assert failure(next, busy)[0] == "UNAVAILABLE"
            assert server.process.wait(20) == 0
