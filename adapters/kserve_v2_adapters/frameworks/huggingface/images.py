"""Serves a model that takes images: for their labels, their objects or their embeddings."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from kserve_v2 import Context, TensorSpec
from kserve_v2_adapters.common.json_documents import to_json
from kserve_v2_adapters.common.loading import require
from kserve_v2_adapters.common.tensors import Tensors
from kserve_v2_adapters.frameworks.huggingface.base import TaskModel
from kserve_v2_adapters.frameworks.huggingface.files import open_model, open_pipeline
from kserve_v2_adapters.frameworks.huggingface.media import decode_image, files_in

# The class that loads each task's models, and its output.
_TASKS = {
    "image-classification": ("AutoModelForImageClassification", "labels"),
    "object-detection": ("AutoModelForObjectDetection", "objects"),
    "image-feature-extraction": ("AutoModel", "embedding"),
}
_MOST_PIXELS = 50_000_000


class ImageModel(TaskModel):
    own_options: ClassVar[Mapping[str, type]] = {"max_pixels": int}
    inputs = (TensorSpec("image", "BYTES", [-1]),)

    def load(self) -> None:
        self.stay_unbatched()
        self.declare(self.task)
        self._most_pixels = self.limit("max_pixels", _MOST_PIXELS)
        pillow = require("PIL.Image", extra="huggingface", packages="pillow")
        loader, self._output = _TASKS[self.task]
        model = open_model(loader, self.checkpoint)
        source, revision = self.checkpoint.source, self.checkpoint.revision
        self._pipeline = open_pipeline(self.task, model, image_processor=source, revision=revision)
        self.outputs = [TensorSpec(self._output, "BYTES", [-1])]
        if self._output == "embedding":
            size = len(self._result(pillow.new("RGB", (64, 64)), {}))
            self.outputs = [TensorSpec("embedding", "FP32", [-1, size])]

    def predict(self, inputs: Tensors, context: Context) -> Tensors:
        parameters, (name, files) = self.parameters_of(context.parameters), files_in(inputs)
        images = (decode_image(name, file, self._most_pixels) for file in files)
        results = [self._result(image, parameters) for image in images]
        return {self._output: np.array(results, self.outputs[0].datatype.dtype)}

    def _result(self, image: Any, parameters: Mapping[str, Any]) -> Any:
        if self._output != "embedding":
            return to_json(self._pipeline(image, **parameters))
        vector = self._pipeline(image, pool=True, return_tensors=True).float().numpy().ravel()
        return (
            vector / max(np.linalg.norm(vector), 1e-12) if parameters.get("normalize") else vector
        )
