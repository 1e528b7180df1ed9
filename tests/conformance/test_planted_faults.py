"""Every check can fail: each is tripped by a fault planted between it and our real server.

To cover a new check, add a function to a module in `faulty/faults/`.
"""

import queue
from dataclasses import replace

import numpy as np
import pytest
import tritonclient.grpc

from conformance.faulty.faults import FAULTS
from conformance.faulty.proxy import proxy
from conformance.serving import EVERY_EXTENSION
from harness import serve, triton_inputs, write_model
from kserve_v2_conformance import Options, run
from kserve_v2_conformance.extension_models import EXTENSION_MODELS
from kserve_v2_conformance.reference_models import write_models
from kserve_v2_conformance.registry import CHECKS, ENCODINGS
from kserve_v2_conformance.results import FAILED, PASSED, outcome_of
from kserve_v2_conformance.wires.base import GRPC, HTTP

# These run beside every fault, which may trip only those of them that it names.
BYSTANDERS = (
    "server_is_live",
    "model_metadata_names_the_model",
    "valid_request_succeeds",
    "response_names_the_model",
    "echo_returns_its_inputs",
    "id_is_echoed",
    "unknown_model_fails",
)
SCORER = """
class Scorer(Model):
    inputs = [TensorSpec("features", "FP32", [-1, 4])]
    outputs = [TensorSpec("scores", "FP32", [-1, 3])]

    def predict(self, inputs, context):
        return {"scores": inputs["features"] @ np.arange(12, dtype="f").reshape(4, 3)}
"""
SCORER_FAULTS = [
    replace(FAULTS[name], model="scorer", trips=(check,))
    for name, check in {
        "drops_the_id": "id_is_echoed",
        "flattens_the_shape": "output_shapes_match_metadata",
        "widens_outputs_to_fp64": "output_datatypes_match_metadata",
        "raw_floats_are_big_endian": "answer_agrees_with_json",
        "swaps_answers": "concurrent_callers_get_their_own_answers",
        "every_error_is_internal": "too_few_values_are_refused",
    }.items()
]
PLANTED = [*FAULTS.values(), *SCORER_FAULTS]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    write_models(root, "kserve-v2")
    write_model(root / "scorer" / "1", SCORER)
    for folder in root.iterdir():
        (folder / "model.toml").write_text('isolation = "thread"')
    with serve(root, *EVERY_EXTENSION) as running:
        yield running


@pytest.fixture(scope="module")
def conform(server):
    """Runs checks on a model, through a proxy with that fault or none."""

    def call(model, checks, fault=None):
        layers, settings = ([fault], fault.grpc_options) if fault else ([], ())
        # The bystanders send plain requests, which a model for extensions does not get.
        models = [model, "echo_fp32"] if model in EXTENSION_MODELS else [model]
        with proxy(server, *layers, grpc_options=settings) as front:
            options = Options(http=front.http, grpc=front.grpc, risky=True, allow_changes=True)
            report = run(replace(options, models=models, checks=checks))
        assert not report.aborted
        return report

    return call


@pytest.fixture(scope="module")
def clean_results(conform):
    """With no fault: every check on one model, and on each other what its faults will run."""
    plan = {"echo_fp32": set(CHECKS)}
    for fault in PLANTED:
        plan.setdefault(fault.model, set(BYSTANDERS)).update(fault.trips)
    return [each for model, checks in plan.items() for each in conform(model, checks).results]


def described(results):
    return [f"{each.id}: {each.outcome} {each.reason}{each.actual}" for each in results]


def wires_of(fault):
    return {r if r in ENCODINGS else HTTP if " " in r else GRPC for r in fault.routes}


def test_with_no_fault_every_check_passes(clean_results):
    assert described(each for each in clean_results if each.outcome == FAILED) == []
    assert {each.check.name for each in clean_results if each.outcome == PASSED} == set(CHECKS)


def test_every_check_has_a_fault():
    assert {name for fault in FAULTS.values() for name in fault.trips} == set(CHECKS)


@pytest.mark.parametrize("fault", PLANTED, ids=lambda fault: f"{fault.name}-{fault.model}")
def test_a_fault_trips_its_checks_and_spares_the_bystanders(conform, clean_results, fault):
    results = conform(fault.model, [*fault.trips, *BYSTANDERS], fault).by_check()
    outcomes = {name: outcome_of(each) for name, each in results.items()}
    tripped = {name for name in outcomes if outcomes[name] == FAILED}
    assert tripped == set(fault.trips), described(r for each in results.values() for r in each)
    assert sum(outcomes[name] == PASSED for name in BYSTANDERS) >= len(BYSTANDERS) - 2

    passed_when_clean = {each.id for each in clean_results if each.outcome == PASSED}
    for name in fault.trips:
        failures = [each for each in results[name] if each.outcome == FAILED]
        assert {each.id for each in failures} <= passed_when_clean
        # It is caught on each wire that it is on, and by the check rather than by an accident.
        assert {each.wire for each in failures} >= wires_of(fault) & set(CHECKS[name].wires)
        assert "a reply of the documented form" not in [each.expected for each in failures]


def test_a_fault_that_crashes_is_not_taken_for_a_catch(server):
    with (
        pytest.raises(AssertionError, match="ZeroDivisionError"),
        proxy(server, lambda _: 1 / 0) as front,
    ):
        front.get("/v2")


def test_a_stream_passes_through_the_proxy_and_can_be_edited(server):
    def shout(message):
        message.infer_response.id = message.infer_response.id.upper()
        return message

    def layer(call):
        reply = call.forward()
        reply.body = map(shout, reply.body)
        return reply

    inputs, replies = triton_inputs(tritonclient.grpc, {"in0": np.int8([[7]])}), queue.Queue()
    with (
        proxy(server, layer) as front,
        tritonclient.grpc.InferenceServerClient(front.grpc) as client,
    ):
        client.start_stream(lambda result, error: replies.put(error or result))
        for id in "ab":
            client.async_stream_infer("echo_int8", inputs, request_id=id)
            result = replies.get(timeout=30)
            assert (result.get_response().id, result.as_numpy("out0").tolist()) == (
                id.upper(),
                [[7]],
            )
