"""Counts to N from a thread, after `execute` has returned. Parameters say how it ends."""

import json
import pathlib
import threading
import time

import numpy as np
import triton_python_backend_utils as pb_utils

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL


def number(i):
    return pb_utils.InferenceResponse([pb_utils.Tensor("I", np.array([i], np.int32))])


def count(sender, n, end="flag", report=None):
    for i in range(n):
        sender.send(number(i))
    if end == "cancelled":
        for _ in range(6000):
            if sender.is_cancelled():
                pathlib.Path(report).touch()
                break
            time.sleep(0.01)
    if end in ("error", "error, then more"):
        failure = pb_utils.InferenceResponse(error=pb_utils.TritonError("out of numbers"))
        sender.send(failure, FINAL if end == "error" else 0)
    if end != "error":
        sender.send(number(n) if end in ("response", "error, then more") else None, flags=FINAL)
    if end == "twice":
        try:
            sender.send(number(n))
        except pb_utils.TritonModelException:
            pathlib.Path(report).touch()


class TritonPythonModel:
    def initialize(self, args):
        assert pb_utils.using_decoupled_model_transaction_policy(json.loads(args["model_config"]))

    def execute(self, requests):
        for request in requests:
            given = json.loads(request.parameters())
            if given.get("end") == "raise":
                raise ValueError("cannot count")
            arguments = request.get_response_sender(), request.inputs()[0].as_numpy().item()
            threading.Thread(target=count, args=arguments, kwargs=given, daemon=True).start()
