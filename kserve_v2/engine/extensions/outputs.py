"""Does what an output's parameters ask, between the model and the caller."""

from dataclasses import dataclass

from kserve_v2.engine.extensions.shared_memory import Span
from kserve_v2.ipc.description import Description
from kserve_v2.protocol.classification import classify
from kserve_v2.protocol.errors import ServingError
from kserve_v2.protocol.messages import InferResponse, Listener


@dataclass
class OutputFinisher:
    listener: Listener
    description: Description
    classes: dict[str, int]
    spans: dict[str, Span]

    def on_response(self, response: InferResponse) -> None:
        outputs = response.outputs or {}
        labels, batched = self.description.labels, self.description.settings.max_batch_size > 0
        for name, array in outputs.items():
            if count := self.classes.get(name):
                array = outputs[name] = classify(name, array, count, labels.get(name, ()), batched)
            if span := self.spans.get(name):
                placed = {name: span.write(array)}
                response.output_parameters = (response.output_parameters or {}) | placed
        self.listener.on_response(response)

    def on_error(self, error: ServingError) -> None:
        self.listener.on_error(error)
