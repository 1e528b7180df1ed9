"""What those who stand in for another server need, beyond `kserve_v2` itself."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kserve_v2.api.handle import Metric
from kserve_v2.api.source import Ensemble, Layout, ModelSource, Requirements, Step
from kserve_v2.observability.logs import configure_logging
from kserve_v2.protocol.datatypes import narrow_floats, narrow_integers
from kserve_v2.protocol.dialect import Dialect
from kserve_v2.protocol.endpoint import Endpoint
from kserve_v2.protocol.outputs import check_rows
from kserve_v2.protocol.specs import AS_JSON
from kserve_v2.system.text_files import read_text

if TYPE_CHECKING:
    from kserve_v2.cli.flags import add_operations_flags, operations_options
    from kserve_v2.engine.storage.local_copy import local_copy
    from kserve_v2.engine.validation import check_value
    from kserve_v2.protocol.forms import read_multipart, read_urlencoded
    from kserve_v2.protocol.model_config import ModelConfig, config_from_json, config_to_json

__all__ = [
    "AS_JSON",
    "Dialect",
    "Endpoint",
    "Ensemble",
    "Layout",
    "Metric",
    "ModelConfig",
    "ModelSource",
    "Requirements",
    "Step",
    "add_operations_flags",
    "check_rows",
    "check_value",
    "config_from_json",
    "config_to_json",
    "configure_logging",
    "local_copy",
    "narrow_floats",
    "narrow_integers",
    "operations_options",
    "read_multipart",
    "read_text",
    "read_urlencoded",
]
# Workers import this module too, and should pay only for what they use.
_IMPORTED_ON_USE = {
    "cli.flags": ("add_operations_flags", "operations_options"),
    "engine.storage.local_copy": ("local_copy",),
    "engine.validation": ("check_value",),
    "protocol.forms": ("read_multipart", "read_urlencoded"),
    "protocol.model_config": ("ModelConfig", "config_from_json", "config_to_json"),
}


def __getattr__(name: str) -> Any:
    for module, names in _IMPORTED_ON_USE.items():
        if name in names:
            return getattr(import_module(f"kserve_v2.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
