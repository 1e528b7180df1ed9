"""`mlserver_huggingface`: a request's inputs are the arguments of a pipeline.

Runtimes import the codecs and the settings from here too.
"""

from pathlib import Path
from typing import Any

from kserve_v2 import LoadError, Request
from kserve_v2_adapters.common.tensors import listed, quoted, summary
from kserve_v2_adapters.frameworks.huggingface.files import import_transformers, open_pipeline
from kserve_v2_adapters.frameworks.huggingface.lengths import TokenLimit
from kserve_v2_adapters.servers.mlserver.interface import MLModel
from kserve_v2_adapters.servers.mlserver.interface.errors import InferenceError
from kserve_v2_adapters.servers.mlserver.interface.settings import ModelSettings
from kserve_v2_adapters.servers.mlserver.interface.types import InferenceRequest, InferenceResponse
from kserve_v2_adapters.servers.mlserver.interface.utils import to_absolute_path
from kserve_v2_adapters.servers.mlserver.runtimes._huggingface_codecs import (  # noqa: F401
    HuggingfaceListJSONCodec,
    HuggingfaceRequestCodec,
    HuggingfaceSingleJSONCodec,
    NumpyListCodec,
    PILImageCodec,
    RawCodec,
)
from kserve_v2_adapters.servers.mlserver.runtimes._huggingface_metadata import inputs_of, outputs_of
from kserve_v2_adapters.servers.mlserver.runtimes._huggingface_settings import (
    HuggingFaceSettings,
    get_huggingface_settings,
)

_GONE_IN_VERSION_5 = (
    "image-to-text",
    "question-answering",
    "summarization",
    "text2text-generation",
    "translation",
    "visual-question-answering",
)
# A pipeline would take these, and start processes or fetch code for a caller.
_NOT_FOR_CALLERS = ("num_workers", "custom_generate", "trust_remote_code")
# The inputs for which a pipeline answers each text with one result, whatever the others are.
_LISTS_OF_TEXTS = {
    "text-classification": ("args", "array_inputs", "inputs"),
    "token-classification": ("array_inputs", "inputs"),
}


class HuggingFaceRuntime(MLModel):
    def __init__(self, settings: ModelSettings) -> None:
        self.hf_settings = get_huggingface_settings(settings)
        super().__init__(settings)

    async def load(self) -> bool:
        settings = self.hf_settings
        _check(settings)
        _set_threads(settings)
        tokenizer = settings.pretrained_tokenizer
        self._model = open_pipeline(
            settings.task_name,
            self._source(),
            tokenizer=self._located(tokenizer) if tokenizer else None,
            model_kwargs=settings.model_kwargs,
            device=settings.device,
        )
        if settings.task in _LISTS_OF_TEXTS and self._model.tokenizer.pad_token:
            self._model._batch_size = max(self._settings.max_batch_size, 1)
        self.inputs = [*self.inputs, *inputs_of(settings.task)]
        self.outputs = [*self.outputs, *outputs_of(settings.task)]
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        keywords = HuggingfaceRequestCodec.decode_request(payload)
        _check_arguments(keywords)
        given = list(keywords.values())
        arguments = keywords.pop("args", [])
        arguments = arguments if isinstance(arguments, list) else [arguments]
        if len(arguments) > 1 and self.hf_settings.task == "text-classification":
            arguments = [arguments]  # This pipeline takes no second argument.
        if (listed_inputs := keywords.pop("array_inputs", None)) is not None:
            arguments = [listed_inputs, *arguments]
        if not arguments and not keywords:
            raise InferenceError('the request has no inputs; send the texts as "array_inputs"')
        refusal = import_transformers().pipelines.PipelineException
        try:
            result = self._model(*arguments, **keywords)
        except (ValueError, TypeError, LookupError, RuntimeError, refusal) as error:
            self._check_lengths(given)
            if isinstance(error, RuntimeError):
                raise
            names = listed(each.name for each in payload.inputs)
            raise InferenceError(
                f"the pipeline refused the inputs {names}: {summary(error)}"
            ) from None
        return self.encode_response(result, default_codec=HuggingfaceRequestCodec)

    def _may_merge(self, request: Request) -> bool:
        """Other inputs are not rows: joined, one caller's labels would be another's too."""
        names = _LISTS_OF_TEXTS.get(self.hf_settings.task, ())
        types = [
            each.get("content_type")
            for each in (request.parameters, *request.input_parameters.values())
        ]
        is_text = all(each in (None, "str", "hf") for each in types)
        return is_text and len(request.inputs) == 1 and next(iter(request.inputs)) in names

    def _located(self, name: str) -> str:
        """A folder, or else a hub id."""
        place = Path(to_absolute_path(self._settings, name))
        return str(place) if place.is_dir() else name

    def _source(self) -> str:
        if self.hf_settings.pretrained_model:
            return self._located(self.hf_settings.pretrained_model)
        parameters = self._settings.parameters
        source = self._located((parameters and parameters.uri) or ".")
        if Path(source).is_dir() and not Path(source, "config.json").exists():
            raise LoadError(
                f"{source} has no config.json; save a model there with save_pretrained, "
                "or set pretrained_model to a hub id"
            )
        return source

    def _check_lengths(self, values: list[Any]) -> None:
        """The network's own complaint about a long text is only a mismatch of sizes."""
        if self._model.tokenizer is None:
            return
        lengths = TokenLimit(self._model)
        for text in (each for value in values if isinstance(value, list) for each in value):
            if isinstance(text, str) and lengths.count(text) > lengths.limit:
                raise InferenceError(
                    f"the text {quoted(text, 30)} is longer than the {lengths.limit} tokens that "
                    'fit; shorten it, or add a BOOL input "truncation" of content type raw'
                )


def _check(settings: HuggingFaceSettings) -> None:
    if settings.framework not in (None, "pt"):
        raise LoadError('only the framework "pt" is supported; save the model with PyTorch')
    if settings.optimum_model:
        raise LoadError(
            "optimum_model is not supported; remove it to run the model in PyTorch, "
            "or export it to ONNX and serve the .onnx file"
        )
    transformers = import_transformers()
    tasks = transformers.pipelines.get_supported_tasks()
    if settings.task in tasks:
        return
    if settings.task in _GONE_IN_VERSION_5:
        raise LoadError(
            f"transformers {transformers.__version__} has no {settings.task} pipeline; "
            'pip install "transformers<5"'
        )
    raise LoadError(
        f"the Hugging Face setting task is {quoted(settings.task)}; "
        f"set it in parameters.extra to one of {listed(tasks, 50)}"
    )


def _set_threads(settings: HuggingFaceSettings) -> None:
    import torch

    if settings.inter_op_threads:
        torch.set_num_interop_threads(settings.inter_op_threads)
    if settings.intra_op_threads:
        torch.set_num_threads(settings.intra_op_threads)


def _check_arguments(keywords: dict[str, Any]) -> None:
    """Tables of arguments, such as generate_kwargs, are searched too."""
    for name, value in keywords.items():
        if name in _NOT_FOR_CALLERS:
            raise InferenceError(f"the argument {quoted(name)} is not for callers; leave it out")
        if isinstance(value, dict):
            _check_arguments(value)
