"""Sequences, with their slots, control inputs and implicit state."""

import json
from contextlib import ExitStack
from itertools import count

import onnx.parser
import pytest

from adapters.servers.triton.servers import add_model, control, ints, stream
from harness import tensor, wait_for

_ids = count(1000)


class Sequence:
    def __init__(self, server, model, id=None):
        self.server, self.model, self.id = server, model, id or next(_ids)

    def post(self, x, start=False, end=False, **parameters):
        parameters |= {"sequence_id": self.id, "sequence_start": start, "sequence_end": end}
        data = [x] if self.model == "forgetful" else [[x]]
        return self.server.post(self.model, tensor("X", "INT32", data), parameters=parameters)

    def sum(self, x, **options):
        return self.post(x, **options).data["SUM"][0]

    def facts(self, x, **options):
        return json.loads(self.post(x, **options).data["FACTS"][0])


def pending(server, model):
    return server.metric("nv_inference_pending_request_count", model=model)


def test_control_inputs_mark_the_start_and_the_end(server):
    one = Sequence(server, "direct")
    first, last = one.facts(1, start=True), one.facts(2, end=True)
    assert first["inputs"] == {
        "X": ["int32", [[1]]],
        "START": ["float32", [[1]]],
        "END": ["int32", [[5]]],
        "READY": ["bool", [[True]]],
        "ID": ["uint64", [[one.id]]],
    }
    assert [last["inputs"][name][1] for name in ("START", "END")] == [[[0]], [[7]]]
    assert (first["id"], first["flags"], last["flags"]) == (one.id, 1, 2)


def test_a_request_outside_any_sequence_is_refused(server):
    assert server.post("direct", tensor("X", "INT32", [[1]])).status == 400
    one = Sequence(server, "direct")
    assert one.post(1).status == 400
    assert one.sum(1, start=True, end=True) == 1
    assert one.post(1).status == 400


def test_an_empty_slot_is_filled_with_a_request_that_is_not_ready(server):
    pair = [Sequence(server, "direct") for _ in range(2)]
    for each in pair:
        each.sum(1, start=True)
    seen = [each.facts(1)["ready"] for each in pair]
    assert [each.sum(1, end=True) for each in pair] == [3, 3]
    assert sorted(seen) == [[False, True], [True]]


def test_a_sequence_waits_for_a_free_slot(server, threads):
    first, second, third = (Sequence(server, "direct") for _ in range(3))
    first.sum(1, start=True), second.sum(1, start=True)
    waiting = threads.submit(third.sum, 5, start=True, end=True)
    wait_for(lambda: pending(server, "direct") == 1, "the third to wait")
    assert second.sum(1) == 2 and not waiting.done()
    first.sum(1, end=True)
    assert waiting.result() == 5
    assert second.sum(1, end=True) == 3


def test_string_ids_stay_on_one_of_several_instances(server, threads):
    sequences = [Sequence(server, "oldest", f"talk {n}") for n in range(6)]
    homes = [each.facts(1, start=True)["instance"] for each in sequences]

    def finish(each):
        return {each.facts(1)["instance"] for _ in range(10)}, each.sum(1, end=True)

    assert list(threads.map(finish, sequences)) == [({home}, 12) for home in homes]
    assert set(homes) == {"oldest_0_0", "oldest_0_1"}


def test_state_starts_from_its_file_and_is_fed_back(ours):
    """Triton 2.51 gives a Python model the first state every time."""
    one, other = Sequence(ours, "stateful"), Sequence(ours, "stateful")
    assert [one.sum(1, start=True), other.sum(5, start=True), one.sum(2)] == [101, 105, 103]
    assert one.post(50, fail=True).status == 500
    assert [one.sum(3), one.sum(4, start=True)] == [106, 104]
    assert [one.sum(0, end=True), other.sum(0, end=True)] == [104, 105]


