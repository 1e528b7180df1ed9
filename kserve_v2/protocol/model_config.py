"""The model configuration extension's message, and its JSON.

That JSON is not protobuf's own: 64-bit integers are numbers, and zero values are written out.
"""

from collections.abc import Mapping
from typing import Any

from google.protobuf import json_format

from kserve_v2.protocol.datatypes import Datatype
from kserve_v2.protocol.protobuf import message_class

ModelConfig = message_class("inference.ModelConfig")


def config_type(datatype: Datatype) -> str:
    return "TYPE_STRING" if datatype is Datatype.BYTES else f"TYPE_{datatype}"


def config_from_json(config: Mapping[str, Any]) -> Any:
    """Raises ValueError for an unknown key or a value of the wrong type."""
    try:
        return json_format.ParseDict(dict(config), ModelConfig())
    except (json_format.ParseError, TypeError) as error:
        raise ValueError(str(error).partition("\n")[0]) from None


def config_to_json(message: Any) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.has_presence:
            if message.HasField(field.name):
                document[field.name] = _plain(field, value)
        elif field.message_type and field.message_type.GetOptions().map_entry:
            entry = field.message_type.fields_by_name["value"]
            document[field.name] = {str(key): _plain(entry, value[key]) for key in sorted(value)}
        elif isinstance(value, str | int | float):
            document[field.name] = _plain(field, value)
        else:
            document[field.name] = [_plain(field, each) for each in value]
    return document


def _plain(field: Any, value: Any) -> Any:
    if field.message_type:
        return config_to_json(value)
    if field.enum_type and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    return value
