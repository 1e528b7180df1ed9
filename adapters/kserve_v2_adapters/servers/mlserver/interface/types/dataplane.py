"""The protocol's messages, as Pydantic models."""

from enum import StrEnum
from typing import TYPE_CHECKING, Any

import pydantic

from kserve_v2_adapters.servers.mlserver.interface.types.tensor_data import TensorData


class Datatype(StrEnum):
    BOOL = "BOOL"
    UINT8 = "UINT8"
    UINT16 = "UINT16"
    UINT32 = "UINT32"
    UINT64 = "UINT64"
    INT8 = "INT8"
    INT16 = "INT16"
    INT32 = "INT32"
    INT64 = "INT64"
    FP16 = "FP16"
    FP32 = "FP32"
    FP64 = "FP64"
    BYTES = "BYTES"


if TYPE_CHECKING:
    # These fields convert what they are given: any name of a datatype, any data.
    _DatatypeField = str
    _DataField = Any
else:
    _DatatypeField = Datatype
    _DataField = TensorData

_ONLY_WHAT_IS_SET: dict[str, Any] = {"exclude_unset": True, "exclude_none": True}


class BaseModel(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(protected_namespaces=(), use_enum_values=True)

    def model_dump(self, **options: Any) -> dict[str, Any]:
        return super().model_dump(**_ONLY_WHAT_IS_SET | options)

    def model_dump_json(self, **options: Any) -> str:
        return super().model_dump_json(**_ONLY_WHAT_IS_SET | options)


class Parameters(BaseModel):
    model_config = pydantic.ConfigDict(extra="allow")

    content_type: str | None = None
    headers: dict[str, Any] | None = None


class RequestInput(BaseModel):
    name: str
    shape: list[int]
    datatype: _DatatypeField
    parameters: Parameters | None = None
    data: _DataField


class RequestOutput(BaseModel):
    name: str
    parameters: Parameters | None = None


class InferenceRequest(BaseModel):
    id: str | None = None
    parameters: Parameters | None = None
    inputs: list[RequestInput]
    outputs: list[RequestOutput] | None = None


class ResponseOutput(BaseModel):
    name: str
    shape: list[int]
    datatype: _DatatypeField
    parameters: Parameters | None = None
    data: _DataField


class InferenceResponse(BaseModel):
    model_name: str
    model_version: str | None = None
    id: str | None = None
    parameters: Parameters | None = None
    outputs: list[ResponseOutput]


class MetadataTensor(BaseModel):
    name: str
    datatype: _DatatypeField
    shape: list[int]
    parameters: Parameters | None = None


class MetadataModelResponse(BaseModel):
    name: str
    versions: list[str] | None = None
    platform: str
    inputs: list[MetadataTensor] | None = None
    outputs: list[MetadataTensor] | None = None
    parameters: Parameters | None = None


class MetadataServerResponse(BaseModel):
    name: str
    version: str
    extensions: list[str]


class InferenceErrorResponse(BaseModel):
    error: str | None = None


class MetadataModelErrorResponse(BaseModel):
    error: str


class MetadataServerErrorResponse(BaseModel):
    error: str
