"""`TritonPythonModel` and `triton_python_backend_utils`, as a model sees them."""

import json

import ml_dtypes
import numpy as np
import pytest

from adapters.servers.triton.servers import add_model, control, ints, post_probe, probe, streamed
from harness import tensor, wait_for

RAISED = "TritonModelException"
ONES = 'np.ones((1, 3), "f4")'
PAIR = f"A={ONES}, B={ONES}"
TENSOR = 'pb_utils.Tensor("t", np.zeros((2, 3), "f4"))'
VALUES = {
    "request.request_id(), request.correlation_id(), request.flags()": ["", 0, 0],
    "request.timeout(), request.parameters(), request.is_cancelled()": [0, "{}", False],
    'request.requested_output_names() == {"OUT", "SPARE"}': True,
    "request.trace().get_context()": None,
    "type(request.inputs()[0].as_numpy()[0]).__name__": "bytes",
    "request.inputs()[0].as_numpy().flags.writeable": True,
    'pb_utils.get_input_tensor_by_name(request, "absent")': None,
    "c_utils.Tensor is pb_utils.Tensor": True,
    "helper.OWNER": "probe",
    'pb_utils.get_model_dir() == args["model_repository"] + "/1"': True,
    'os.path.basename(args["model_repository"]), args["model_version"]': ["probe", "1"],
    '[args[f"model_instance_{key}"] for key in ("kind", "name", "device_id")]': [
        "CPU",
        "probe_0",
        "0",
    ],
    'json.loads(args["model_config"])["parameters"]': {"colour": {"string_value": "green"}},
    'pb_utils.get_input_config_by_name(json.loads(args["model_config"]), "IN")["dims"]': [-1],
    f"(t := {TENSOR}).name(), t.shape(), t.is_cpu(), t.__dlpack_device__()": [
        "t",
        [2, 3],
        True,
        [1, 0],
    ],
    'raises(lambda: pb_utils.Tensor("", np.zeros(1)))': RAISED,
    'raises(lambda: pb_utils.Tensor("t", [1]))': "TypeError",
    'raises(lambda: pb_utils.Tensor("t", np.zeros(1, complex)))': RAISED,
    "raises(request.inputs()[0].to_dlpack)": RAISED,
    "raises(lambda: pb_utils.InferenceResponse([None]))": RAISED,
    "raises(lambda: request.get_response_sender().send())": RAISED,
    'pb_utils.TritonError("m").code() == pb_utils.TritonError.INTERNAL': True,
    'pb_utils.InferenceRequest("id", 3, [], ["a"], "echo").request_id()': "id",
    "pb_utils.Logger.LogLevel.INFO == pb_utils.Logger.INFO": True,
    'pb_utils.triton_string_to_numpy("TYPE_BOOL") is bool': True,
    "[pb_utils.triton_to_numpy_type(n).__name__ for n in (2, 9, 10, 13)]": [
        "uint8",
        "int64",
        "float16",
        "object_",
    ],
    "[pb_utils.numpy_to_triton_type(t) for t in (np.bool_, np.bytes_, complex)]": [1, 13, None],
    'pb_utils.serialize_byte_tensor(np.array([b"a", 3], object))': "\1\0\0\0a\1\0\0\0003",
    r'pb_utils.deserialize_bytes_tensor(b"\1\0\0\0a\0\0\0\0")': ["a", ""],
    '[pb_utils.is_model_ready("echo", v) for v in ("", "1", "2")]': [True, True, False],
    'pb_utils.is_model_ready("absent")': False,
    'raises(lambda: pb_utils.load_model("absent"))': RAISED,
}
CALLS = {
    f'seen(call("add_sub", ["SUM"], {PAIR}).exec())': {"SUM": [[2, 2, 2]]},
    f'sorted(seen(call("add_sub", {PAIR}).exec()))': ["DIFFERENCE", "SUM"],
    f'seen(call("chain", ["TWO_A"], {PAIR}).exec())': {"TWO_A": [[2, 2, 2]]},
    f'seen(call("add_sub", A=-{ONES}, B={ONES}).exec())': {"error": "A is negative"},
    f'call("add_sub", [], dict(model_version=7), {PAIR}).exec().has_error()': True,
    f'call("add_sub", A={ONES}).exec().has_error()': True,
    'call("absent").exec().has_error()': True,
    '[each.has_error() for each in call("absent").exec(decoupled=True)]': [True],
    'call("count", N=np.array([2], "i4")).exec().has_error()': True,
    'list(map(seen, call("count", N=np.array([2], "i4")).exec(decoupled=True)))': [
        {"I": [0]},
        {"I": [1]},
        {},
    ],
    f'list(map(seen, call("add_sub", ["SUM"], {PAIR}).exec(decoupled=True)))': [
        {"SUM": [[2, 2, 2]]}
    ],
    'seen(call("echo", STRING=np.array([["é", 3]], object)).exec())': {"STRING_OUT": [["é", "3"]]},
    'seen(call("stateful", ["SUM"], dict(correlation_id=4, flags=3), X=np.ones((1, 1), "i4")).exec())': {  # noqa: E501
        "SUM": [[101]]
    },
}
EXPRESSIONS = VALUES | CALLS


