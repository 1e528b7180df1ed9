"""A model that tests can hold still, so that they decide what queues and what merges."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness import tensor, wait_for

# The parameter `gate` names a file. The model writes `<gate>.reached`, and waits for the file.
GATED = """
import os, pathlib, time

def pass_gate(context):
    if gate := context.parameters.get("gate"):
        pathlib.Path(gate + ".tmp").write_text(str(os.getpid()))
        os.rename(gate + ".tmp", gate + ".reached")
        for _ in range(12000):
            if os.path.exists(gate):
                break
            time.sleep(0.005)

class Gated(Model):
    inputs = [TensorSpec("x", "INT64", [-1, -1])]
    outputs = [
        TensorSpec("y", "INT64", [-1, -1]),
        TensorSpec("batch", "INT64", [-1]),
        TensorSpec("pid", "INT64", [-1]),
    ]
    max_batch_size = 8

    def predict(self, inputs, context):
        pass_gate(context)
        x = inputs["x"]
        if (x == -1).any():
            raise ValueError(f"poison in {x.tolist()}")
        if (x == -2).any():
            os._exit(3)
        if (x == -3).any():
            os.kill(os.getpid(), 11)
        x *= context.parameters.get("times", 2)
        return {"y": x, "batch": [len(x)] * len(x), "pid": [os.getpid()] * len(x)}
"""


def rows(*values, width=1):
    return tensor("x", "INT64", [[value] * width for value in values])


class Held:
    def __init__(self, server, model, gate, threads):
        self.server, self.model, self.gate, self._threads = server, model, gate, threads
        self.call = threads.submit(server.post, model, rows(0), parameters={"gate": str(gate)})
        reached = gate.with_suffix(".reached")
        wait_for(reached.exists, "the model to reach its gate")
        self.pid = int(reached.read_text())

    @property
    def depth(self):
        return self.server.metric("kserve_v2_queue_depth", model=self.model)

    def queue(self, *inputs, **fields):
        """Send a request, and wait until it is in the queue."""
        before = self.depth
        call = self._threads.submit(self.server.post, self.model, *inputs, **fields)
        wait_for(lambda: self.depth > before, "the request to queue")
        return call


@contextmanager
def held(server, model, folder):
    """Keep one of the model's instances busy for the length of the block."""
    gate = folder / f"gate{len(list(folder.glob('gate*')))}"
    with ThreadPoolExecutor(32) as threads:
        try:
            yield Held(server, model, gate, threads)
        finally:
            gate.touch()
