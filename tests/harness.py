"""Starts real servers for tests, and talks to them."""

import http.client
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import np_to_triton_dtype

ROOT = Path(__file__).parent.parent
COMMAND = (sys.executable, "-m", "kserve_v2")
FREE_PORTS = ("--http-port=0", "--grpc-port=0", "--metrics-port=0")
MODEL_IMPORTS = "import numpy as np\nfrom kserve_v2 import InvalidRequest, Model, TensorSpec\n"


def wait_for(condition, what="the condition", seconds=60):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return value


def tool(name):
    """A program's path. A developer may lack it, but CI may not."""
    path = shutil.which(name)
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH")
    return path


def write_model(folder, source, toml=None):
    """Write a Python model; the usual imports are added for it."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.py").write_text(MODEL_IMPORTS + textwrap.dedent(source))
    if toml is not None:
        (folder / "model.toml").write_text(textwrap.dedent(toml))
    return folder


def tensor(name, datatype, data, shape=None):
    shape = list(np.shape(data)) if shape is None else shape
    return {"name": name, "datatype": datatype, "shape": shape, "data": data}


def triton_inputs(client_module, arrays):
    return [
        client_module.InferInput(
            name, list(array.shape), np_to_triton_dtype(array.dtype)
        ).set_data_from_numpy(array)
        for name, array in arrays.items()
    ]


@dataclass
class Reply:
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        return self.json["error"]

    @property
    def data(self):
        """Each output's flat data, by name."""
        assert self.status == 200, self.body
        return {output["name"]: output["data"] for output in self.json["outputs"]}


@dataclass
class Client:
    """Calls to a server on loopback. Each opens its own connection, so threads may share it."""

    http_port: int
    grpc_port: int
    metrics_port: int | None = None

    @property
    def http(self):
        return f"127.0.0.1:{self.http_port}"

    @property
    def grpc(self):
        return f"127.0.0.1:{self.grpc_port}"

    def request(self, method, path, body=None, headers=None, port=None):
        if isinstance(body, dict | list):
            body = json.dumps(body)
        connection = http.client.HTTPConnection("127.0.0.1", port or self.http_port, timeout=60)
        try:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            return Reply(reply.status, {k.lower(): v for k, v in reply.getheaders()}, reply.read())
        finally:
            connection.close()

    def get(self, path):
        return self.request("GET", path)

    def post(self, model, *inputs, headers=None, **fields):
        """A JSON inference, whatever its status."""
        body = {"inputs": list(inputs), **fields}
        return self.request("POST", f"/v2/models/{model}/infer", body, headers)

    def infer(self, model, arrays, outputs=(), over="grpc", **options):
        """An inference by stock tritonclient, over "grpc" or "http"; arrays by output name."""
        module = getattr(tritonclient, over)
        with module.InferenceServerClient(getattr(self, over)) as client:
            wanted = [module.InferRequestedOutput(name) for name in outputs] or None
            result = client.infer(model, triton_inputs(module, arrays), outputs=wanted, **options)
        reply = result.get_response(as_json=True) if over == "grpc" else result.get_response()
        return {each["name"]: result.as_numpy(each["name"]) for each in reply.get("outputs", [])}

    def metric(self, name, **labels):
        """The sum of the samples with this name and these labels."""
        from prometheus_client.parser import text_string_to_metric_families

        page = self.request("GET", "/metrics", port=self.metrics_port).body.decode()
        samples = [
            sample.value
            for family in text_string_to_metric_families(page)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        assert samples, f"no sample of {name} {labels} in:\n{page}"
        return sum(samples)


@dataclass
class Running(Client):
    process: subprocess.Popen = None
    log_path: Path = None

    @property
    def log(self):
        """All that the server and its workers have printed."""
        return self.log_path.read_text()


def _as_text(log):
    """The log, with each JSON line's message in its place."""
    return re.sub(r'(?m)^{"time".*}$', lambda line: json.loads(line[0])["message"], log)


@contextmanager
def launch(*arguments, env=None, command=COMMAND, ready=True, **popen):
    """Run a command line that serves. With `ready=False`, yield as soon as the ports are open."""
    with tempfile.NamedTemporaryFile("w", suffix=".log") as log:
        process = subprocess.Popen(
            [*command, *map(str, arguments)],
            stdout=log,
            stderr=subprocess.STDOUT,
            env={**os.environ, **(env or {})},
            **popen,
        )
        server = Running(0, 0, 0, process, Path(log.name))

        def started():
            assert process.poll() is None, f"the server exited:\n{server.log}"
            return re.search("^Ready" if ready else "^Loading", _as_text(server.log), re.M)

        try:
            wait_for(started, "the server to start", 150)
            banner = _as_text(server.log)
            ports = dict(re.findall(r"^  (REST|gRPC|Metrics) +\S*:(\d+)", banner, re.M))
            server.http_port, server.grpc_port, server.metrics_port = (
                int(ports.get(name, 0)) for name in ("REST", "gRPC", "Metrics")
            )
            yield server
        finally:
            process.terminate()
            try:
                process.wait(45)
            finally:
                process.kill()


def serve(path, *flags, **options):
    """`kserve-v2 serve PATH` on free ports."""
    return launch("serve", path, *FREE_PORTS, *flags, **options)


def run(*arguments, env=None):
    """Run a command line to its end; its output and errors are together in `stdout`."""
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, **(env or {})},
        text=True,
        timeout=150,
    )
