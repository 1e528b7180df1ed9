"""Writes the same scikit-learn models in each server's layout, and calls them."""

import http.client
import json
import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from calls import Failed
from deployments import MODELS, mlserver_settings, our_command
from options import Options
from servers import Started, command_for, free_ports, port_flags, started

_ROW = [6.0, 2.9, 4.5, 1.5]
_BODY = json.dumps(
    {"inputs": [{"name": "input", "datatype": "FP64", "shape": [1, 4], "data": _ROW}]}
)
_TRITON_CONFIG = """
backend: "python"
input { name: "input" data_type: TYPE_FP64 dims: [-1, 4] }
output { name: "predict" data_type: TYPE_INT64 dims: -1 }
instance_group { kind: KIND_CPU }
"""


@cache
def _fitted() -> tuple[Any, int]:
    """A classifier, and the index of the class that it gives our row."""
    from sklearn.datasets import load_iris
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(max_iter=500).fit(*load_iris(return_X_y=True))
    return model, int(model.predict([_ROW])[0])


def _write(root: Path, server: str, count: int) -> None:
    """Each has classes of its own, so an answer from another model is a wrong one."""
    model, _ = _fitted()
    for number in range(count):
        folder = root / f"m{number}"
        (files := folder / "1" if server == "triton" else folder).mkdir(parents=True)
        model.classes_ = np.arange(3) + 3 * number
        (files / "model.joblib").write_bytes(pickle.dumps(model))
        if server == "triton":
            (folder / "config.pbtxt").write_text(_TRITON_CONFIG)
            (files / "model.py").write_text((MODELS / "sklearn_on_triton.py").read_text())
        elif server == "mlserver":
            settings = {"name": folder.name, "implementation": "mlserver_sklearn.SKLearnModel"}
            (folder / "model-settings.json").write_text(json.dumps(settings))


@contextmanager
def serving_many(
    server: str, count: int, options: Options, *flags: str, lazily: bool
) -> Iterator[Started]:
    """The peers cannot load on demand, so `lazily` they wait for load calls."""
    with TemporaryDirectory() as scratch:
        root, ports = Path(scratch), free_ports(3)
        _write(root, server, count)
        if server == "triton":
            command = command_for(server, options.peers, root, ports)
            command += ["--model-control-mode=explicit"] * lazily
        elif server == "mlserver":
            settings = mlserver_settings(ports) | {"load_models_at_startup": not lazily}
            (root / "settings.json").write_text(json.dumps(settings))
            command = [str(options.peers / "mlserver/bin/mlserver"), "start", scratch]
        else:
            command = our_command(server, options, "serve", scratch, *port_flags(ports), *flags)
            command += ["--model-control-mode=on-demand"] * lazily
        with started(
            command, ports, [] if lazily else [f"m{n}" for n in range(count)], root
        ) as running:
            yield running


class Caller:
    """One connection."""

    def __init__(self, server: Started) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", server.http_port, timeout=120)

    def milliseconds(self, number: int, load_first: bool = False) -> float:
        """Of one call. Raises Failed unless it is answered rightly."""
        began = time.perf_counter()
        if load_first:
            self._post(f"/v2/repository/models/m{number}/load", "{}")
        reply = self._post(f"/v2/models/m{number}/infer", _BODY)
        seconds = time.perf_counter() - began
        if (answer := json.loads(reply)["outputs"][0]["data"]) != [3 * number + _fitted()[1]]:
            raise Failed(f"m{number} gave the wrong answer {answer}")
        return seconds * 1000

    def _post(self, path: str, body: str) -> bytes:
        self._connection.request("POST", path, body.encode(), {"content-type": "application/json"})
        reply = self._connection.getresponse()
        content = reply.read()
        if reply.status != 200:
            raise Failed(f"{path} gave {reply.status}: {content[:200]!r}")
        return content
