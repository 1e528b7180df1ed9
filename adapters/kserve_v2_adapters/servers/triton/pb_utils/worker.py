"""The one model that this process serves. Triton's interface reaches it through globals."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kserve_v2 import ServerHandle

model_dir = ""
server: "ServerHandle"
is_serving = False  # not yet in `initialize`, and no longer in `finalize`