def test_many_sequences_sent_without_waiting_keep_their_order(server):
    with ExitStack() as stack:
        streams = {next(_ids): stack.enter_context(stream(server)) for _ in range(11)}
        for x in range(15):
            for id, opened in streams.items():
                flags = {"sequence_start": x == 0, "sequence_end": x == 14}
                opened.send("oldest", ints("X", [[x]]), sequence_id=id, **flags)
        for opened in streams.values():
            sums = [opened.read()[0]["SUM"] for _ in range(15)]
            assert sums == [[x * (x + 1) // 2] for x in range(15)]


def test_an_idle_sequence_loses_its_slot(server):
    idle, next_one = Sequence(server, "forgetful"), Sequence(server, "forgetful")
    assert idle.sum(1, start=True) == 1
    assert next_one.sum(2, start=True, end=True) == 2  # There is only one slot.
    assert idle.post(1).status == 400


def test_a_dead_worker_ends_its_sequences_and_new_ones_start(ours):
    killer, bystander = Sequence(ours, "stateful"), Sequence(ours, "stateful")
    bystander.sum(1, start=True)
    assert killer.post(1, start=True, die=True).status == 500
    assert bystander.post(1).status in (400, 500)
    assert bystander.sum(1, start=True, end=True) == 101


def test_a_sequence_that_loses_a_request_goes_no_further(ours, threads, gate):
    holder, loser = Sequence(ours, "stateful"), Sequence(ours, "stateful")
    loser.sum(1, start=True)
    held = threads.submit(holder.sum, 1, start=True, end=True, gate=str(gate))
    wait_for(gate.with_suffix(".reached").exists, "the model to be busy")
    with stream(ours) as opened:
        opened.send("stateful", ints("X", [[1]]), sequence_id=loser.id)
        wait_for(lambda: pending(ours, "stateful") == 1)
        following = threads.submit(loser.post, 1)
        wait_for(lambda: pending(ours, "stateful") == 2)
    assert "lost a request" in following.result().error
    gate.touch()
    assert held.result() == 101


def test_a_sequence_finishes_on_the_copy_that_it_began_on(ours, repository):
    folder = add_model(repository, "renewed", like="stateful")
    assert control(ours, "load", "renewed").status == 200
    old, restarted, new = (Sequence(ours, "renewed") for _ in range(3))
    old.sum(1, start=True), restarted.sum(1, start=True)
    (folder / "initial_state/hundred").write_bytes((200).to_bytes(4, "little"))
    assert control(ours, "load", "renewed").status == 200
    assert new.sum(1, start=True, end=True) == 201
    assert restarted.sum(1, start=True, end=True) == 201
    assert restarted.post(1).status == 400
    assert old.sum(1, end=True) == 102


def test_a_string_id_reaches_its_control_input_after_a_warm_up(ours, repository):
    warm_up = """
    model_warmup {
      name: "once" batch_size: 1
      inputs { key: "X" value { data_type: TYPE_INT32 dims: 1 zero_data: true } }
      inputs { key: "READY" value { data_type: TYPE_BOOL dims: 1 zero_data: true } }
    }"""
    folder = add_model(repository, "named", like="direct", edit=("TYPE_UINT64", "TYPE_STRING"))
    with (folder / "config.pbtxt").open("a") as config:
        config.write(warm_up)
    assert control(ours, "load", "named").status == 200
    facts = Sequence(ours, "named", "é").facts(1, start=True, end=True)
    assert facts["inputs"]["ID"] == ["object", [["é"]]]
    refused = Sequence(ours, "named", 5)
    assert "a string" in refused.post(1, start=True).error
    assert refused.post(1).status == 400
    for id in "ab":  # The refused sequence holds neither of the two slots.
        Sequence(ours, "named", id).sum(1, start=True)
    assert [Sequence(ours, "named", id).sum(1, end=True) for id in "ab"] == [2, 2]


@pytest.mark.parametrize("strategy", ["direct { }", "oldest { max_candidate_sequences: 4 }"])
def test_an_onnx_model_keeps_implicit_state(ours, repository, threads, strategy):
    name = f"onnx_{strategy.split()[0]}"
    (repository / name / "1").mkdir(parents=True)
    graph = """
    <ir_version: 8, opset_import: ["" : 17]>
    sums (int32[N, 1] X, int32[N, 1] BEFORE) => (int32[N, 1] SUM, int32[N, 1] AFTER) {
        SUM = Add(X, BEFORE)
        AFTER = Identity(SUM)
    }"""
    onnx.save(onnx.parser.parse_model(graph), repository / name / "1/model.onnx")
    (repository / name / "config.pbtxt").write_text(f"""
    backend: "onnxruntime" max_batch_size: 4 instance_group {{ count: 1 kind: KIND_CPU }}
    input {{ name: "X" data_type: TYPE_INT32 dims: 1 }}
    output {{ name: "SUM" data_type: TYPE_INT32 dims: 1 }}
    sequence_batching {{
      {strategy} max_sequence_idle_microseconds: 60000000
      state {{
        input_name: "BEFORE" output_name: "AFTER" data_type: TYPE_INT32 dims: 1
        initial_state {{ name: "zero" data_type: TYPE_INT32 dims: 1 zero_data: true }}
      }}
    }}""")
    assert control(ours, "load", name).status == 200

    def sums(x):
        one = Sequence(ours, name)
        return [one.sum(x, start=step == 0, end=step == 9) for step in range(10)]

    assert list(threads.map(sums, range(6))) == [[x * n for n in range(1, 11)] for x in range(6)]
