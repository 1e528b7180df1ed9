"""The bodies of the REST calls, for the OpenAPI document. The codecs do the real checking."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from kserve_v2.protocol.datatypes import Datatype

Parameters = dict[str, str | bool | int | float | None]


class Error(BaseModel):
    error: str


class Live(BaseModel):
    live: bool


class Ready(BaseModel):
    ready: bool


class ModelReady(Ready):
    name: str


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class TensorMetadata(BaseModel):
    name: str
    datatype: Datatype
    shape: list[int] = Field(description="-1 is any size.")


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class ModelList(BaseModel):
    models: list[str]


class IndexRequest(BaseModel):
    ready: bool | None = Field(None, description="List only the models that are ready.")


class IndexEntry(BaseModel):
    name: str
    version: str
    state: str
    reason: str | None = None


class Tensor(BaseModel):
    name: str
    datatype: Datatype
    shape: list[Annotated[int, Field(ge=0)]]
    parameters: Parameters | None = None
    data: list[Any] | None = Field(
        None, description="Row-major, flat or nested. Absent for a binary tensor."
    )


class RequestedOutput(BaseModel):
    name: str
    parameters: Parameters | None = None


class InferenceRequest(BaseModel):
    id: str | None = None
    parameters: Parameters | None = None
    inputs: list[Tensor]
    outputs: list[RequestedOutput] | None = None


class InferenceResponse(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    parameters: Parameters | None = None
    outputs: list[Tensor]
