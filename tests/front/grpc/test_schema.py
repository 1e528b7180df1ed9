"""proto/ against the clients' own descriptors, and against the built ones."""

import re
import subprocess
import sys

import pytest
from google.protobuf import descriptor_pb2
from grpc_health.v1 import health_pb2
from tritonclient.grpc import model_config_pb2, service_pb2

from harness import ROOT
from kserve_v2.protocol.protobuf import POOL


def facts(file):
    """Each name in a file, with its number and type."""
    described = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
    found = {}

    def add(scope, messages, enums):
        for enum in enums:
            found[f"{scope}.{enum.name}"] = {value.name: value.number for value in enum.value}
        for message in messages:
            name = f"{scope}.{message.name}"
            found[name] = message.options.map_entry
            for field in message.field:
                in_oneof = field.HasField("oneof_index")
                oneof = message.oneof_decl[field.oneof_index].name if in_oneof else None
                kind = (field.type, field.type_name, field.label, oneof)
                found[f"{name}.{field.name}"] = (field.number, *kind)
            add(name, message.nested_type, message.enum_type)

    add(described.package, described.message_type, described.enum_type)
    for service in described.service:
        for method in service.method:
            found[f"{described.package}.{service.name}.{method.name}"] = (
                (method.input_type, method.client_streaming),
                (method.output_type, method.server_streaming),
            )
    return found


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("inference.proto", service_pb2),
        ("model_config.proto", model_config_pb2),
        ("health.proto", health_pb2),
    ],
)
def test_every_name_number_and_type_is_the_clients(ours, theirs):
    expected = facts(theirs.DESCRIPTOR)
    assert len(expected) > 5
    of_other_servers = r"ModelMetadataResponse\..*[pP]arameters|[lL]oadResponse\."
    found = facts(POOL.FindFileByName(ours))
    assert {k: v for k, v in found.items() if not re.search(of_other_servers, k)} == expected


def test_the_built_descriptors_are_fresh(tmp_path):
    built = tmp_path / "descriptors.binpb"
    sources = sorted(str(file.relative_to(ROOT)) for file in ROOT.glob("proto/*.proto"))
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-Iproto", "--include_imports"]
    subprocess.run([*protoc, f"--descriptor_set_out={built}", *sources], cwd=ROOT, check=True)
    fresh, committed = (
        descriptor_pb2.FileDescriptorSet.FromString(file.read_bytes())
        for file in (built, ROOT / "kserve_v2/protocol/descriptors.binpb")
    )
    assert committed == fresh, "the descriptors are stale; run `make proto`"
