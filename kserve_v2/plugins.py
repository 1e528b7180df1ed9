"""What layouts and commands need beyond `kserve_v2` itself. Adapters need none of it."""

from typing import TYPE_CHECKING, Any

from kserve_v2.flags import add_operations_flags, operations_options
from kserve_v2.logs import configure_logging
from kserve_v2.protocol.dialect import Dialect
from kserve_v2.source import Ensemble, Layout, ModelSource, Step
from kserve_v2.text_files import read_text

if TYPE_CHECKING:
    from kserve_v2.protocol.model_config import ModelConfig, config_from_json, config_to_json

__all__ = [
    "Dialect",
    "Ensemble",
    "Layout",
    "ModelConfig",
    "ModelSource",
    "Step",
    "add_operations_flags",
    "config_from_json",
    "config_to_json",
    "configure_logging",
    "operations_options",
    "read_text",
]


def __getattr__(name: str) -> Any:
    # Only those who use the model configuration pay for protobuf.
    if name in __all__:
        from kserve_v2.protocol import model_config

        return getattr(model_config, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
