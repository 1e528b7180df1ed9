"""Evaluates a test's expression inside a model. A value comes back as JSON.

A response, or a list of them in `Returned`, is returned as it is.
"""

import asyncio
import json
import os
import pathlib

import c_python_backend_utils
import helper
import numpy as np
import triton_python_backend_utils as pb_utils


class Returned:
    def __init__(self, value):
        self.value = value


def raises(action):
    try:
        action()
    except Exception as error:
        return type(error).__name__
    return None


def throw(error):
    raise error


def call(model, outputs=(), options=None, **arrays):
    return pb_utils.InferenceRequest(
        model_name=model,
        requested_output_names=list(outputs),
        inputs=[pb_utils.Tensor(name, array) for name, array in arrays.items()],
        **options or {},
    )


def seen(response):
    if response.has_error():
        return {"error": response.error().message()}
    return {each.name(): each.as_numpy().tolist() for each in response.output_tensors()}


def plain(value):
    if isinstance(value, bytes):
        return value.decode()
    return sorted(value) if isinstance(value, set) else value.tolist()


class TritonPythonModel:
    def initialize(self, args):
        self.names = {"args": args, "kept": {}, "helper": helper, "c_utils": c_python_backend_utils}
        self.names |= {"asyncio": asyncio, "os": os, "pathlib": pathlib}
        self.ready, self.farewell = True, None

    def execute(self, requests):
        (request,) = requests
        source = request.inputs()[0].as_numpy()[0].decode()
        value = eval(source, {**globals(), **self.names, "request": request, "self": self})
        if isinstance(value, Returned):
            return value.value
        if isinstance(value, pb_utils.InferenceResponse):
            return [value]
        text = np.array([json.dumps(value, default=plain)], dtype=object)
        return [pb_utils.InferenceResponse([pb_utils.Tensor("OUT", text)])]

    def is_ready(self):
        return self.ready

    def finalize(self):
        if self.farewell:
            pathlib.Path(self.farewell).touch()
