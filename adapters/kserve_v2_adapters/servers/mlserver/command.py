"""serve with MLServer's settings, variables and defaults"""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kserve_v2 import LoadError, Server
from kserve_v2.plugins import add_operations_flags, configure_logging, operations_options
from kserve_v2_adapters.servers.mlserver.layout import MLServerLayout, check_server
from kserve_v2_adapters.servers.mlserver.settings_files import Values, environment, server_settings

log = logging.getLogger("kserve_v2.adapters")

_DEFAULTS: Values = {
    "host": "0.0.0.0",
    "http_port": 8080,
    "grpc_port": 8081,
    "metrics_port": 8082,
    "metrics_endpoint": "/metrics",
    "metrics_rest_server_prefix": "rest_server",
    "server_name": "mlserver",
    "load_models_at_startup": True,
}
_CORS_KEYS = (
    "allow_origins",
    "allow_origin_regex",
    "allow_methods",
    "allow_headers",
    "allow_credentials",
    "expose_headers",
    "max_age",
)
_NO_EFFECT = ("logging_settings", "cache_enabled")
_LEAST_REQUEST_BYTES = 64 << 20


def main(arguments: Sequence[str], **options: Any) -> int:
    parser = argparse.ArgumentParser(prog="kserve-v2 mlserver", description=__doc__)
    start = parser.add_subparsers(required=True, metavar="start").add_parser("start")
    start.add_argument("folder", metavar="DIR", type=Path, nargs="?", help="or MLSERVER_MODELS_DIR")
    add_operations_flags(start)
    flags = parser.parse_args(arguments)
    operations, variables = operations_options(flags), environment()
    folder = flags.folder or Path(variables.get("MLSERVER_MODELS_DIR") or "/mnt/models")
    if not folder.is_dir():
        raise LoadError(f"{folder} is not a folder; give the one that holds the models")
    given = server_settings(folder, variables)
    check_server(given)
    configure_logging({"json": True} if given.get("use_structured_logging") else {})
    if ignored := [key for key in _NO_EFFECT if given.get(key)]:
        log.info("these settings have no effect here: %s", ", ".join(ignored))
    Server(folder, layout=MLServerLayout(variables), **_options(given) | operations | options).run()
    return 0


def _options(given: Values) -> dict[str, Any]:
    settings = _DEFAULTS | {key: value for key, value in given.items() if value is not None}
    for key in ("http_port", "grpc_port", "metrics_port"):
        if settings[key] > 65535:
            raise LoadError(f"{key} must be a port, from 0 to 65535, not {settings[key]}")
    has_metrics = given.get("metrics_endpoint", True) not in (None, "")
    # The HTTP port always has the metrics too.
    own_port = not 0 < settings["metrics_port"] == settings["http_port"]
    cors = settings.get("cors_settings")
    collector = settings.get("tracing_server", "")
    message_bytes = settings.get("grpc_max_message_length")
    return {
        "host": settings["host"],
        "http_port": settings["http_port"],
        "grpc_port": settings["grpc_port"],
        "metrics_port": settings["metrics_port"] if has_metrics and own_port else None,
        "metrics_path": "/" + settings["metrics_endpoint"].lstrip("/") if has_metrics else None,
        "http_metrics_prefix": settings["metrics_rest_server_prefix"] if has_metrics else "",
        "max_request_bytes": max(message_bytes or 0, _LEAST_REQUEST_BYTES),
        "max_grpc_request_bytes": message_bytes,
        "model_control_mode": "explicit",
        "load_model": ["*"] if settings["load_models_at_startup"] else [],
        "grpc_stream_form": "mlserver",
        "otlp_endpoint": collector and "grpc://" + collector.rpartition("://")[2],
        "compress_replies": settings.get("gzip_enabled", True),
        "server_name": settings["server_name"],
        "server_version": settings.get("server_version", ""),
        "more_extensions": [str(name) for name in settings.get("extensions", ())],
        "root_path": settings.get("root_path", ""),
        "cors": None
        if cors is None
        else {k: cors[k] for k in _CORS_KEYS if cors.get(k) is not None},
    }
