"""Health, metadata, the index and reflection."""

import json
import signal
import subprocess

import pytest
import tritonclient.grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from tritonclient.grpc import service_pb2

from front.grpc.calls import failure
from harness import tool

INFERENCE = "inference.GRPCInferenceService"


def test_tritonclient_makes_the_required_calls(server):
    with tritonclient.grpc.InferenceServerClient(server.grpc) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("versioned") and client.is_model_ready("versioned", "2")
        assert not client.is_model_ready("versioned", "3") and not client.is_model_ready("absent")
        assert client.get_server_metadata(as_json=True) == server.get("/v2").json
        assert client.get_model_metadata("versioned").versions == ["1", "2", "10"]
        assert client.get_model_metadata("versioned", "2").versions == ["2"]
        about = client.get_model_metadata("add")
        assert (about.name, about.platform) == ("add", "python")
        assert [(each.name, each.datatype, each.shape) for each in about.inputs] == [
            (name, "INT32", [-1, 2]) for name in "ab"
        ]
        assert [each.name for each in about.outputs] == ["sum", "difference", "half"]
        for asked, answered in [("", 10), ("1", 1), ("2", 2)]:
            result = client.infer("versioned", [], model_version=asked)
            assert result.get_response().model_version == str(answered)
            assert result.as_numpy("version") == answered
        index = client.get_model_repository_index(as_json=True)["models"]
    assert index == server.request("POST", "/v2/repository/index").json


@pytest.mark.parametrize(("name", "version"), [("absent", ""), ("versioned", "7"), ("", "")])
def test_an_unknown_model_or_version_is_not_found(stub, name, version):
    for code, details in (
        failure(stub.ModelMetadata, service_pb2.ModelMetadataRequest(name=name, version=version)),
        failure(
            stub.ModelInfer, service_pb2.ModelInferRequest(model_name=name, model_version=version)
        ),
    ):
        assert code == "NOT_FOUND"
        assert f'"{version or name}"' in details


@pytest.mark.parametrize(
    ("method", "code"),
    [
        ("ModelInfer", "INVALID_ARGUMENT"),
        ("ModelReady", "INVALID_ARGUMENT"),
        ("NoSuchMethod", "UNIMPLEMENTED"),
    ],
)
def test_a_call_that_makes_no_sense_is_refused(channel, method, code):
    assert failure(channel.unary_unary(f"/{INFERENCE}/{method}"), b"\xff")[0] == code


def test_a_burst_of_calls_is_not_dropped(server, stub):
    request = service_pb2.ServerLiveRequest()
    assert stub.ServerLive(request).live
    server.process.send_signal(signal.SIGSTOP)  # so that they all arrive at once
    try:
        calls = [stub.ServerLive.future(request) for _ in range(3000)]
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert {call.code().name for call in calls} == {"OK"}


@pytest.mark.parametrize("service", ["", INFERENCE, "anything"])
def test_health(channel, service):
    health, request = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckRequest()
    request.service = service
    assert health.Check(request).status == health_pb2.HealthCheckResponse.SERVING
    assert next(health.Watch(request)).status == health_pb2.HealthCheckResponse.SERVING


def test_the_older_reflection_service_answers(channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    assert INFERENCE in database.get_services()
    assert database.FindFileContainingSymbol(INFERENCE).package == "inference"


@pytest.fixture
def grpcurl(server):
    program = tool("grpcurl")

    def run(*arguments, data=None):
        flags = ["-d", json.dumps(data)] if data else []
        command = [program, "-plaintext", *flags, server.grpc, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    return run


def test_grpcurl_lists_and_describes(grpcurl):
    assert grpcurl("list").split() == ["grpc.health.v1.Health", INFERENCE]
    assert "rpc ModelInfer" in grpcurl("describe")
    assert "rpc ModelInfer" in grpcurl("describe", f"{INFERENCE}.ModelInfer")
    assert "raw_input_contents = 7" in grpcurl("describe", "inference.ModelInferRequest")


def test_grpcurl_calls(grpcurl):
    entry = {"name": "x", "datatype": "FP32", "shape": [2], "contents": {"fp32_contents": [1.5, 2]}}
    reply = grpcurl(f"{INFERENCE}/ModelInfer", data={"model_name": "echo", "inputs": [entry]})
    assert json.loads(reply)["outputs"][0]["contents"] == {"fp32Contents": [1.5, 2]}
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