def returning(**arrays):
    tensors = ", ".join(f'pb_utils.Tensor("{name}", {array})' for name, array in arrays.items())
    return f"pb_utils.InferenceResponse([{tensors}])"


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_expression_has_the_value_that_it_has_in_triton(server, expression):
    assert probe(server, expression) == EXPRESSIONS[expression]


def test_a_request_shows_its_id_outputs_and_own_parameters(server):
    given = {"n": 1, "on": True, "text": 'é"'}
    expression = "request.request_id(), request.requested_output_names(), request.parameters()"
    fields = {"id": "7", "outputs": [{"name": "OUT"}], "parameters": {**given, "priority": 1}}
    id, outputs, parameters = probe(server, expression, **fields)
    assert (id, outputs, json.loads(parameters)) == ("7", ["OUT"], given)


def test_outputs_are_not_held_to_the_config(server):
    reply = post_probe(server, returning(SPARE="np.arange(6.0).reshape(2, 3).T", UNDECLARED=ONES))
    assert reply.json["outputs"] == [tensor("SPARE", "FP64", [0, 3, 1, 4, 2, 5], [3, 2])]


def test_objects_in_a_string_output_go_by_their_text(server):
    reply = post_probe(server, returning(OUT='np.array([1, None, "é", b"x"], object)'))
    assert reply.data == {"OUT": ["1", "None", "é", "x"]}


def test_a_plain_model_may_answer_through_its_sender(server):
    sending = f"request.get_response_sender().send({returning(SPARE='np.ones(1)')}, 1)"
    assert post_probe(server, f"Returned({sending})").data == {"SPARE": [1]}


@pytest.mark.parametrize(
    ("code", "status"),
    [("INTERNAL", 500), ("INVALID_ARG", 400), ("NOT_FOUND", 404), ("UNAVAILABLE", 503)],
)
def test_an_error_code_chooses_the_status(server, code, status):
    error = f'pb_utils.TritonError("no", pb_utils.TritonError.{code})'
    reply = post_probe(server, f"pb_utils.InferenceResponse(error={error})")
    assert (reply.status, reply.error) == (status, "no")


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ('throw(ValueError("bad"))', "ValueError: bad"),
        ("Returned([3])", "int"),
        ("Returned([])", "0"),
    ],
)
def test_a_fault_in_execute_fails_the_request_and_not_the_model(server, expression, words):
    reply = post_probe(server, expression)
    assert reply.status == 500 and words in reply.error
    assert probe(server, "1 + 1") == 2


def test_a_request_that_is_never_answered_fails(ours):
    reply = post_probe(ours, "Returned([None])")
    assert reply.status == 500 and "neither returned nor sent" in reply.error


def test_an_error_fails_its_own_request_only(server, threads):
    def add(first):
        return server.post("add_sub", *(tensor(name, "FP32", [[first, 1, 2]]) for name in "AB"))

    firsts = [1, -1] * 16
    assert [reply.status for reply in threads.map(add, firsts)] == [200, 400] * 16


def test_auto_complete_config_stands_for_the_file(server):
    config = server.get("/v2/models/completed/config").json
    assert config["max_batch_size"] == 4 and "dynamic_batching" in config
    assert [(each["name"], each["optional"]) for each in config["input"]] == [
        ("A", False),
        ("B", True),
    ]


