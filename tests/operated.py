"""A model that tells what it can see, and calls to it over each transport."""

import json

import grpc
from tritonclient.grpc import service_pb2

from harness import tensor, write_model

INFERENCE = "/inference.GRPCInferenceService/"

WITNESS = """
    import json, os, time

    class Witness(Model):
        inputs = [TensorSpec("x", "BYTES", [-1], text=True)]
        outputs = [TensorSpec("seen", "BYTES", [-1])]
        max_batch_size = 8
        forward_credentials = True

        def predict(self, inputs, context):
            order, _, text = inputs["x"][0].partition(":")
            if order == "fail":
                raise RuntimeError(text)
            if order == "refuse":
                raise InvalidRequest(text)
            if order == "sleep":
                time.sleep(float(text))
            seen = {"headers": dict(context.request.headers), "environment": dict(os.environ)}
            return {"seen": [json.dumps(seen)] * len(inputs["x"])}
"""


def write_witness(root, name="witness", toml=None):
    return write_model(root / name, WITNESS, toml)


def ask(server, *words, model="witness", **more):
    return server.post(model, tensor("x", "BYTES", list(words or ["hello"])), **more)


def seen(reply):
    return json.loads(reply.data["seen"][0])


def message(word="hello", model="witness", **fields):
    contents = {"bytes_contents": [word.encode()]}
    entry = {"name": "x", "datatype": "BYTES", "shape": [1], "contents": contents}
    request = service_pb2.ModelInferRequest(model_name=model, inputs=[entry], **fields)
    return request.SerializeToString()


def call(server, path, payload=b"", metadata=(), credentials=None):
    """The status, the reply and the trailing metadata of any method, unary or not."""
    path = path if path.startswith("/") else INFERENCE + path
    address = server.grpc
    channel = (
        grpc.secure_channel(address, credentials) if credentials else grpc.insecure_channel(address)
    )
    with channel:
        replies = channel.stream_stream(path)(iter([payload]), metadata=metadata, timeout=60)
        try:
            return "OK", next(replies) if path.endswith("/Watch") else b"".join(replies), {}
        except grpc.RpcError as error:
            return error.code().name, error.details(), dict(error.trailing_metadata() or ())
