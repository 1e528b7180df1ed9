"""What every wire offers, so that a check is written once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import quote

from kserve_v2_conformance.options import Options
from kserve_v2_conformance.tensors import DATATYPES, Tensor
from kserve_v2_conformance.verdicts import Failure, require, shown

JSON, BINARY, RAW, TYPED = "json", "binary", "grpc-raw", "grpc-typed"
HTTP, GRPC = "http", "grpc"


class Unsigned(int):
    """A parameter that gRPC carries as uint64_param."""


@dataclass(frozen=True)
class Inference:
    model: str
    inputs: Sequence[Tensor]
    id: str | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    output_parameters: dict[str, dict[str, Any]] = field(default_factory=dict)
    version: str = ""


@dataclass
class Reply:
    """A reply from either transport, with gRPC's messages in the shape of REST's JSON."""

    ok: bool
    status: str  # "HTTP 404", or "NOT_FOUND"
    blames_caller: bool
    document: Any  # None if there is no JSON
    error: str | None  # the error's text, if it came in the protocol's form
    text: str  # the start of the body, or gRPC's details
    command: Callable[[], str]  # for a shell; it repeats the call
    read_outputs: Callable[["Reply"], list[Tensor]]
    headers: dict[str, str] = field(default_factory=dict)
    binary: bytes = b""  # what follows the JSON
    body: bytes = b""  # all of REST's
    message: Any = None  # gRPC's own

    def __repr__(self) -> str:
        return f"{self.status}: {self.text}" if self.text else f"{self.status}, and nothing more"

    def succeeded(self) -> "Reply":
        require(self.ok, "success", self)
        return self

    def field(self, name: str) -> Any:
        require(isinstance(self.succeeded().document, dict), "a JSON object", self)
        return self.document.get(name)

    def unwrap(self, name: str) -> "Reply":
        """gRPC has in one field of its message what REST gives as the whole body."""
        if self.message is not None:
            self.document = self.document.get(name, {})
        return self

    def named_objects(self) -> list[dict[str, Any]]:
        objects: list[dict[str, Any]] = self.succeeded().document
        named = isinstance(objects, list) and all(
            isinstance(each, dict) and each.get("name") for each in objects
        )
        require(named, 'a list of objects with a "name"', self)
        return objects

    def entries(self) -> list[dict[str, Any]]:
        """The outputs, once their names, datatypes and shapes are known to be well formed."""
        entries: list[dict[str, Any]] = self.field("outputs")
        require(isinstance(entries, list), 'an "outputs" list', self)
        for entry in entries:
            check_tensor_fields(entry, least_size=0)
        return entries

    @cached_property
    def outputs(self) -> list[Tensor]:
        return self.read_outputs(self)

    def output(self, name: str) -> Tensor:
        for tensor in self.outputs:
            if tensor.name == name:
                return tensor
        raise Failure(f"an output {name!r}", shown([tensor.name for tensor in self.outputs]))


def check_tensor_fields(entry: Any, least_size: int) -> None:
    named = isinstance(entry, dict) and isinstance(entry.get("name"), str) and entry["name"]
    require(named, 'a tensor object with a "name"', entry)
    datatype, shape = entry.get("datatype"), entry.get("shape")
    known = isinstance(datatype, str) and datatype in DATATYPES
    require(known, f"a datatype of the protocol for {entry['name']!r}", datatype)
    require(
        isinstance(shape, list) and all(type(size) is int and size >= least_size for size in shape),
        f"a shape of whole numbers from {least_size} for {entry['name']!r}",
        shape,
    )


def model_path(model: str, version: str = "") -> str:
    path = f"/v2/models/{quote(model, safe='')}"
    return f"{path}/versions/{quote(version, safe='')}" if version else path


class Wire(ABC):
    """One encoding. `last_command` repeats its latest call."""

    transport: str
    last_command: Callable[[], str] | None = None

    def __init__(self, encoding: str, options: Options) -> None:
        self.encoding = encoding
        self.options = options

    @abstractmethod
    def call(self, path: str, body: Any, method: str, /, **fields: Any) -> Reply:
        """REST takes the path and the body, and is a GET with none. gRPC takes the rest."""

    @abstractmethod
    def infer(self, request: Inference) -> Reply: ...

    @abstractmethod
    def says_yes(self, reply: Reply) -> bool:
        """What a reply of the next three calls means."""

    def live(self) -> Reply:
        return self.call("/v2/health/live", None, "ServerLive")

    def ready(self) -> Reply:
        return self.call("/v2/health/ready", None, "ServerReady")

    def model_ready(self, model: str, version: str = "") -> Reply:
        path = model_path(model, version) + "/ready"
        return self.call(path, None, "ModelReady", name=model, version=version)

    def server_metadata(self) -> Reply:
        return self.call("/v2", None, "ServerMetadata")

    def model_metadata(self, model: str, version: str = "") -> Reply:
        path = model_path(model, version)
        return self.call(path, None, "ModelMetadata", name=model, version=version)

    def index(self, only_ready: bool = False) -> Reply:
        """Its document is a list."""
        body = {"ready": only_ready}
        return self.call("/v2/repository/index", body, "RepositoryIndex", **body).unwrap("models")

    def control(self, action: str, model: str) -> Reply:
        """The action is "load" or "unload"."""
        path = f"/v2/repository/models/{quote(model, safe='')}/{action}"
        return self.call(path, {}, f"RepositoryModel{action.title()}", model_name=model)

    def cannot_carry(self, datatype: str) -> bool:
        """JSON has no 16-bit floats that all servers agree on, and typed gRPC has none at all."""
        return self.encoding in (JSON, TYPED) and DATATYPES[datatype][1] is None