def test_an_async_model_awaits_another(server):
    a, b = (tensor(name, "FP32", [[1, 2, 3]]) for name in "AB")
    assert server.post("completed", a, b).data == {"SUM": [2, 4, 6]}
    assert "A is negative" in server.post("completed", {**a, "data": [[-1, 0, 0]]}, b).error


def test_a_response_carries_parameters(ours):
    reply = post_probe(ours, 'pb_utils.InferenceResponse(parameters={"a": 1, "b": True})')
    assert json.dumps(reply.json["parameters"]) == '{"a": 1, "b": true}'


@pytest.mark.parametrize("by", ["capsule", "numpy"])
def test_tensors_cross_by_dlpack(ours, by):
    sent = {"FP16": np.array([[1.5, 2]], "f2"), "INT64": np.arange(6).reshape(2, 3)}
    got = ours.infer("echo", sent, parameters={"by": by})
    for name, array in sent.items():
        np.testing.assert_array_equal(got[f"{name}_OUT"], array, strict=True)


@pytest.mark.parametrize("by", ["torch", "torch object"])
def test_tensors_cross_to_torch_and_back(ours, by):
    sent = {"FP32": np.array([[1.5, 2]], "f4"), "BF16": np.array([[1.5, -3]], ml_dtypes.bfloat16)}
    got = ours.infer("echo", sent, parameters={"by": by})
    assert [got[f"{name}_OUT"].tolist() for name in sent] == [[[3, 4]], [[3, -6]]]


def test_the_logger_writes_to_the_servers_log(server):
    probe(
        server,
        'pb_utils.Logger.log_warn("100%s " + "loud"), pb_utils.Logger.log_verbose("so" + "ft")',
    )
    wait_for(lambda: "100%s loud" in server.log, "the log line")
    assert "soft" not in server.log


def test_a_models_metrics_are_on_the_metrics_page(server):
    for kind, options in {"COUNTER": "", "GAUGE": "", "HISTOGRAM": ", buckets=[1, 5]"}.items():
        family = f'pb_utils.MetricFamily("m_{kind}", "d", pb_utils.MetricFamily.{kind})'
        probe(server, f"kept.update({kind}_family={family})")
        probe(
            server, f'kept.update({kind}=kept["{kind}_family"].Metric(labels=dict(a="b"){options}))'
        )
    probe(server, 'kept["COUNTER"].increment(2), kept["HISTOGRAM"].observe(3)')
    probe(server, 'kept["GAUGE"].set(2), kept["GAUGE"].increment(-3)')
    assert probe(server, 'kept["COUNTER"].value(), kept["GAUGE"].value()') == [2, -1]
    page = server.request("GET", "/metrics", port=server.metrics_port).body.decode()
    assert 'm_COUNTER{a="b"} 2' in page
    assert server.metric("m_GAUGE", a="b") == -1
    assert server.metric("m_HISTOGRAM_sum", a="b") == 3


def test_a_counter_only_grows(ours):
    counter = 'pb_utils.MetricFamily("rising", "d", pb_utils.MetricFamily.COUNTER).Metric()'
    assert probe(ours, f"raises(lambda: {counter}.increment(-1))") == RAISED


def test_a_model_loads_and_unloads_another(server, repository):
    add_model(repository, "guest", like="twice_whole")
    assert probe(server, 'pb_utils.load_model("guest"), pb_utils.is_model_ready("guest")')[1]
    assert server.infer("guest", ints("X", [4]))["Y"] == [8]
    probe(server, 'pb_utils.unload_model("guest")')
    wait_for(lambda: not probe(server, 'pb_utils.is_model_ready("guest")'), "the unload")


def test_is_ready_and_finalize_are_called(ours, repository, tmp_path):
    add_model(repository, "mortal", like="probe")
    assert control(ours, "load", "mortal").status == 200
    assert ours.get("/v2/models/mortal/ready").status == 200
    changes = {"ready": False, "farewell": str(tmp_path / "gone")}
    assert post_probe(ours, f"vars(self).update({changes})", "mortal").status == 200
    assert ours.get("/v2/models/mortal/ready").status != 200
    control(ours, "unload", "mortal")
    wait_for((tmp_path / "gone").exists, "finalize")


