"""Tells which framework a model's adapter will import, whichever layout found the model."""

from kserve_v2.plugins import ModelSource

_TRITON_BACKENDS = {
    "onnxruntime": "onnx",
    "openvino": "openvino",
    "pytorch": "torch",
    "tensorflow": "tensorflow",
}


def framework_of(source: ModelSource) -> str:
    """Its name as an extra of kserve-v2, or else a name that is not one."""
    module, _, name = str(source.adapter).partition(":")
    match module.split("."):
        case ["kserve_v2_adapters", "servers", "kserve", "tabular"]:
            return name.lower()
        case ["kserve_v2_adapters", "servers", "mlserver", *_]:
            package: str = source.options["settings"]["implementation"].partition(".")[0]
            return package.removeprefix("mlserver_") if package.startswith("mlserver_") else ""
        case ["kserve_v2_adapters", "servers", "triton", *_]:
            return _TRITON_BACKENDS.get(source.options["config"]["backend"], "")
        case ["kserve_v2_adapters", _, package, *_]:
            return package
    return ""
