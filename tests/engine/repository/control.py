"""Models that say which copy of them answered, and the calls that load and unload them."""

import json
import os
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from gates import GATED, rows
from harness import MODEL_IMPORTS, wait_for

BROKEN = "raise ValueError('the weights are missing')"
_ENSEMBLE = """
platform: "ensemble"
max_batch_size: 8
input { name: "x" data_type: TYPE_INT64 dims: -1 }
output { name: "y" data_type: TYPE_INT64 dims: -1 }
"""


def put(file, text):
    """In one step, so that no poll sees half of it."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(".draft")
    draft.write_text(text)
    draft.rename(file)


def write_copy(folder, times, on_import=""):
    """A gated model that multiplies by `times`."""
    source = GATED.replace('"times", 2', f'"times", {times}')
    put(folder / "model.py", f"{MODEL_IMPORTS}{source}\n{textwrap.dedent(on_import)}\n")


def write_ensemble(folder, *members, more=""):
    """The members run one after another."""
    names = ["x", *(f"t{n}" for n in range(1, len(members))), "y"]
    steps = [
        f'step {{ model_name: "{member}" model_version: -1 '
        f'input_map {{ key: "x" value: "{a}" }} output_map {{ key: "y" value: "{b}" }} }}'
        for member, a, b in zip(members, names, names[1:], strict=False)
    ]
    (folder / "1").mkdir(parents=True, exist_ok=True)
    put(folder / "config.pbtxt", f"{_ENSEMBLE} ensemble_scheduling {{ {' '.join(steps)} }} {more}")


class LoadGate:
    """Its `code` holds a model still as it loads."""

    def __init__(self, folder):
        self._file = folder / "load-gate"
        self.open = self._file.touch
        self.code = f"pass_gate(type('', (), {{'parameters': {{'gate': {str(self._file)!r}}}}}))"

    def reached(self):
        """The waiting worker's process id."""
        mark = self._file.with_suffix(".reached")
        wait_for(mark.exists, "the load to reach its gate")
        return int(mark.read_text())


def load(server, name, **parameters):
    if isinstance(parameters.get("config"), dict):
        parameters["config"] = json.dumps(parameters["config"])
    return server.request("POST", f"/v2/repository/models/{name}/load", {"parameters": parameters})


def unload(server, name, **parameters):
    body = {"parameters": parameters}
    return server.request("POST", f"/v2/repository/models/{name}/unload", body)


def index(server, name):
    entries = server.request("POST", "/v2/repository/index").json
    return [each for each in entries if each["name"] == name]


def states(server, name):
    return {each.get("version"): each["state"] for each in index(server, name)}


def factor(server, name):
    """What the model multiplies by, or else the status of the failure, as text."""
    reply = server.post(name, rows(1))
    return reply.data["y"][0] if reply.status == 200 else str(reply.status)


def pid_of(server, name):
    return server.post(name, rows(1)).data["pid"][0]


def is_ready(server):
    return server.get("/v2/health/ready").status == 200


def has_ended(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


@contextmanager
def traffic(server, name, callers=2):
    """Calls without pause for the length of the block. Each caller lists its answers."""
    stop, answers = Event(), [[] for _ in range(callers)]

    def call(mine):
        while not stop.is_set() and len(mine) < 200_000:
            mine.append(factor(server, name))

    with ThreadPoolExecutor(callers) as threads:
        calls = [threads.submit(call, mine) for mine in answers]
        try:
            wait_for(lambda: all(answers), "the first answers")
            yield answers
        finally:
            stop.set()
    for each in calls:
        each.result()
