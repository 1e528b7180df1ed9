"""Does what an output's parameters ask, between the model and the caller."""

from kserve_v2.engine.extensions.shared_memory import SharedMemory, Span
from kserve_v2.ipc.description import Description
from kserve_v2.protocol.classification import classify, take_count
from kserve_v2.protocol.errors import ServingError, quoted
from kserve_v2.protocol.messages import REGION, InferRequest, InferResponse, Listener


class OutputFinisher:
    def __init__(
        self,
        request: InferRequest,
        listener: Listener,
        description: Description,
        memory: SharedMemory,
    ) -> None:
        """The model does not see these parameters, so they keep no requests apart."""
        self._listener = listener
        self._description = description
        self._counts: dict[str, int] = {}
        self._spans: dict[str, Span] = {}
        for name, parameters in list(request.output_parameters.items()):
            if count := take_count(name, parameters):
                self._counts[name] = count
            if REGION in parameters:
                self._spans[name] = memory.take_span(f"output {quoted(name)}", parameters)
            if not parameters:
                del request.output_parameters[name]

    def on_response(self, response: InferResponse) -> None:
        outputs = response.outputs or {}
        labels, batched = self._description.labels, self._description.settings.max_batch_size > 0
        for name, array in outputs.items():
            if count := self._counts.get(name):
                array = outputs[name] = classify(name, array, count, labels.get(name, ()), batched)
            if span := self._spans.get(name):
                placed = {name: span.write(array)}
                response.output_parameters = (response.output_parameters or {}) | placed
        self._listener.on_response(response)

    def on_error(self, error: ServingError) -> None:
        self._listener.on_error(error)
