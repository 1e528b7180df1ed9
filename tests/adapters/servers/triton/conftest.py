"""A test that takes `server` also runs on real Triton, when that is installed."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from adapters.servers.triton.servers import copy_models, start_ours, start_triton
from recordings import PEERS


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    return copy_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def servers(repository):
    """Both start before any test adds a model to the repository."""
    with (
        start_ours(repository) as ours,
        start_triton(repository) if PEERS else nullcontext() as real,
    ):
        yield {"ours": ours, "triton": real}


@pytest.fixture
def ours(servers):
    return servers["ours"]


@pytest.fixture(params=["ours", "triton"] if PEERS else ["ours"])
def server(request, servers):
    return servers[request.param]


@pytest.fixture
def threads():
    with ThreadPoolExecutor(16) as pool:
        yield pool


@pytest.fixture
def gate(tmp_path, threads):
    """A file that models wait for. It appears at the end, so that a failed test holds up none."""
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()
