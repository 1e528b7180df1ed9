"""Ensembles: steps, streams, and what is checked at load."""

import grpc
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from adapters.servers.triton.servers import add_model, control, ints, probe, stream, streamed
from harness import tensor, wait_for

A, B = tensor("A", "FP32", [[1, 5, 3]]), tensor("B", "FP32", [[4, 1, 2]])


def reached(gate, model):
    return gate.with_name(f"{gate.name}.{model}").exists


def test_steps_run_in_the_order_of_their_tensors(server):
    expected = {"TWO_A": [2, 10, 6], "TWO_B": [8, 2, 4], "MIDDLE": [5, 6, 5]}
    assert server.post("chain", A, B).data == expected


def test_an_ensemble_can_be_a_step(server):
    assert server.post("nested", A, B).data == {"OUT": [10, 12, 10]}


def test_an_optional_input_may_be_absent(server):
    assert server.post("maybe", A).data == {"SUM": [1, 5, 3]}
    assert server.post("maybe", A, B).data == {"SUM": [5, 6, 5]}


def test_an_output_that_a_step_leaves_out_is_absent(server):
    reply = server.post("partial", tensor("A", "INT32", [[1]]))
    assert reply.data == {"A_OUT": [1]}


def test_a_step_that_no_wanted_output_needs_is_skipped(ours):
    # The second step would fail on this negative sum.
    b = {**B, "data": [[-9, 0, 0]]}
    assert ours.post("chain", A, b, outputs=[{"name": "MIDDLE"}]).data == {"MIDDLE": [-8, 5, 3]}


def test_a_steps_error_fails_the_request_with_its_status(server):
    reply = server.post("nested", {**A, "data": [[-1, 0, 0]]}, B)
    assert reply.status == 400 and "A is negative" in reply.error and "chain" in reply.error


def test_an_output_has_the_labels_of_its_step(server):
    outputs = [{"name": "TWO_A", "parameters": {"classification": 2}}]
    reply = server.post("chain", A, B, outputs=outputs)
    assert reply.data == {"TWO_A": ["10.000000:1:bee", "6.000000:2:cat"]}


def test_branches_run_side_by_side(server, threads, gate):
    x = tensor("X", "INT32", [3])
    call = threads.submit(server.post, "branches", x, parameters={"gate": str(gate)})
    wait_for(lambda: reached(gate, "twice")() and reached(gate, "twice_whole")(), "both branches")
    gate.touch()
    assert call.result().data == {"LEFT": [6], "RIGHT": [6]}


def test_a_step_is_batched_by_its_own_model(ours, threads, gate):
    def post(value, **fields):
        return threads.submit(ours.post, "wrapped", tensor("X", "INT32", [[value]]), **fields)

    post(0, parameters={"gate": str(gate)})
    wait_for(reached(gate, "twice"), "the first request")
    calls = [post(value) for value in range(5)]
    wait_for(lambda: ours.metric("nv_inference_pending_request_count", model="twice") == 5)
    gate.touch()
    assert [call.result().data for call in calls] == [
        {"Y": [value * 2], "CALLERS": [5]} for value in range(5)
    ]


def test_a_caller_who_leaves_cancels_every_running_step(ours, gate):
    with stream(ours) as opened:
        opened.send("branches", ints("X", [1]), parameters={"gate": str(gate)})
        for model in ("twice", "twice_whole"):
            wait_for(reached(gate, model), model)
    for model in ("twice", "twice_whole"):
        wait_for(reached(gate, f"{model}.cancelled"), f"{model} to hear")


@pytest.mark.parametrize("n", [0, 1, 200])
def test_a_step_after_a_stream_runs_for_each_response(server, n):
    assert streamed(server, "count_twice", ints("N", [n])) == [{"Y": [2 * i]} for i in range(n)]


@pytest.mark.parametrize("model", ["count_counts", "nested_counts"])
def test_a_stream_after_a_stream_keeps_its_order(ours, model):
    expected = [{"I": [i]} for n in range(40) for i in range(n)]
    assert streamed(ours, model, ints("N", [40])) == expected


