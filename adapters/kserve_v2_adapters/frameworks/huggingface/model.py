"""Serves a Hugging Face model, with the class that suits its task."""

from collections.abc import Mapping

from kserve_v2 import LoadError, Model
from kserve_v2_adapters.common.batch_probe import AUTOMATIC
from kserve_v2_adapters.common.loading import check_options
from kserve_v2_adapters.common.tensors import listed, quoted
from kserve_v2_adapters.frameworks.huggingface.answers import Answerer
from kserve_v2_adapters.frameworks.huggingface.base import TaskModel
from kserve_v2_adapters.frameworks.huggingface.checkpoint import Checkpoint
from kserve_v2_adapters.frameworks.huggingface.encoders.embedder import Embedder
from kserve_v2_adapters.frameworks.huggingface.encoders.reranker import Reranker
from kserve_v2_adapters.frameworks.huggingface.generation.generator import Generator
from kserve_v2_adapters.frameworks.huggingface.images import ImageModel
from kserve_v2_adapters.frameworks.huggingface.speech import Transcriber
from kserve_v2_adapters.frameworks.huggingface.text_pipeline import TextPipeline

_OPTIONS = {"task": str, "model": str, "revision": str, "parameters": Mapping}
_CLASSES: dict[str, type[TaskModel]] = {
    "automatic-speech-recognition": Transcriber,
    "feature-extraction": Embedder,
    "fill-mask": TextPipeline,
    "image-classification": ImageModel,
    "image-feature-extraction": ImageModel,
    "object-detection": ImageModel,
    "question-answering": Answerer,
    "text-classification": TextPipeline,
    "text-generation": Generator,
    "text2text-generation": Generator,
    "token-classification": TextPipeline,
    "zero-shot-classification": TextPipeline,
}
_ALIASES = {
    "ner": "token-classification",
    "sentiment-analysis": "text-classification",
    "summarization": "text2text-generation",
    "translation": "text2text-generation",
}
_TAKEN_OVER = """
    inputs outputs request_parameters example check_outputs streams_on_request
    max_batch_size max_concurrency predict execute unload
"""


class HuggingFaceModel(Model):
    """The task is known only at the load. This then takes on all that the task's model declares."""

    platform = "huggingface"
    max_batch_size = AUTOMATIC
    check_inputs = False

    def load(self) -> None:
        own = {name: kind for each in _CLASSES.values() for name, kind in each.own_options.items()}
        check_options(self.options, _OPTIONS | own)
        model = self.options.get("model", "")
        source = str(self.path / model) if (self.path / model).is_dir() else model
        self.model = self.choose(Checkpoint(source, self.options.get("revision")))
        if unused := self.options.keys() - _OPTIONS.keys() - self.model.own_options.keys():
            raise LoadError(f"{self.model.task} has no option {listed(unused)}; remove it")
        self.model.load()
        for name in _TAKEN_OVER.split():
            if hasattr(self.model, name):
                setattr(self, name, getattr(self.model, name))

    def choose(self, checkpoint: Checkpoint) -> TaskModel:
        task = self.options.get("task") or checkpoint.task()
        task = _ALIASES.get(task, task)
        if task not in _CLASSES:
            fault = f"task {quoted(task)} is not served"
            raise LoadError(
                f"{fault if task else f'{checkpoint.source} names no task'}; set task under "
                f"[options] in model.toml to one of {listed(_CLASSES)}, "
                "or call the model from a model.py"
            )
        scores = task == "text-classification" and len(checkpoint.labels) == 1
        return (Reranker if scores else _CLASSES[task])(self, checkpoint, task)
