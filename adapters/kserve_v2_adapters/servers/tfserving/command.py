"""serve with TensorFlow Serving's flags and REST API"""

import argparse
import logging
import os
from collections.abc import Sequence
from typing import Any

from kserve_v2 import LoadError, Server
from kserve_v2.plugins import add_operations_flags, configure_logging, operations_options
from kserve_v2_adapters.common.tensors import listed
from kserve_v2_adapters.servers.tfserving.layout import TensorFlowServingLayout
from kserve_v2_adapters.servers.triton.command import count, port

log = logging.getLogger("kserve_v2.adapters")

# To ignore one of these would leave the server unprotected, or serve other models.
_REFUSED = {
    "--model_config_file": "put the models in one folder, and run kserve-v2 serve on it",
    "--saved_model_tags": "set tags under [options] in model.toml",
    "--ssl_config_file": "use --tls-cert and --tls-key",
}


def main(arguments: Sequence[str], **options: Any) -> int:
    parser = argparse.ArgumentParser(
        prog="kserve-v2 tensorflow_model_server",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--model_name", default="default", help="its name")
    add("--model_base_path", help="the folder of its numbered versions, or the URL of that")
    add("--host", default=os.environ.get("KSERVE_V2_HOST", "0.0.0.0"), help="address to listen on")
    add("--rest_api_port", type=port, default=8501, help="REST and metrics")
    add("--port", type=port, default=8500, help="gRPC, with the v2 protocol only")
    add("--rest_api_timeout_in_ms", type=count, default=30_000, help="longest call")
    add("--file_system_poll_wait_seconds", type=int, default=1, help="0 looks only at the start")
    add_operations_flags(parser)
    given, rest = parser.parse_known_args(arguments)
    configure_logging({})
    ignored = [each.partition("=")[0] for each in rest if each.startswith("--")]
    for flag in ignored:
        if flag in _REFUSED:
            raise LoadError(f"{flag} is not supported; leave it out, and {_REFUSED[flag]}")
        if hasattr(given, flag[2:]):  # To ignore --api_key would leave the server unprotected.
            raise LoadError(f"{flag} is spelled {flag.replace('_', '-')}")
    if not given.model_base_path:
        parser.error("--model_base_path is required")
    if ignored:
        log.info("these flags have no effect here: %s", listed(ignored))
    poll_seconds = given.file_system_poll_wait_seconds
    Server(
        given.model_base_path,
        layout=TensorFlowServingLayout(True, {"timeout_ms": given.rest_api_timeout_in_ms}),
        name=given.model_name,
        host=given.host,
        http_port=given.rest_api_port,
        grpc_port=given.port,
        model_control_mode="poll" if poll_seconds > 0 else "none",
        repository_poll_secs=max(poll_seconds, 1),
        **options | {"listen_when_ready": True} | operations_options(given),
    ).run()
    return 0
