"""A signature's params, as the request parameters that the server checks and lists."""

import json
from collections.abc import Mapping
from typing import Any

_TYPES = {"boolean": bool, "integer": int, "long": int, "float": float, "double": float}


def declared_params(schema: Any) -> dict[str, Any]:
    """The protocol has no lists, objects or dates among parameters, so those are text."""
    declared: dict[str, Any] = {}
    for each in schema.params if schema else ():
        plain = each.to_dict()
        kind, default = _TYPES.get(plain["type"], str), plain["default"]
        if each.shape or plain["type"] == "object":
            declared[each.name] = json.dumps(default, default=str)
        else:
            declared[each.name] = kind if default is None else kind(default)
    return declared


def without_defaults(parameters: Mapping[str, Any], declared: Mapping[str, Any]) -> dict[str, Any]:
    """MLflow fills in its own, which have not been through text."""
    return {name: value for name, value in parameters.items() if value != declared.get(name)}
