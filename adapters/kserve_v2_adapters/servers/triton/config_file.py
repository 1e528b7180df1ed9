"""Reads `config.pbtxt` into the JSON form that Triton gives to models and clients."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from kserve_v2 import Datatype, LoadError, ServerHandle, ServingError, plugins

Config: TypeAlias = dict[str, Any]
FILE_NAME = "config.pbtxt"
BOOLEANS = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}
# The fields in which a control input gives its two values.
FLAG_TYPES = {
    "int32_false_true": Datatype.INT32,
    "fp32_false_true": Datatype.FP32,
    "bool_false_true": Datatype.BOOL,
}


def read_config(file: Path) -> Config:
    from google.protobuf import text_format

    message = plugins.ModelConfig()
    try:
        text_format.Parse(plugins.read_text(file), message)
    except text_format.ParseError as error:
        # The parser quotes the whole line, between the position and the fault.
        fault = re.sub(r"^\d+(:\d+)? : ('.*?': )?", "", str(error), flags=re.S)
        raise LoadError(f"{file}, line {error.GetLine() or 1}: {fault}") from None
    return plugins.config_to_json(message)


def with_defaults(config: Mapping[str, Any], server: ServerHandle | None = None) -> Config:
    """A copy in which every scalar, list and map is present. A worker asks its `server`."""
    try:
        if server:
            return server.complete_config(config)
        return plugins.config_to_json(plugins.config_from_json(config))
    except (ValueError, TypeError, ServingError) as error:
        raise LoadError(f"the config is not a valid model configuration: {error}") from None


def datatype_of(entry: Config) -> Datatype:
    name = str(entry["data_type"]).removeprefix("TYPE_")
    return Datatype["BYTES" if name == "STRING" else name]


def data_type(datatype: Datatype) -> str:
    return "TYPE_STRING" if datatype is Datatype.BYTES else f"TYPE_{datatype}"


def is_decoupled(config: Config) -> bool:
    return bool(config.get("model_transaction_policy", {}).get("decoupled"))


def parameter(config: Config, name: str) -> str:
    return str(config["parameters"].get(name, {}).get("string_value", ""))


def file_in(folder: Path, name: str, field: str) -> Path:
    """A config may come with a load call, so the files that it names stay in the folder."""
    given = PurePosixPath(name)
    if given.is_absolute() or ".." in given.parts or "\0" in name:
        raise LoadError(f"{field} {name!r} leads out of the model's folder; move the file into it")
    return folder / given


def read_bytes(folder: Path, name: str, field: str) -> bytes:
    try:
        return file_in(folder, name, field).read_bytes()
    except OSError as error:
        raise LoadError(f"{field} {error.filename}: {error.strerror}") from None
