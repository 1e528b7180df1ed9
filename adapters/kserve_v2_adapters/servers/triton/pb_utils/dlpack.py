"""DLPack on the CPU. numpy knows no BF16, so that crosses as 16-bit integers, relabelled."""

import ctypes
from typing import Any

import numpy as np

from kserve_v2 import Datatype
from kserve_v2_adapters.common.tensors import Array
from kserve_v2_adapters.servers.triton.pb_utils.errors import TritonModelException

CPU = (1, 0)
_UNSIGNED, _BFLOAT = 1, 4
_TYPE_CODE_OFFSET = ctypes.sizeof(ctypes.c_void_p) + 12  # past the data, the device and the rank
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def to_capsule(array: Array) -> Any:
    if array.dtype.kind in "OSU":
        raise TritonModelException("DLPack cannot carry strings; use as_numpy()")
    array = array if array.flags.writeable else array.copy()
    if array.dtype != Datatype.BF16.dtype:
        return array.__dlpack__()
    capsule = array.view(np.uint16).__dlpack__()
    _type_code(capsule).value = _BFLOAT
    return capsule


def from_exporter(given: Any) -> Array:
    """Takes a capsule, or a tensor of any library."""
    if isinstance(given, np.ndarray):
        return given
    if hasattr(given, "__dlpack_device__") and given.__dlpack_device__()[0] != CPU[0]:
        given = given.cpu() if hasattr(given, "cpu") else given
    try:
        capsule = given.__dlpack__() if hasattr(given, "__dlpack__") else given
        code = _type_code(capsule)
        if is_bfloat := code.value == _BFLOAT:
            code.value = _UNSIGNED
        array = np.from_dlpack(_Exporter(capsule))
    except (ValueError, BufferError, RuntimeError) as error:
        raise TritonModelException(
            f"this is not an unused DLPack tensor on the CPU: {error}"
        ) from None
    array = array if array.flags.writeable else array.copy()
    return array.view(Datatype.BF16.dtype) if is_bfloat else array


def _type_code(capsule: Any) -> ctypes.c_uint8:
    return ctypes.c_uint8.from_address(_pointer_of(capsule, b"dltensor") + _TYPE_CODE_OFFSET)


class _Exporter:
    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU
