"""The reference models that show Triton's extensions at work, in our layout and in Triton's."""

from dataclasses import dataclass, field

CLASSIFIER, MIRROR, QUEUE = "reference_classifier", "reference_mirror", "reference_queue"
SEQUENCE, STREAM = "reference_sequence", "reference_stream"
LABELS = ["ant", "bee", "cat", "red deer"]

Specs = list[tuple[str, str, list[int]]]


@dataclass(frozen=True)
class ExtensionModel:
    name: str
    inputs: Specs
    outputs: Specs
    ours: str  # the rest of the class, in each layout
    triton: str
    batch_size: int = 0
    config: str = ""  # more lines for config.pbtxt
    labels: dict[str, list[str]] = field(default_factory=dict)


_CLASSIFIER = ExtensionModel(
    CLASSIFIER,
    inputs=[("scores", "FP32", [-1, 4])],
    outputs=[("labelled", "FP32", [-1, 4]), ("whole", "INT32", [-1, 4])],
    batch_size=8,
    labels={"labelled": LABELS},
    ours="""
    def predict(self, inputs, context):
        return {"labelled": inputs["scores"], "whole": inputs["scores"].astype("int32")}
""",
    triton="""
    def answer(self, request):
        scores = read(request, "scores")
        return response(labelled=scores, whole=scores.astype("int32"))
""",
)
_MIRROR = ExtensionModel(
    MIRROR,
    inputs=[("text", "BYTES", [1]), ("numbers", "INT32", [-1])],
    outputs=[("same_text", "BYTES", [1]), ("same_numbers", "INT32", [-1]), ("seen", "BYTES", [1])],
    ours="""
    def predict(self, inputs, context):
        seen = numpy.array([json.dumps(dict(context.parameters)).encode()], object)
        return {"same_text": inputs["text"], "same_numbers": inputs["numbers"], "seen": seen}
""",
    triton="""
    def answer(self, request):
        text, numbers = read(request, "text"), read(request, "numbers")
        seen = numpy.array([request.parameters().encode()], object)
        return response(same_text=text, same_numbers=numbers, seen=seen)
""",
)
_QUEUE = ExtensionModel(
    QUEUE,
    inputs=[("milliseconds", "INT32", [-1, 1])],
    outputs=[("turn", "INT64", [-1, 1])],
    batch_size=1,
    config="""\
dynamic_batching {
  priority_levels: 2
  default_priority_level: 2
  default_queue_policy { default_timeout_microseconds: 30000000 allow_timeout_override: true }
}
""",
    ours="""
    priority_levels = 2
    turn = 0

    def predict(self, inputs, context):
        if (milliseconds := inputs["milliseconds"].item()) < 0:
            raise InvalidRequest("a negative number")
        time.sleep(min(milliseconds, 1000) / 1000)
        self.turn += 1
        return {"turn": numpy.int64([[self.turn]])}
""",
    triton="""
    turn = 0

    def answer(self, request):
        if (milliseconds := read(request, "milliseconds").item()) < 0:
            return refusal("a negative number")
        time.sleep(min(milliseconds, 1000) / 1000)
        self.turn += 1
        return response(turn=numpy.int64([[self.turn]]))
""",
)
_SEQUENCE = ExtensionModel(
    SEQUENCE,
    inputs=[("number", "INT32", [-1, 1])],
    outputs=[("total", "INT32", [-1, 1])],
    batch_size=8,
    config="""\
sequence_batching {
  max_sequence_idle_microseconds: 60000000
  oldest { max_candidate_sequences: 8 }
}
""",
    ours="""
    sequences = True

    def execute(self, requests):
        for request in requests:
            state = request.sequence.state
            state["total"] = state.get("total", 0) + request.inputs["number"]
            request.send({"total": state["total"]})
""",
    triton="""
    def initialize(self, arguments):
        self.totals = {}

    def answer(self, request):
        key, flags = request.correlation_id(), request.flags()
        total = self.totals.pop(key, 0) + read(request, "number")
        if flags & utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START:
            total = read(request, "number").copy()
        if not flags & utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END:
            self.totals[key] = total
        return response(total=total)
""",
)
_STREAM = ExtensionModel(
    STREAM,
    inputs=[("numbers", "INT32", [-1])],
    outputs=[("number", "INT32", [1])],
    config="model_transaction_policy { decoupled: true }\n",
    ours="""
    def predict(self, inputs, context):
        for number in inputs["numbers"]:
            if number < 0:
                raise InvalidRequest("a negative number")
            if number > 0:
                yield {"number": numpy.int32([number])}
""",
    triton="""
    def execute(self, requests):
        for request in requests:
            self.stream(read(request, "numbers"), request.get_response_sender())

    def stream(self, numbers, sender):
        final = utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
        for number in numbers:
            if number < 0:
                return sender.send(refusal("a negative number"), final)
            if number > 0:
                sender.send(response(number=numpy.int32([number])))
        return sender.send(flags=final)
""",
)
EXTENSION_MODELS = {each.name: each for each in (_CLASSIFIER, _MIRROR, _QUEUE, _SEQUENCE, _STREAM)}

OUR_HEAD = """\
import json
import time

import numpy
from kserve_v2 import InvalidRequest, Model, TensorSpec


class Reference(Model):
    inputs = [TensorSpec(*spec) for spec in {model.inputs}]
    outputs = [TensorSpec(*spec) for spec in {model.outputs}]
    output_labels = {model.labels}
    max_batch_size = {model.batch_size}
"""
TRITON_HEAD = """\
import time

import numpy
import triton_python_backend_utils as utils


def read(request, name):
    return utils.get_input_tensor_by_name(request, name).as_numpy()


def response(**arrays):
    return utils.InferenceResponse([utils.Tensor(*each) for each in arrays.items()])


def refusal(text):
    return utils.InferenceResponse([], utils.TritonError(text, utils.TritonError.INVALID_ARG))


class OneAtATime:
    def execute(self, requests):
        return [self.answer(request) for request in requests]


class TritonPythonModel(OneAtATime):\
"""
