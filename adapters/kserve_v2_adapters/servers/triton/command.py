"""serve with Triton's flags and defaults"""

import argparse
import logging
import os
import re
from collections.abc import Sequence
from typing import Any

from kserve_v2 import LoadError, Server
from kserve_v2.plugins import add_operations_flags, configure_logging, operations_options
from kserve_v2_adapters.servers.clouds.contracts import on_vertex_ai
from kserve_v2_adapters.servers.triton.cloud_flags import endpoint_of
from kserve_v2_adapters.servers.triton.config_file import BOOLEANS
from kserve_v2_adapters.servers.triton.layout import TritonLayout

log = logging.getLogger("kserve_v2.adapters")

_IGNORED = """
    allow-cpu-metrics allow-gpu-metrics backend-directory buffer-manager-thread-count
    cache-directory cuda-memory-pool-byte-size cuda-virtual-address-size enable-peer-access
    grpc-http2-max-ping-strikes grpc-http2-max-pings-without-data
    grpc-http2-min-recv-ping-interval-without-data grpc-infer-allocation-pool-size
    grpc-infer-response-compression-level grpc-infer-thread-count
    grpc-keepalive-permit-without-calls grpc-keepalive-time grpc-keepalive-timeout
    grpc-max-response-pool-size host-policy
    http-thread-count metrics-config metrics-interval-ms min-supported-compute-capability
    model-load-gpu-limit model-load-thread-count
    pinned-memory-pool-byte-size rate-limit rate-limit-resource repoagent-directory
    reuse-grpc-port reuse-http-port sagemaker-safe-port-range sagemaker-thread-count
    trace-config trace-count trace-file trace-level trace-log-frequency trace-rate
    vertex-ai-thread-count
"""
# To ignore one of these would leave the server unprotected, or a caller unserved.
_REFUSED = {
    "model-namespacing": "give each model a name of its own",
    "grpc-restricted-protocol": "use --api-key and --control-key",
    "http-restricted-api": "use --api-key and --control-key",
}
_GRPC_MESSAGE_BYTES = (1 << 31) - 1


def main(arguments: Sequence[str], **options: Any) -> int:
    given = _parser().parse_args(arguments)
    logs = ("file", "info", "warning", "error", "format", "verbose_level")
    try:
        configure_logging({f"log_{key}": getattr(given, f"log_{key}") for key in logs})
    except OSError as error:
        raise LoadError(f"--log-file {error.filename}: {error.strerror}") from None
    for flag, alternative in _REFUSED.items():
        if any(BOOLEANS.get(value.lower(), True) for value in getattr(given, flag)):
            raise LoadError(f"--{flag} is not supported; leave it out, and {alternative}")
    endpoint = endpoint_of(given)
    if not (given.allow_http or given.allow_grpc or endpoint):
        raise LoadError("no caller could reach the models; turn on --allow-http or --allow-grpc")
    batch_size, unused = _backend_settings(given.backend_config)
    if ignored := [f"--{flag}" for flag in _IGNORED.split() if getattr(given, flag)] + unused:
        log.info("these flags have no effect here: %s", ", ".join(ignored))
    auto_complete = not (given.strict_model_config or given.disable_auto_complete_config)
    same = ("model_control_mode", "load_model", "exit_on_error", "strict_readiness")
    same_too = ("exit_timeout_secs", "allow_client_shm")
    Server(
        given.model_repository or os.environ["AIP_STORAGE_URI"],
        layout=TritonLayout(True, auto_complete, batch_size, given.model_config_name),
        endpoint=endpoint,
        host=given.http_address,
        grpc_host=given.grpc_address,
        metrics_host=given.metrics_address,
        http_port=given.http_port if given.allow_http else None,
        grpc_port=given.grpc_port if given.allow_grpc else None,
        metrics_port=given.metrics_port if given.allow_metrics else None,
        max_request_bytes=given.http_max_input_size,
        max_grpc_request_bytes=_GRPC_MESSAGE_BYTES,
        http_header_pattern=given.http_header_forward_pattern,
        grpc_header_pattern=given.grpc_header_forward_pattern,
        repository_poll_secs=given.repository_poll_secs or float("inf"),
        response_cache_bytes=_cache_bytes(given.cache_config, given.response_cache_byte_size),
        server_name=given.id,
        model_load_retries=given.model_load_retry_count,
        max_grpc_connection_age_secs=given.grpc_max_connection_age / 1000,
        grpc_connection_grace_secs=given.grpc_max_connection_age_grace / 1000,
        **options,
        **{key: getattr(given, key) for key in same + same_too},
        **operations_options(given) | _grpc_tls(given),
    ).run()
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="kserve-v2 tritonserver", description=__doc__)

    def add(flag: str, kind: Any, default: Any, meaning: str = "", **more: Any) -> None:
        shown = str(default).lower() if kind is boolean else default
        help = f"{meaning} (default: {shown})".strip() if default not in (None, "", []) else meaning
        parser.add_argument(f"--{flag}", type=kind, default=default, help=help, **more)

    on_vertex = on_vertex_ai()
    parser.add_argument(
        "--model-repository",
        "--model-store",
        action="append",
        required=not (on_vertex and os.environ.get("AIP_STORAGE_URI")),
        help="repeatable",
    )
    for transport, number in (("http", 8000), ("grpc", 8001), ("metrics", 8002)):
        add(f"allow-{transport}", boolean, transport == "metrics" or not on_vertex)
        add(f"{transport}-port", port, number)
        add(f"{transport}-address", str, None if transport == "metrics" else "0.0.0.0")
    add("allow-vertex-ai", boolean, on_vertex, "serve AIP_PREDICT_ROUTE and AIP_HEALTH_ROUTE")
    add("vertex-ai-port", port, None, "in place of AIP_HTTP_PORT, or 8080")
    add("vertex-ai-default-model", str, "", "needed if there are several")
    add("allow-sagemaker", boolean, False, "serve /invocations and /ping")
    add("sagemaker-port", port, None, "in place of SAGEMAKER_BIND_TO_PORT, or 8080")
    add("model-control-mode", str.lower, "none", choices=("none", "explicit", "poll"))
    add("load-model", str, [], "repeatable; * for all", action="append")
    add("repository-poll-secs", count, 15)
    add("model-load-retry-count", count, 0, "how often a failed load is tried again")
    add("grpc-max-connection-age", count, 0, "milliseconds; 0 is no limit")
    add("grpc-max-connection-age-grace", count, 0, "milliseconds; 0 is no limit")
    add("model-config-name", str, "", "prefer configs/NAME.pbtxt")
    add("strict-model-config", boolean, False)
    parser.add_argument("--disable-auto-complete-config", action="store_true")
    add("exit-on-error", boolean, True)
    add("strict-readiness", boolean, True)
    add("exit-timeout-secs", count, 30)
    add("backend-config", str, [], "only default-max-batch-size has an effect", action="append")
    add("cache-config", str, [], "local,size=BYTES", action="append")
    add("response-cache-byte-size", count, 0)
    add("http-max-input-size", count, 64 << 20)
    add("http-header-forward-pattern", pattern, "")
    add("grpc-header-forward-pattern", pattern, "")
    add("allow-client-shm", boolean, False)
    add("id", str, "triton", "the server's name in its metadata")
    add("log-verbose", verbosity, 0, dest="log_verbose_level")
    for level in ("info", "warning", "error"):
        add(f"log-{level}", boolean, True)
    add("log-format", str, "default", choices=("default", "ISO8601"))
    add("log-file", str, "")
    add("grpc-use-ssl", boolean, False)
    add("grpc-use-ssl-mutual", boolean, False)
    for file in ("server-cert", "server-key", "root-cert"):
        add(f"grpc-{file}", str, "")
    add_operations_flags(parser)
    for flag in (*_IGNORED.split(), *_REFUSED):
        parser.add_argument(
            f"--{flag}", dest=flag, action="append", default=[], help=argparse.SUPPRESS
        )
    return parser


