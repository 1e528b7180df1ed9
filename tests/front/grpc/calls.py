"""Requests built from tritonclient's own messages, which share no code with the server."""

import queue
from contextlib import contextmanager

import grpc
import pytest
from tritonclient.grpc.service_pb2 import ModelInferRequest
from tritonclient.utils import np_to_triton_dtype

from protocol.samples import TYPED_FIELDS, raw_bytes

_CHOICES = {bool: "bool_param", int: "int64_param", float: "double_param", str: "string_param"}


def open_channel(server):
    options = {"grpc.max_receive_message_length": -1, "grpc.use_local_subchannel_pool": 1}
    options["grpc.http2.bdp_probe"] = 0  # A fixed window, so that back-pressure is repeatable.
    return grpc.insecure_channel(server.grpc, list(options.items()))


def raw_request(model, arrays=None, id="", **parameters):
    request = ModelInferRequest(model_name=model, id=id)
    for name, array in (arrays or {}).items():
        request.inputs.add(name=name, datatype=np_to_triton_dtype(array.dtype), shape=array.shape)
        request.raw_input_contents.append(raw_bytes(array))
    for key, value in parameters.items():
        setattr(request.parameters[key], _CHOICES[type(value)], value)
    return request


def typed_request(model, arrays):
    request = raw_request(model, arrays)
    request.ClearField("raw_input_contents")
    for entry, array in zip(request.inputs, arrays.values(), strict=True):
        getattr(entry.contents, TYPED_FIELDS[entry.datatype]).extend(array.ravel().tolist())
    return request


def failure(call, *arguments, **options):
    """The name of the status that a call fails with, and its message."""
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    return caught.value.code().name, caught.value.details()


@contextmanager
def open_stream(stub, **options):
    """A function that sends a request, and the replies. The stream is cancelled on exit."""
    requests = queue.SimpleQueue()
    replies = stub.ModelStreamInfer(iter(requests.get, None), timeout=20, **options)
    try:
        yield requests.put, replies
    finally:
        replies.cancel()
        requests.put(None)
