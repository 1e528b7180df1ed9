"""What those who stand in for another server need, beyond `kserve_v2` itself."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kserve_v2.api.handle import Metric
from kserve_v2.api.source import Ensemble, Layout, ModelSource, Step
from kserve_v2.observability.logs import configure_logging
from kserve_v2.protocol.datatypes import narrow_floats, narrow_integers
from kserve_v2.protocol.dialect import Dialect
from kserve_v2.protocol.outputs import check_rows
from kserve_v2.system.text_files import read_text

if TYPE_CHECKING:
    from kserve_v2.cli.flags import add_operations_flags, operations_options
    from kserve_v2.engine.validation import check_value
    from kserve_v2.protocol.model_config import ModelConfig, config_from_json, config_to_json

__all__ = [
    "Dialect",
    "Ensemble",
    "Layout",
    "Metric",
    "ModelConfig",
    "ModelSource",
    "Step",
    "add_operations_flags",
    "check_rows",
    "check_value",
    "config_from_json",
    "config_to_json",
    "configure_logging",
    "narrow_floats",
    "narrow_integers",
    "operations_options",
    "read_text",
]


def __getattr__(name: str) -> Any:
    # Workers import this module too, and should pay for no command line, protobuf or pydantic.
    if name == "check_value":
        return import_module("kserve_v2.engine.validation").check_value
    if name in __all__:
        module = "cli.flags" if "operations" in name else "protocol.model_config"
        return getattr(import_module(f"kserve_v2.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
