"""The models that the REST and gRPC tests call."""

from harness import write_model

SMALL_LIMIT = 1 << 20
IN_A_THREAD = 'isolation = "thread"'

ECHO = """
class Echo(Model):
    def predict(self, inputs, context):
        assert all(each.flags.writeable and each.flags.aligned for each in inputs.values())
        return inputs
"""
ADD = """
class Add(Model):
    inputs = [TensorSpec("a", "INT32", [-1, 2]), TensorSpec("b", "INT32", [-1, 2])]
    outputs = [
        TensorSpec("sum", "INT32", [-1, 2]),
        TensorSpec("difference", "INT32", [-1, 2]),
        TensorSpec("half", "FP16", [-1, 2], default=False),
    ]
    max_batch_size = 4

    def predict(self, inputs, context):
        a, b = inputs["a"], inputs["b"]
        return {"half": a / 2, "difference": a - b, "sum": a + b}
"""
ONE_INPUT = """
class OneInput(Model):
    inputs = [TensorSpec("x", "{datatype}", {shape})]
    max_batch_size = {rows}

    def predict(self, inputs, context):
        return inputs
"""
VERSIONED = """
class Versioned(Model):
    outputs = [TensorSpec("version", "INT32", [])]

    def predict(self, inputs, context):
        return {{"version": {version}}}
"""
# Reports what it sees of its caller, or fails as told.
MIRROR = """
import json

class Mirror(Model):
    def predict(self, inputs, context):
        request = context.request
        if status := request.parameters.get("refuse"):
            raise InvalidRequest(request.parameters.get("message", "not today"), status)
        if "crash" in request.parameters:
            raise ValueError("the weights are damp")
        request.response_headers["X-Answer"] = request.parameters.get("header", "42")
        request.response_headers["Server-Timing"] = "tokenize;dur=1"
        request.response_parameters.update(request.parameters)
        fields = ("id", "headers", "query", "parameters", "input_parameters", "output_parameters")
        return {"seen": json.dumps({field: getattr(request, field) for field in fields})}
"""
# Tests drive this one through files in the folder that a parameter names.
GATE = """
import asyncio
from pathlib import Path

class Gate(Model):
    async def predict(self, inputs, context):
        if folder := context.parameters.get("folder"):
            Path(folder, "started").touch()
            try:
                while not Path(folder, "open").exists():
                    await asyncio.sleep(0.005)
            finally:
                Path(folder, "ended").touch()
        return inputs
"""
COUNTER = """
from pathlib import Path

class Counter(Model):
    outputs = [TensorSpec("n", "INT64", []), TensorSpec("padding", "UINT8", [-1])]

    {maybe_async}def predict(self, inputs, context):
        given, made = context.parameters, 0
        try:
            while made < given["count"]:
                if made == given.get("fail_at"):
                    raise ValueError(f"no number after {{made - 1}}")
                context.request.response_headers["x-made"] = str(made)
                made += 1
                yield {{"n": made - 1, "padding": np.zeros(given.get("padding", 0), np.uint8)}}
        finally:
            if "report" in given:
                Path(given["report"]).write_text(str(made))
"""
# Declares request parameters, and names the columns of an output.
SCORER = """
import json

class Scorer(Model):
    inputs = [TensorSpec("x", "FP32", [-1, 2])]
    outputs = [
        TensorSpec("over", "BOOL", [-1]),
        TensorSpec("shares", "FP32", [-1, 2], default=False, columns=["no", 'a, "b"']),
        TensorSpec("seen", "BYTES", [-1], default=False),
        TensorSpec("contributions", "FP32", [-1, 2], default=False),
    ]
    request_parameters = {"threshold": 0.5, "top_k": int, "strict": False, "timeout": "never"}
    warm_up_calls = [[{"x": [[1.0, 2.0]]}]]

    def predict(self, inputs, context):
        x, seen = inputs["x"], json.dumps([context.parameters, context.request.query])
        over = x[:, 0] > context.parameters["threshold"]
        return {"over": over, "shares": x, "seen": [seen] * len(x), "contributions": -x}
"""
UNCHECKED = """
class Unchecked(Model):
    check_inputs = check_outputs = False

    def predict(self, inputs, context):
        context.request.response_headers["X-Model-Version"] = "mine"
        return {"a": [1], "b": [2], "c": [[3, 4]]}
"""
USES_TRITONCLIENT = """
import tritonclient.grpc

class UsesTritonclient(Model):
    def predict(self, inputs, context):
        return {"name": tritonclient.grpc.service_pb2.ModelInferRequest.DESCRIPTOR.full_name}
"""


def write_common_models(root):
    write_model(root / "echo", ECHO)
    write_model(root / "add", ADD)
    write_model(root / "mirror", MIRROR)
    write_model(root / "gate", GATE, IN_A_THREAD)
    write_model(root / "echo_thread", ECHO, IN_A_THREAD)
    write_model(root / "count_thread", COUNTER.format(maybe_async=""), IN_A_THREAD)
    for version in (1, 2, 10):
        write_model(root / "versioned" / str(version), VERSIONED.format(version=version))
    (root / "versioned" / "model.toml").write_text(IN_A_THREAD)
    return root


def write_rest_models(root):
    write_model(root / "café crème", ECHO, IN_A_THREAD)
    write_model(root / "scorer", SCORER, IN_A_THREAD)
    write_model(root / "unchecked", UNCHECKED, IN_A_THREAD)
    for name, datatype, shape, rows in [
        ("pairs", "FP32", [-1, 2], 0),
        ("row", "FP32", [-1, -1], 4),
        ("matrix", "FP32", [-1, -1], 0),
        ("blob", "BYTES", [1], 0),
    ]:
        source = ONE_INPUT.format(datatype=datatype, shape=shape, rows=rows)
        write_model(root / name, source, IN_A_THREAD)
    return write_common_models(root)


def write_grpc_models(root):
    write_model(root / "count_sync", COUNTER.format(maybe_async=""))
    write_model(root / "count_async", COUNTER.format(maybe_async="async "))
    write_model(root / "tritonclient_process", USES_TRITONCLIENT)
    write_model(root / "tritonclient_thread", USES_TRITONCLIENT, IN_A_THREAD)
    return write_common_models(root)
