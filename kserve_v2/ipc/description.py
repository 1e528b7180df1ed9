"""What a worker tells the server once its model has loaded."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from kserve_v2.api.settings import Settings
from kserve_v2.ipc.frames import pack, unpack
from kserve_v2.protocol.messages import Tensors
from kserve_v2.protocol.specs import Signature, TensorSpec


@dataclass(frozen=True)
class Description:
    signature: Signature
    settings: Settings
    is_async: bool = False
    example: Tensors = field(default_factory=dict)
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    config: Mapping[str, Any] | None = None
    notes: tuple[str, ...] = ()
    reports_ready: bool = False
    metadata: Mapping[str, Any] = field(default_factory=dict)
    http_routes: tuple[tuple[str, str], ...] = ()
    reads_predictions: bool = False
    takes_merged: bool = False  # whether the server may merge its inputs, and cut its outputs
    warnings: tuple[str, ...] = ()
    held_models: Mapping[str, Mapping[str, Any]] | None = None

    def to_plain(self) -> tuple[Any, list[Any]]:
        """A message and its blobs."""
        blobs: list[Any] = []
        plain: dict[str, Any] = asdict(self) | {"example": pack(self.example, blobs)}
        for spec in plain["signature"]["inputs"] + plain["signature"]["outputs"]:
            spec["datatype"] = spec["datatype"].value
        return plain, blobs

    @classmethod
    def from_plain(cls, message: Any, blobs: list[Any]) -> "Description":
        signature = message["signature"]
        for side in ("inputs", "outputs"):
            signature[side] = tuple(TensorSpec(**spec) for spec in signature[side])
        message["signature"] = Signature(**signature)
        message["settings"] = Settings(**message["settings"])
        message["example"] = unpack(message["example"], blobs)
        return cls(**message)
