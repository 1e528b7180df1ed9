"""What MLServer's metadata says about each Hugging Face task."""

from kserve_v2_adapters.servers.mlserver.interface.types import MetadataTensor, Parameters

# Each is a name, a datatype and a content type. A name may be listed once for each form it takes.
_ARGS = ("args", "BYTES", "str")
_TEXTS = ("array_inputs", "BYTES", "str")
_DOCUMENTS = ("array_inputs", "BYTES", "hg_jsonlist")
_LABELS = ("candidate_labels", "BYTES", "str")
_FILES = [("inputs", "BYTES", "str"), ("inputs", "BYTES", "base64")]
_SOUNDS = [*_FILES, ("inputs", "FP32", "nplist")]
_IMAGES = [*_FILES, ("inputs", "BYTES", "pillow_image")]

_INPUTS = {
    "audio-classification": _SOUNDS,
    "automatic-speech-recognition": _SOUNDS,
    "feature-extraction": [_ARGS],
    "fill-mask": [_TEXTS],
    "image-classification": _IMAGES,
    "image-segmentation": _IMAGES,
    "object-detection": _IMAGES,
    "question-answering": [("context", "BYTES", "str"), ("question", "BYTES", "str")],
    "summarization": [_TEXTS],
    "table-question-answering": [_DOCUMENTS],
    "text-classification": [_ARGS],
    "text-generation": [_TEXTS],
    "text2text-generation": [_TEXTS],
    "token-classification": [_ARGS],
    "translation": [_TEXTS],
    "visual-question-answering": [_DOCUMENTS],
    "zero-shot-classification": [_TEXTS, _LABELS],
    "zero-shot-image-classification": [
        _TEXTS,
        ("array_inputs", "BYTES", "base64"),
        ("array_inputs", "FP32", "nplist"),
        _LABELS,
    ],
}
_OUTPUTS = {
    "audio-classification": [("output_*", "BYTES", "hg_json")],
    "automatic-speech-recognition": [("output_*", "BYTES", "hg_json")],
    "feature-extraction": [("outputs", "FP64", "pd")],
    "text-classification": [("outputs", "BYTES", "hg_json")],
}


def inputs_of(task: str) -> list[MetadataTensor]:
    return [_tensor(*each) for each in _INPUTS.get(task, ())]


def outputs_of(task: str) -> list[MetadataTensor]:
    return [_tensor(*each) for each in _OUTPUTS.get(task, ())]


def _tensor(name: str, datatype: str, content_type: str) -> MetadataTensor:
    parameters = Parameters(content_type=content_type)
    return MetadataTensor(name=name, datatype=datatype, shape=[-1], parameters=parameters)