# argparse names these functions in its messages: "invalid boolean value".
def boolean(text: str) -> bool:
    if text.lower() not in BOOLEANS:
        raise ValueError(text)
    return BOOLEANS[text.lower()]


def count(text: str) -> int:
    if not text.isdecimal():
        raise ValueError(text)
    return int(text)


def port(text: str) -> int:
    if count(text) > 65535:
        raise ValueError(text)
    return int(text)


def verbosity(text: str) -> int:
    return int(text) if text.isdecimal() else int(boolean(text))


def pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error:
        raise ValueError(text) from None
    return text


def _grpc_tls(given: argparse.Namespace) -> dict[str, Any]:
    """Triton's TLS is for gRPC alone."""
    is_mutual = given.grpc_use_ssl_mutual
    if not (given.grpc_use_ssl or is_mutual):
        return {}
    if not (
        given.grpc_server_cert and given.grpc_server_key and (given.grpc_root_cert or not is_mutual)
    ):
        raise LoadError(
            "--grpc-use-ssl needs --grpc-server-cert and --grpc-server-key, "
            "and --grpc-use-ssl-mutual needs --grpc-root-cert too"
        )
    if given.tls_cert or given.tls_key or given.tls_client_ca:
        raise LoadError("the --tls-* flags cover gRPC too; use them or --grpc-use-ssl, not both")
    return {
        "tls_cert": given.grpc_server_cert,
        "tls_key": given.grpc_server_key,
        "tls_client_ca": given.grpc_root_cert if is_mutual else "",
        "tls_for_http": False,
    }


def _backend_settings(given: list[str]) -> tuple[int, list[str]]:
    """The default batch size, and the settings that are left."""
    size, unused = 4, []
    for setting in given:
        key, _, value = setting.partition("=")
        if key.rpartition(",")[2] != "default-max-batch-size":
            unused.append(f"--backend-config={key}")
        elif value.isdecimal():
            size = int(value)
        else:
            raise LoadError(f"--backend-config={setting}: the size must be a whole number")
    return size, unused


def _cache_bytes(given: list[str], size: int) -> int:
    for setting in given:
        if not (match := re.fullmatch(r"local,size=([0-9]+)", setting)):
            raise LoadError(f"--cache-config={setting} is not supported; use local,size=BYTES")
        size = int(match[1])
    return size
