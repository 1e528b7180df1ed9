"""Our message classes, in a pool of their own.

tritonclient, KServe and MLServer all claim the same names in the default pool, and a model
may import any of them. `make proto` builds the descriptors from proto/.
"""

from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

INFERENCE = "inference.GRPCInferenceService"
HEALTH = "grpc.health.v1.Health"

POOL = descriptor_pool.DescriptorPool()
_descriptors = files(__package__).joinpath("descriptors.binpb").read_bytes()
for _file in descriptor_pb2.FileDescriptorSet.FromString(_descriptors).file:
    POOL.Add(_file)  # type: ignore[no-untyped-call, unused-ignore]


def message_class(full_name: str) -> Any:
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(full_name))  # type: ignore[no-untyped-call, unused-ignore]


def message_classes(service: str, method: str) -> tuple[Any, Any]:
    """The classes of a method's request and reply."""
    described = POOL.FindMethodByName(f"{service}.{method}")  # type: ignore[no-untyped-call, unused-ignore]
    return message_class(described.input_type.full_name), message_class(
        described.output_type.full_name
    )