def test_an_async_model_survives_an_exit(ours, repository):
    folder = add_model(repository, "quitter", like="twice_whole")
    (folder / "1/model.py").write_text(
        "class TritonPythonModel:\n"
        "    async def execute(self, requests):\n"
        "        raise SystemExit('no more')\n"
    )
    assert control(ours, "load", "quitter").status == 200
    for _ in range(2):
        assert "no more" in ours.post("quitter", tensor("X", "INT32", [1])).error


def test_initialize_cannot_call_another_model(ours, repository):
    folder = add_model(repository, "hasty", like="twice_whole")
    (folder / "1/model.py").write_text(
        "import triton_python_backend_utils as pb_utils\n"
        "class TritonPythonModel:\n"
        "    execute = print\n"
        "    def initialize(self, args):\n"
        "        pb_utils.InferenceRequest('', 0, [], [], 'echo').exec()\n"
    )
    assert "cannot be called from initialize" in control(ours, "load", "hasty").error
    control(ours, "unload", "hasty")


def test_bytes_name_a_model_and_its_outputs(server):
    assert probe(server, f'seen(call(b"add_sub", [b"SUM"], {PAIR}).exec())') == {"SUM": [[2, 2, 2]]}


def test_a_finished_iterator_can_be_read_again(server):
    responses = 'call("count", N=np.array([1], "i4")).exec(decoupled=True)'
    twice = f"[list(map(seen, each)) for each in [{responses}] * 2]"
    assert probe(server, twice) == [[{"I": [0]}, {}]] * 2


def test_a_cancelled_iterator_ends_with_that_error(ours, tmp_path):
    options = {"parameters": {"end": "cancelled", "report": str(tmp_path / "cancelled")}}
    responses = f'call("count", [], {options}, N=np.array([1], "i4")).exec(decoupled=True)'
    steps = "seen(next(r)), r.cancel(), [e.error().code() == e.error().CANCELLED for e in r]"
    assert probe(ours, f"(lambda r: ({steps}))({responses})") == [{"I": [0]}, None, [True]]
    wait_for((tmp_path / "cancelled").exists, "the other model to hear of it")


GATHERING = """
import asyncio
import numpy as np
import triton_python_backend_utils as pb_utils

async def relayed():
    inputs = [pb_utils.Tensor("N", np.array([1], "i4"))]
    call = pb_utils.InferenceRequest("", 0, inputs, [], "relay", parameters={"meet": True})
    return [each for each in await call.async_exec(decoupled=True) if each.output_tensors()]

class TritonPythonModel:
    async def execute(self, requests):
        sender = requests[0].get_response_sender()
        for responses in await asyncio.gather(relayed(), relayed()):
            sender.send(pb_utils.InferenceResponse(responses[0].output_tensors()))
        sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        raise ValueError("too " + "late")
"""


def test_gathered_streams_overlap_and_a_late_exception_is_logged(ours, repository):
    """`relay` answers neither call until it has both."""
    (add_model(repository, "gathering", like="relay") / "1/model.py").write_text(GATHERING)
    assert control(ours, "load", "gathering").status == 200
    assert streamed(ours, "gathering", ints("N", [0])) == [{"I": [0]}] * 2
    wait_for(lambda: "ValueError: too late" in ours.log, "the log line")
    control(ours, "unload", "gathering")


FORKING = """
import multiprocessing
import numpy as np
import triton_python_backend_utils as pb_utils

def echoed(n):
    inputs = [pb_utils.Tensor("INT32", np.full((100, 100), n, "i4"))]
    response = pb_utils.InferenceRequest("", 0, inputs, ["INT32_OUT"], "echo").exec()
    return response.output_tensors()[0].as_numpy().sum()

class TritonPythonModel:
    def execute(self, requests):
        with multiprocessing.get_context("fork").Pool(2) as pool:
            sums = [echoed(1), *pool.map(echoed, range(2, 6), 1), echoed(6)]
        return [pb_utils.InferenceResponse([pb_utils.Tensor("Y", np.array(sums, "i4"))])]
"""


def test_forked_children_call_other_models(ours, repository):
    (add_model(repository, "forking", like="twice_whole") / "1/model.py").write_text(FORKING)
    assert control(ours, "load", "forking").status == 200
    for _ in range(2):
        assert ours.infer("forking", ints("X", [0]))["Y"].tolist() == [
            n * 10_000 for n in range(1, 7)
        ]
    control(ours, "unload", "forking")
