"""The bodies of the REST calls, for the OpenAPI document. The codecs do the real checking."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from kserve_v2.protocol.datatypes import Datatype

Parameters = dict[str, str | bool | int | float | None]


class Error(BaseModel):
    error: str | dict[str, Any] = Field(description="An object on OpenAI's routes, and else text.")


class Live(BaseModel):
    live: bool


class Ready(BaseModel):
    ready: bool


class ModelReady(Ready):
    name: str


class ModelReadyV1(ModelReady, extra="allow"):
    """A model that has a task also has the keys of an item in OpenAI's list."""


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class TensorMetadata(BaseModel):
    name: str
    datatype: Datatype
    shape: list[int] = Field(description="-1 is any size.")
    parameters: dict[str, Any] | None = Field(
        None,
        description="`columns` names the places of the last dimension, such as classes. "
        "`schema` is a JSON Schema of the plain value.",
    )


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    task: str | None = Field(None, description="What its tensors show it to do, such as `embed`.")
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]
    parameters: dict[str, Any] | None = Field(
        None, description="The `type` and any `default` of each request parameter."
    )


class ModelList(BaseModel):
    models: list[str]


class ModelListV1(ModelList):
    object: Literal["list"]
    data: list[dict[str, Any]] = Field(description="Each model, as OpenAI lists it.")


class IndexRequest(BaseModel):
    ready: bool | None = Field(None, description="List only the models that are ready.")


class IndexEntry(BaseModel):
    name: str
    version: str | None = None
    state: str
    reason: str | None = None
    memory_bytes: int | None = None
    loads: int | None = None
    evictions: int | None = None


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
    model_version: str | None = None
    id: str | None = None
    parameters: Parameters | None = None
    outputs: list[Tensor]


class GenerateRequest(BaseModel, extra="allow"):
    """A key that names an input holds its values. Any other key is a parameter."""

    id: str | None = None
    parameters: Parameters | None = None


class GenerateResponse(BaseModel, extra="allow"):
    """Also a key for each output."""

    model_name: str
    model_version: str
    id: str | None = None


class Empty(BaseModel):
    pass


class ControlRequest(BaseModel):
    parameters: Parameters | None = None


class Loaded(BaseModel):
    name: str
    load: bool


class Unloaded(BaseModel):
    name: str
    unload: bool


class ModelConfig(BaseModel, extra="allow"):
    """The fields of ModelConfig in proto/model_config.proto."""

    name: str
    max_batch_size: int


class Statistics(BaseModel):
    model_stats: list[dict[str, Any]]


class RegionRequest(BaseModel):
    key: str = Field(description="A POSIX shared memory name.")
    offset: int = Field(0, ge=0)
    byte_size: int = Field(ge=0)


class Region(RegionRequest):
    name: str


class LogChanges(BaseModel, extra="forbid"):
    log_info: bool = True
    log_warning: bool = True
    log_error: bool = True
    log_verbose_level: int = Field(0, ge=0)
    log_format: Literal["default", "ISO8601"] = "default"


class LogSettings(LogChanges):
    log_file: str


class Alive(BaseModel):
    status: str


class Instances(BaseModel):
    """One of `instances` and `inputs` is needed."""

    instances: list[Any] | None = Field(None, description="Rows: lists, or objects by input name.")
    inputs: list[Any] | dict[str, Any] | None = Field(None, description="Rows, or whole tensors.")
    parameters: Parameters | None = None


class Predictions(BaseModel):
    predictions: Any


class Explanations(Predictions):
    explanations: Any


class Outputs(BaseModel, extra="allow"):
    """A key for each output."""


class OpenAIRequest(BaseModel, extra="allow"):
    """Any other key is one of the model's parameters."""

    model: str


class EmbeddingsRequest(OpenAIRequest):
    input: str | list[str]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None


class RerankRequest(OpenAIRequest):
    query: str
    documents: list[str | dict[str, Any]]
    top_n: int | None = None
    return_documents: bool | None = None


class ChatRequest(OpenAIRequest):
    messages: list[dict[str, Any]]
    stream: bool | None = None


class CompletionRequest(OpenAIRequest):
    prompt: str | list[str]
    stream: bool | None = None


class OpenAIReply(BaseModel, extra="allow"):
    """As OpenAI answers this route, or as Cohere answers rerank."""