def test_a_streams_error_ends_the_ensembles(server):
    replies = streamed(server, "count_twice", ints("N", [0]), parameters={"end": "error"})
    assert "out of numbers" in replies[-1]["error"]


def test_a_sequence_passes_through(server):
    with stream(server) as opened:
        for x in range(1, 21):
            flags = {"sequence_start": x == 1, "sequence_end": x == 20}
            opened.send("running_sum", ints("X", [[x]]), sequence_id=900, **flags)
        sums = [opened.read_to_end() for _ in range(20)]
    assert sums == [[{"SUM": [x * (x + 1)]}] for x in range(1, 21)]


@pytest.mark.parametrize("over", ["http", "grpc"])
def test_the_reply_names_its_sequence(ours, over):
    flags = {"sequence_id": 2**64 - 1, "sequence_start": True, "sequence_end": True}
    if over == "http":
        reply = ours.post("running_sum", tensor("X", "INT32", [[1]]), parameters=flags)
        assert reply.json["parameters"] == flags
        return
    request = service_pb2.ModelInferRequest(model_name="wrapped", raw_input_contents=[bytes(4)])
    request.inputs.add(name="X", datatype="INT32", shape=[1, 1])
    request.parameters["sequence_id"].uint64_param = 2**64 - 1
    with grpc.insecure_channel(ours.grpc) as channel:
        reply = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    assert reply.parameters["sequence_id"].uint64_param == 2**64 - 1


def test_a_reader_who_does_not_read_holds_up_nobody_else(ours):
    """The reader is a model that takes one response of a long stream."""
    start = 'call("count_twice", N=np.array([3000], "i4")).exec(decoupled=True)'
    assert probe(ours, f'seen(next(kept.setdefault("slow", {start})))') == {"Y": [0]}
    assert streamed(ours, "count_twice", ints("N", [2])) == [{"Y": [0]}, {"Y": [2]}]
    rest = probe(ours, '[seen(each).get("Y") for each in kept.pop("slow")]')
    assert rest == [[2 * i] for i in range(1, 3000)] + [None]


def test_a_fast_stream_does_not_overflow_the_queue_of_the_next_step(ours, repository):
    bounded = "dynamic_batching { default_queue_policy { max_queue_size: 100 } }"
    add_model(repository, "narrow", like="twice", edit=("dynamic_batching { }", bounded))
    add_model(repository, "flood", like="count_twice", edit=('"twice_whole"', '"narrow"'))
    assert control(ours, "load", "flood").status == 200
    assert streamed(ours, "flood", ints("N", [3000])) == [{"Y": [2 * i]} for i in range(3000)]


@pytest.mark.parametrize(
    ("like", "old", "new", "words"),
    [
        ("wrapped", '"twice"', '"absent"', "absent"),
        ("wrapped", '"X" data_type: TYPE_INT32', '"X" data_type: TYPE_FP32', "make the two agree"),
        ("wrapped", "dims: [ 1 ]", "dims: [ 2 ]", "make the two agree"),
        ("wrapped", 'key: "X"', 'key: "Z"', 'has no input "Z"'),
        ("wrapped", 'value: "Y"', 'value: "Z"', 'no step makes tensor "Y"'),
        ("wrapped", "model_version: -1", "model_version: 9", "9"),
        ("branches", 'value: "RIGHT"', 'value: "LEFT"', "give each its own name"),
        ("branches", 'output { name: "LEFT"', "#", "leads to no output"),
        ("chain", 'key: "A" value: "A"', 'key: "A" value: "TWO_A"', "no step reads"),
        ("running_sum", 'value: "X" }', 'value: "SUM" }', "no step reads"),
        ("wrapped", '"twice"', '"misfit"', "hold one another"),
    ],
)
def test_an_ensemble_that_cannot_work_fails_to_load(ours, repository, like, old, new, words):
    add_model(repository, "misfit", like, edit=(old, new))
    assert words in control(ours, "load", "misfit").error
    control(ours, "unload", "misfit")
