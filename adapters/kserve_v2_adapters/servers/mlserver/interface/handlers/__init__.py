"""Extra HTTP routes of a runtime."""

from kserve_v2_adapters.servers.mlserver.interface.handlers.custom import (
    custom_handler,
    get_custom_handlers,
)

__all__ = ["custom_handler", "get_custom_handlers"]
