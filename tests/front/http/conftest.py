import pytest

from harness import serve
from protocol.wire_models import write_rest_models


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with serve(write_rest_models(tmp_path_factory.mktemp("rest"))) as running:
        yield running
        assert "internal error" not in running.log
        assert "Exception in" not in running.log
