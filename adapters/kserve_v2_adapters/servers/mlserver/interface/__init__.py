"""What a custom runtime gets from `import mlserver`. The names are MLServer's."""

from kserve_v2_adapters.servers.mlserver.interface.metrics import log, register
from kserve_v2_adapters.servers.mlserver.interface.model import MLModel
from kserve_v2_adapters.servers.mlserver.interface.settings import ModelSettings
from kserve_v2_adapters.servers.mlserver.interface.version import __version__

__all__ = ["MLModel", "ModelSettings", "__version__", "log", "register"]
