"""Starts our server or real MLServer on one folder, and compares their answers.

A body is MLServer's JSON request. `answer` sends it over any of WIRES.
"""

import json
import math
import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2
from tritonclient.utils import deserialize_bytes_tensor, serialize_byte_tensor

from harness import Running, launch, wait_for
from kserve_v2 import Datatype
from recordings import PEERS, both, open_peer

WIRES = ("rest", "grpc-typed", "grpc-raw")
RECORDED = Path(__file__).parent / "recorded"
_PORTS = ("MLSERVER_HTTP_PORT", "MLSERVER_GRPC_PORT", "MLSERVER_METRICS_PORT")
_SERVICE = "/inference.GRPCInferenceService"
_PARAMETER_FIELDS = {bool: "bool_param", int: "int64_param", str: "string_param"}


def start_ours(folder, env=None):
    free_ports = dict.fromkeys(_PORTS, "0") | {"MLSERVER_HOST": "127.0.0.1"}
    return launch("mlserver", "start", folder, env=free_ports | (env or {}))


@contextmanager
def start_mlserver(folder, models, env=None, environment="mlserver"):
    """Yields once all of `models` are ready. `environment` is a folder of PEERS."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in _PORTS]
        ports = [each.getsockname()[1] for each in sockets]
    variables = dict(zip(_PORTS, map(str, ports), strict=True), MLSERVER_HOST="127.0.0.1")
    variables |= {"MLSERVER_DEBUG": "false", "PYTHONDONTWRITEBYTECODE": "1"}
    # It makes folders of its own where it starts.
    with tempfile.TemporaryDirectory() as home, Path(home, "log").open("w") as log:
        process = subprocess.Popen(
            [f"{PEERS}/{environment}/bin/mlserver", "start", str(folder)],
            stdout=log,
            stderr=log,
            cwd=home,
            env=os.environ | variables | (env or {}),
        )
        server = Running(*ports, process, Path(log.name))

        def is_ready():
            assert process.poll() is None, f"MLServer exited:\n{server.log}"
            with suppress(OSError), socket.create_connection(("127.0.0.1", server.grpc_port)):
                return all(server.get(f"/v2/models/{name}/ready").status == 200 for name in models)

        try:
            wait_for(is_ready, "MLServer to start", 150)
            yield server
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            process.kill()


def mlserver(recording, folder, models, env=None):
    """MLServer on this folder: its recorded replies, or the live server."""
    return open_peer(RECORDED / f"{recording}.json", start_mlserver, folder, models, env)


def run_with_mlserver(_server, script, environment="mlserver"):
    """Run Python where MLServer is installed, and read the JSON that it prints."""
    command = [f"{PEERS}/{environment}/bin/python", "-c", script]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def grpc_request(model, body, raw=False):
    message = service_pb2.ModelInferRequest(model_name=model, id=body.get("id"))
    _put_parameters(message, body)
    for given in body["inputs"]:
        sent = message.inputs.add(**{key: given[key] for key in ("name", "datatype", "shape")})
        _put_parameters(sent, given)
        datatype = Datatype[given["datatype"]]
        array = np.array(given["data"], datatype.dtype).ravel()
        if datatype is Datatype.BYTES:
            array[:] = [each.encode() if isinstance(each, str) else each for each in array]
        if not raw:
            getattr(sent.contents, datatype.grpc_field).extend(array.tolist())
        elif datatype is Datatype.BYTES and array.size:
            message.raw_input_contents.append(serialize_byte_tensor(array).item())
        else:
            message.raw_input_contents.append(array.tobytes())
    for wanted in body.get("outputs", ()):
        _put_parameters(message.outputs.add(name=wanted["name"]), wanted)
    return message


def grpc_body(message):
    """A ModelInferResponse in the form of a JSON reply."""
    outputs = []
    for index, output in enumerate(message.outputs):
        if not message.raw_output_contents:
            data = [each for _, field in output.contents.ListFields() for each in field]
        elif output.datatype == "BYTES":
            data = deserialize_bytes_tensor(message.raw_output_contents[index]).tolist()
        else:
            dtype = Datatype[output.datatype].dtype
            data = np.frombuffer(message.raw_output_contents[index], dtype).tolist()
        head = {"name": output.name, "datatype": output.datatype, "shape": list(output.shape)}
        outputs.append(head | {"parameters": _parameters(output), "data": data})
    names = {key: getattr(message, key) for key in ("model_name", "model_version", "id")}
    raw = bool(message.raw_output_contents)
    return names | {"parameters": _parameters(message), "outputs": outputs, "raw": raw}


def _put_parameters(message, source):
    for key, value in (source.get("parameters") or {}).items():
        setattr(message.parameters[key], _PARAMETER_FIELDS[type(value)], value)


def _parameters(message):
    return {key: value.ListFields()[0][1] for key, value in message.parameters.items()}


@contextmanager
def _method(server, kind, name):
    with grpc.insecure_channel(server.grpc) as channel:
        yield getattr(channel, kind)(
            f"{_SERVICE}/{name}",
            service_pb2.ModelInferRequest.SerializeToString,
            service_pb2.ModelInferResponse.FromString,
        )


def answer(server, model, body, wire="rest", headers=None):
    """`status` (200, an HTTP status or a gRPC code), then `body` and `headers`, or `error`."""
    headers = headers or {}
    if wire == "rest":
        headers = {"content-type": "application/json"} | headers
        reply = server.request("POST", f"/v2/models/{model}/infer", body, headers)
        if reply.status != 200:
            return {"status": reply.status, "error": reply.body.decode()}
        return {"status": 200, "body": reply.json, "headers": reply.headers}
    request = grpc_request(model, body, raw=wire == "grpc-raw")
    with _method(server, "unary_unary", "ModelInfer") as infer:
        try:
            message, call = infer.with_call(request, 60, list(headers.items()))
        except grpc.RpcError as error:
            return {"status": error.code().name, "error": error.details()}
        return {
            "status": 200,
            "body": grpc_body(message),
            "headers": dict(call.trailing_metadata()),
        }


def stable_answer(server, model, body, wire="rest", headers=None):
    """`answer` with only ce-* and x-* headers, and no error text: the rest has dates and paths."""
    reply = answer(server, model, body, wire, headers)
    if reply["status"] != 200:
        print(reply["error"])  # shown if the test fails
        return {"status": reply["status"]}
    kept = {key: value for key, value in reply["headers"].items() if key.startswith(("ce-", "x-"))}
    return reply | {"headers": kept}


def stream(server, model, bodies, wire="rest", route="infer_stream"):
    """The bodies of a stream's replies. REST takes one request."""
    if wire == "rest":
        (body,) = bodies
        headers = {"content-type": "application/json"}
        reply = server.request("POST", f"/v2/models/{model}/{route}", body, headers)
        assert reply.status == 200, reply.body
        lines = reply.body.splitlines()
        return [json.loads(line[5:]) for line in lines if line.startswith(b"data:")]
    requests = (grpc_request(model, body, raw=wire == "grpc-raw") for body in bodies)
    with _method(server, "stream_stream", "ModelStreamInfer") as infer:
        return [grpc_body(message) for message in infer(requests, 60)]


