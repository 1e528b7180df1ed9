"""Serves speech recognition."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from kserve_v2 import Context, InvalidRequest, TensorSpec
from kserve_v2_adapters.common.json_documents import to_json
from kserve_v2_adapters.common.loading import require
from kserve_v2_adapters.common.tensors import Array, Tensors, summary
from kserve_v2_adapters.frameworks.huggingface.base import TaskModel
from kserve_v2_adapters.frameworks.huggingface.files import open_pipeline
from kserve_v2_adapters.frameworks.huggingface.media import decode_sound, files_in

_MOST_SECONDS, _WINDOW_SECONDS = 600, 30


class Transcriber(TaskModel):
    own_options: ClassVar[Mapping[str, type]] = {"max_seconds": int}
    inputs = (TensorSpec("audio", "BYTES", [-1]),)

    def load(self) -> None:
        self.stay_unbatched()
        for module in ("soundfile", "soxr"):
            require(module, extra="huggingface", packages="soundfile soxr")
        self._is_whisper = self.checkpoint.config.get("model_type") == "whisper"
        self._rules = "whisper" if self._is_whisper else self.task
        self.declare(self._rules)
        self._most_seconds = self.limit("max_seconds", _MOST_SECONDS)
        source, revision = self.checkpoint.source, self.checkpoint.revision
        self._pipeline = open_pipeline(self.task, source, revision=revision)
        self._rate = self._pipeline.feature_extractor.sampling_rate
        self.outputs = [
            TensorSpec("text", "BYTES", [-1]),
            TensorSpec("duration", "FP64", [-1], default=False),
            *[TensorSpec("segments", "BYTES", [-1], default=False)] * self._is_whisper,
        ]

    def predict(self, inputs: Tensors, context: Context) -> Tensors:
        parameters, (name, files) = (
            self.parameters_of(context.parameters, self._rules),
            files_in(inputs),
        )
        sounds = (decode_sound(name, file, self._rate, self._most_seconds) for file in files)
        rows = [
            self._transcribe(each, parameters, "segments" in context.outputs) for each in sounds
        ]
        return {
            name: np.array([row[name] for row in rows], float if name == "duration" else object)
            for name in context.outputs
        }

    def _transcribe(self, sound: Array, parameters: dict[str, Any], timed: bool) -> dict[str, Any]:
        seconds = len(sound) / self._rate
        is_long = seconds > _WINDOW_SECONDS
        arguments: dict[str, Any] = {"chunk_length_s": _WINDOW_SECONDS} if is_long else {}
        if self._is_whisper:  # It finds its way through a long sound by its own timestamps.
            arguments = {"return_timestamps": timed or is_long, "generate_kwargs": dict(parameters)}
        try:
            result = self._pipeline(sound, **arguments)
        except ValueError as error:
            if "language" not in parameters:
                raise
            raise InvalidRequest(f'parameter "language": {summary(error, 200)}') from None
        segments = []
        for chunk in result.get("chunks", ()):
            start, end = (seconds if each is None else each for each in chunk["timestamp"])
            segments.append({"start": start, "end": min(end, seconds), "text": chunk["text"]})
        return {"text": result["text"].strip(), "duration": seconds, "segments": to_json(segments)}
