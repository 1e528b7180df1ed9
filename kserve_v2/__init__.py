"""An inference server for the KServe Open Inference Protocol v2."""

from typing import TYPE_CHECKING, Any

from kserve_v2.api.batched import batched
from kserve_v2.api.context import Context, Request
from kserve_v2.api.handle import ServerHandle
from kserve_v2.api.model import Model
from kserve_v2.protocol.datatypes import Datatype
from kserve_v2.protocol.errors import InvalidRequest, LoadError, ServingError
from kserve_v2.protocol.specs import TensorSpec
from kserve_v2.protocol.version import __version__ as __version__

if TYPE_CHECKING:
    from kserve_v2.cli.server import Server
    from kserve_v2.opened import open_model

__all__ = [
    "Context",
    "Datatype",
    "InvalidRequest",
    "LoadError",
    "Model",
    "Request",
    "Server",
    "ServerHandle",
    "ServingError",
    "TensorSpec",
    "batched",
    "open_model",
]


def __getattr__(name: str) -> Any:
    # Workers import this package too, and should not pay for the server.
    if name == "Server":
        from kserve_v2.cli.server import Server

        return Server
    if name == "open_model":
        from kserve_v2.opened import open_model

        return open_model
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
