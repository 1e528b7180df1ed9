"""The calls of Triton's extensions. A reply's document has REST's form on both transports."""

from typing import Any
from urllib.parse import quote

from kserve_v2_conformance.wires.base import Reply, Wire, model_path

_SETTING_FIELD = {bool: "bool_param", int: "uint32_param", str: "string_param"}


def model_config(wire: Wire, model: str, version: str = "") -> Reply:
    path = model_path(model, version) + "/config"
    return wire.call(path, None, "ModelConfig", name=model, version=version).unwrap("config")


def statistics(wire: Wire, model: str = "") -> Reply:
    path = f"{model_path(model)}/stats" if model else "/v2/models/stats"
    return wire.call(path, None, "ModelStatistics", name=model)


def log_settings(wire: Wire, **changes: bool | int | str) -> Reply:
    typed = {key: {_SETTING_FIELD[type(value)]: value} for key, value in changes.items()}
    reply = wire.call("/v2/logging", changes or None, "LogSettings", settings=typed)
    return reply.unwrap("settings")


def region_status(wire: Wire, name: str = "", kind: str = "system") -> Reply:
    """The kind is "system" or "cuda"."""
    method = f"{kind.title()}SharedMemoryStatus"
    reply = wire.call(_region_path(name, "status", kind), None, method, name=name)
    if reply.message is not None:
        reply.document = list(reply.document["regions"].values())
    return reply


def register_region(wire: Wire, name: str, **place: Any) -> Reply:
    path = _region_path(name, "register")
    return wire.call(path, place, "SystemSharedMemoryRegister", name=name, **place)


def unregister_region(wire: Wire, name: str) -> Reply:
    assert name, "with no name, other callers' regions would go too"
    path = _region_path(name, "unregister")
    return wire.call(path, {}, "SystemSharedMemoryUnregister", name=name)


def _region_path(name: str, action: str, kind: str = "system") -> str:
    region = f"/region/{quote(name, safe='')}" if name else ""
    return f"/v2/{kind}sharedmemory{region}/{action}"
