"""The calls of Triton's extensions. A reply's document has REST's form on both transports."""

from typing import Any
from urllib.parse import quote

from kserve_v2_conformance.wires.base import Reply, Wire
from kserve_v2_conformance.wires.grpc import GrpcWire
from kserve_v2_conformance.wires.http import HttpWire, model_path

_SETTING_FIELD = {bool: "bool_param", int: "uint32_param", str: "string_param"}


def model_config(wire: Wire, model: str, version: str = "") -> Reply:
    path = model_path(model, version) + "/config"
    reply = _call(wire, path, None, "ModelConfig", name=model, version=version)
    if reply.message is not None:
        reply.document = reply.document.get("config", {})
    return reply


def statistics(wire: Wire, model: str = "") -> Reply:
    path = f"{model_path(model)}/stats" if model else "/v2/models/stats"
    return _call(wire, path, None, "ModelStatistics", name=model)


def log_settings(wire: Wire, **changes: bool | int | str) -> Reply:
    typed = {key: {_SETTING_FIELD[type(value)]: value} for key, value in changes.items()}
    reply = _call(wire, "/v2/logging", changes or None, "LogSettings", settings=typed)
    if reply.message is not None:
        reply.document = reply.document["settings"]
    return reply


def region_status(wire: Wire, name: str = "", kind: str = "system") -> Reply:
    """The kind is "system" or "cuda"."""
    method = f"{kind.title()}SharedMemoryStatus"
    reply = _call(wire, _region_path(name, "status", kind), None, method, name=name)
    if reply.message is not None:
        reply.document = list(reply.document["regions"].values())
    return reply


def register_region(wire: Wire, name: str, **place: Any) -> Reply:
    path = _region_path(name, "register")
    return _call(wire, path, place, "SystemSharedMemoryRegister", name=name, **place)


def unregister_region(wire: Wire, name: str) -> Reply:
    assert name, "with no name, other callers' regions would go too"
    path = _region_path(name, "unregister")
    return _call(wire, path, {}, "SystemSharedMemoryUnregister", name=name)


def _region_path(name: str, action: str, kind: str = "system") -> str:
    region = f"/region/{quote(name, safe='')}" if name else ""
    return f"/v2/{kind}sharedmemory{region}/{action}"


def _call(wire: Wire, path: str, body: Any, method: str, /, **fields: Any) -> Reply:
    if isinstance(wire, HttpWire):
        return wire.send("GET", path) if body is None else wire.post(path, body)
    assert isinstance(wire, GrpcWire)
    return wire.call(method, **fields)
