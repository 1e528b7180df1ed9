"""Starts our server or real Triton on a Triton repository, and holds streams with either."""

import json
import queue
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import tritonclient.grpc

from harness import FREE_PORTS, Running, launch, tensor, triton_inputs, wait_for
from recordings import PEERS

MODELS = Path(__file__).parent / "models"
_EXPLICIT = ("--model-control-mode=explicit", "--load-model=*")
_LOOPBACK = [f"--{transport}-address=127.0.0.1" for transport in ("http", "grpc", "metrics")]


def copy_models(folder):
    shutil.copytree(MODELS, folder, dirs_exist_ok=True)
    for model in folder.iterdir():
        (model / "1").mkdir(exist_ok=True)  # Git keeps no empty folder, and an ensemble needs one.
    return folder


def add_model(repository, name, like, edit=("", "")):
    """A copy of a model, with one change to its config. It is not loaded."""
    folder = shutil.copytree(repository / like, repository / name, dirs_exist_ok=True)
    config = (folder / "config.pbtxt").read_text()
    assert edit[0] in config
    (folder / "config.pbtxt").write_text(config.replace(*edit, 1))
    return folder


def start_ours(repository):
    flags = f"--model-repository={repository}", *FREE_PORTS, *_LOOPBACK, *_EXPLICIT
    return launch("tritonserver", *flags)


@contextmanager
def start_triton(repository):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        ports = [each.getsockname()[1] for each in sockets]
    flags = [
        f"--{transport}-port={n}"
        for transport, n in zip(("http", "grpc", "metrics"), ports, strict=True)
    ]
    command = [f"{PEERS}/bin/tritonserver", f"--model-repository={repository}", *flags, *_EXPLICIT]
    with tempfile.NamedTemporaryFile("w") as log:
        process = subprocess.Popen([*command, "--exit-timeout-secs=2"], stdout=log, stderr=log)
        server = Running(*ports, process, Path(log.name))

        def is_ready():
            assert process.poll() is None, f"Triton exited:\n{server.log}"
            with suppress(OSError):
                return server.get("/v2/health/ready").status == 200

        try:
            wait_for(is_ready, "Triton to start", 150)
            yield server
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            process.kill()


def control(server, action, model, **parameters):
    body = {"parameters": parameters}
    return server.request("POST", f"/v2/repository/models/{model}/{action}", body)


def post_probe(server, expression, model="probe", **fields):
    return server.post(model, tensor("IN", "BYTES", [expression]), **fields)


def probe(server, expression, **fields):
    """The value of an expression inside the model `probe`."""
    return json.loads(post_probe(server, expression, **fields).data["OUT"][0])


def ints(name, value):
    return {name: np.array(value, np.int32)}


class Stream:
    def __init__(self, client):
        self.client, self._heard = client, queue.SimpleQueue()
        client.start_stream(lambda result, error: self._heard.put((result, error)))

    def send(self, model, arrays, **options):
        inputs = triton_inputs(tritonclient.grpc, arrays)
        self.client.async_stream_infer(model, inputs, enable_empty_final_response=True, **options)

    def read(self):
        """The next reply's outputs as flat lists, or its error; and whether it is the last."""
        result, error = self._heard.get(timeout=60)
        if error:
            return {"error": error.message()}, True
        reply = result.get_response()
        outputs = {each.name: result.as_numpy(each.name).ravel().tolist() for each in reply.outputs}
        return outputs, reply.parameters["triton_final_response"].bool_param

    def read_to_end(self):
        replies, final = [], False
        while not final:
            outputs, final = self.read()
            replies += [outputs] if outputs else []
        return replies


@contextmanager
def stream(server):
    """Leaving it cancels what is unanswered."""
    with tritonclient.grpc.InferenceServerClient(server.grpc) as client:
        try:
            yield Stream(client)
        finally:
            client.stop_stream(cancel_requests=True)


def streamed(server, model, arrays, **options):
    with stream(server) as opened:
        opened.send(model, arrays, **options)
        return opened.read_to_end()