def comparable(body):
    """Without what is only spelling: empty fields, nesting, and digits beyond the datatype's."""
    outputs = []
    for output in body["outputs"]:
        data = np.array(output["data"], object).ravel()
        if Datatype[output["datatype"]].kind == "float":
            data = data.astype(Datatype[output["datatype"]].dtype)
        data = [None if isinstance(x, float) and math.isnan(x) else x for x in data.tolist()]
        outputs.append(without_empty(output) | {"data": data})
    return without_empty(body) | {"outputs": outputs}


def without_empty(fields):
    return {key: value for key, value in fields.items() if value not in (None, "", {}, [])}


def assert_same(ours, real, model, body, wire, status=200, headers=None, tolerance=0):
    """Both give this status and, for 200, one body and the same ce-* and x-* headers."""
    body = {"id": "compared", **body}
    mine, theirs = both(ours, real, stable_answer, model, body, wire, headers)
    assert (mine["status"], theirs["status"]) == (status, status), (mine, theirs)
    if status != 200:
        return
    expected = comparable(theirs["body"])
    for output in expected["outputs"]:
        if tolerance and output["datatype"].startswith("FP"):
            output["data"] = pytest.approx(output["data"], rel=tolerance, abs=tolerance)
    assert comparable(mine["body"]) == expected, (mine["body"], theirs["body"])
    assert mine["headers"] == theirs["headers"]
