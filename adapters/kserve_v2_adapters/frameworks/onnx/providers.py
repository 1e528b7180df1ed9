"""Which execution providers a session asks for, and on which GPU."""

from collections.abc import Mapping
from typing import Any

from kserve_v2 import LoadError
from kserve_v2_adapters.common.tensors import listed

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_WITH_DEVICES = {
    f"{name}ExecutionProvider" for name in ("CUDA", "Tensorrt", "NvTensorRTRTX", "ROCM", "MIGraphX")
}


def choose_providers(
    runtime: Any, options: Mapping[str, Any], instance: int
) -> dict[str, dict[str, str]]:
    """Each provider with its own options, in order of preference."""
    available, devices = runtime.get_available_providers(), options.get("device_ids")
    if devices == [] or any(type(each) is not int or each < 0 for each in devices or ()):
        raise LoadError(f'option "device_ids" must list GPUs by number, like [0, 1]; got {devices}')
    usual = [CUDA, CPU] if devices or CUDA in available else [CPU]
    providers = options.get("providers") or usual
    for provider in providers:
        if provider not in available:
            raise LoadError(
                f"this onnxruntime has no {provider!r}, only {listed(available)}; "
                "for CUDA, install onnxruntime-gpu in its place"
            )
    if not devices:
        return {provider: {} for provider in providers}
    if not _WITH_DEVICES.intersection(providers):
        raise LoadError(f'option "device_ids" needs a GPU among the "providers"; add {CUDA}')
    device = {"device_id": str(devices[instance % len(devices)])}
    return {provider: device if provider in _WITH_DEVICES else {} for provider in providers}
