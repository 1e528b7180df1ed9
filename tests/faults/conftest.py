from contextlib import ExitStack
from functools import cache

import pytest

from faults.callers import caller_of
from gates import GATED
from harness import serve, write_model

SUMS = """
class Sums(Model):
    def predict(self, inputs, context):
        return {"y": [int(inputs["x"].sum())]}
"""
HOLDS_THE_GIL = """
import ctypes, os, pathlib

class HoldsTheGil(Model):
    def predict(self, inputs, context):
        pipe = context.parameters["pipe"]
        descriptor = os.open(pipe, os.O_RDONLY)
        ctypes.PyDLL(None).read(descriptor, ctypes.create_string_buffer(1), 1)
        return {"y": inputs["x"]}
"""
FLOODS = """
class Floods(Model):
    def predict(self, inputs, context):
        for _ in range(1000):
            yield {"y": np.zeros(1 << 17, np.int64)}
"""
MODELS = {
    "gated": (GATED, "queue_timeout_ms = 0"),
    "bystander": (GATED, None),
    "patient": (GATED, "max_delay_ms = 600000"),
    "hangs": (GATED, "timeout_ms = 1500"),
    "narrow": (GATED, "max_queue_size = 4"),
    "sums": (SUMS, None),
    "gil": (HOLDS_THE_GIL, None),
    "floods": (FLOODS, "timeout_ms = 1500"),
}


@pytest.fixture(scope="package")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    for name, (source, toml) in MODELS.items():
        write_model(folder / name, source, toml)
    return folder


@pytest.fixture(scope="package")
def server_for(root):
    """One server for each gRPC engine. REST shares the default engine's."""
    with ExitStack() as stack:

        @cache
        def start(engine):
            flags = [f"--grpc-engine={engine}", "--model-control-mode=explicit", "--load-model=*"]
            server = stack.enter_context(serve(root, *flags, f"--max-upload-bytes={64 << 20}"))
            stack.callback(check_log, server)
            return server

        yield lambda over: start("aio" if over == "aio" else "fast")


def check_log(server):
    assert "internal error" not in server.log
    assert "never retrieved" not in server.log


@pytest.fixture(params=["rest", "fast"])
def over(request):
    """A test for which the engine matters gives its own values."""
    return request.param


@pytest.fixture
def server(server_for, over):
    return server_for(over)


@pytest.fixture
def caller(server, over):
    with caller_of(server, over) as opened:
        yield opened
