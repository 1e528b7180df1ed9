import pytest
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from grpc_wire.calls import open_channel
from harness import serve
from protocol.wire_models import write_grpc_models


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with serve(write_grpc_models(tmp_path_factory.mktemp("grpc"))) as running:
        yield running
        assert "internal error" not in running.log
        assert "Unexpected" not in running.log


@pytest.fixture
def channel(server):
    with open_channel(server) as opened:
        yield opened


@pytest.fixture
def stub(channel):
    return GRPCInferenceServiceStub(channel)
