import shutil
from multiprocessing.shared_memory import SharedMemory

import pytest

from gates import GATED
from harness import ROOT, serve, write_model

TICKER = """
import os, pathlib

class Ticker(Model):
    inputs = [TensorSpec("count", "INT64", [1])]
    outputs = [TensorSpec("tick", "INT64", [1]), TensorSpec("padding", "BYTES", [1])]

    def predict(self, inputs, context):
        given, sent = context.parameters, 0
        try:
            for sent in range(inputs["count"][0]):
                if "progress" in given:
                    pathlib.Path(given["progress"], str(sent)).touch()
                yield {"tick": [sent], "padding": ["." * given.get("padding", 0)]}
            if "fail" in given:
                raise (InvalidRequest if given["fail"] == "caller" else ValueError)("ran out")
        finally:
            if "ended" in given:
                pathlib.Path(given["ended"]).touch()
"""
CHATTY = """
import logging

class Chatty(Model):
    inputs = [TensorSpec("word", "BYTES", [1], text=True)]
    outputs = [TensorSpec("word", "BYTES", [1])]

    def predict(self, inputs, context):
        for level in ("debug", "info", "warning", "error"):
            getattr(logging.getLogger("kserve_v2"), level)("%s-%s", level, inputs["word"][0])
        return inputs
"""


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Both layouts, with every extension on. A test leaves it as it found it."""
    models = tmp_path_factory.mktemp("extensions")
    for name in ("add_sub", "classify", "params", "spare", "words"):
        shutil.copytree(ROOT / "tests/cases/models" / name, models / name)
    for name, source in {"gated": GATED, "ticker": TICKER, "chatty": CHATTY}.items():
        write_model(models / name, source)
    flags = "--model-control-mode=explicit", "--load-model=*", "--allow-client-shm"
    with serve(models, *flags) as running:
        yield running


@pytest.fixture
def segment(server):
    """256 bytes of the test's own shared memory, not yet registered."""
    memory = SharedMemory(create=True, size=256)
    yield memory
    server.request("POST", "/v2/systemsharedmemory/unregister")
    memory.close()
    memory.unlink()
