import pytest
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from front.grpc.calls import open_channel
from harness import serve
from protocol.wire_models import write_grpc_models


@pytest.fixture(scope="session", autouse=True, params=["fast", "aio"])
def engine(request):
    return f"--grpc-engine={request.param}"


@pytest.fixture(scope="session")
def server(tmp_path_factory, engine):
    with serve(write_grpc_models(tmp_path_factory.mktemp("grpc")), engine) as running:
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
