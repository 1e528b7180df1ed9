"""A server's options: the keyword arguments of `Server`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from kserve_v2.api.source import Layout
from kserve_v2.protocol.endpoint import Endpoint
from kserve_v2.protocol.errors import LoadError

DEFAULT_MAX_REQUEST_BYTES = 64 << 20
CONTROL_MODES = ("none", "explicit", "poll", "on-demand")
BY_CALL = ("explicit", "on-demand")  # the modes that take load and unload calls
GRPC_ENGINES = ("auto", "fast", "aio")
_RELOAD_POLL_SECONDS = 0.3
STREAM_FORMS = ("auto", "triton", "mlserver")


@dataclass(frozen=True)
class Options:
    """A port of 0 is any free one, and None leaves that transport off."""

    host: str = "127.0.0.1"
    http_port: int | None = 8000
    grpc_port: int | None = 8001
    metrics_port: int | None = None
    name: str | None = None
    max_request_bytes: int = DEFAULT_MAX_REQUEST_BYTES
    model_control_mode: Literal["none", "explicit", "poll", "on-demand"] = "none"
    load_model: Sequence[str] = ()
    repository_poll_secs: float = 15
    exit_on_error: bool = True
    strict_readiness: bool = True
    exit_timeout_secs: float = 30
    allow_client_shm: bool = False
    response_cache_bytes: int = 64 << 20
    api_key: str = field(default="", repr=False)
    control_key: str = field(default="", repr=False)
    tls_cert: str = ""
    tls_key: str = ""
    tls_client_ca: str = ""
    otlp_endpoint: str = ""
    max_upload_bytes: int = 512 << 20
    read_timeout_secs: float = 60
    # Longer than proxies keep an idle connection, or they reuse one that we are closing.
    keep_alive_secs: float = 620
    max_connection_age_secs: float | None = None
    shutdown_delay_secs: float | None = None
    grpc_engine: Literal["auto", "fast", "aio"] = "auto"
    ui: bool = True
    access_log: bool = False
    debug: bool = False
    install_requirements: bool = False
    environments_dir: str = ""
    grpc_stream_form: Literal["auto", "triton", "mlserver"] = "auto"
    max_model_memory_bytes: int | None = None
    idle_unload_secs: float | None = None
    reload: bool = False

    # These have no flag. They are for commands that stand in for another server.
    layout: Layout | None = None  # the only one in which folders are read
    model_arguments: Sequence[str] = ()  # each model's option `arguments`
    endpoint: Endpoint | None = None
    server_name: str = "kserve-v2"
    tls_for_http: bool = True
    listen_when_ready: bool = False  # for platforms that take an open port to mean ready
    compress_replies: bool = True
    server_version: str = ""
    more_extensions: Sequence[str] = ()
    root_path: str = ""  # a prefix that a proxy may leave on each path
    cors: Mapping[str, Any] | None = None  # the arguments of Starlette's CORSMiddleware
    metrics_path: str | None = "/metrics"
    http_metrics_prefix: str = ""  # with one, calls are counted by route and by gRPC method
    grpc_host: str | None = None
    metrics_host: str | None = None
    max_grpc_request_bytes: int | None = None
    max_grpc_connection_age_secs: float | None = None
    grpc_connection_grace_secs: float | None = None  # past that age, before its calls are cut off
    model_load_retries: int = 0
    # Headers whose names hold a match for these become request parameters.
    http_header_pattern: str = ""
    grpc_header_pattern: str = ""

    def in_force(self) -> "Options":
        """`reload` stands for quick polls, and for a server that waits while a fault is fixed."""
        if not self.reload:
            return self
        if (mode := self.model_control_mode) == "explicit":
            raise LoadError("--reload follows the files; leave out --model-control-mode explicit")
        return replace(
            self,
            model_control_mode="poll" if mode == "none" else mode,
            repository_poll_secs=min(self.repository_poll_secs, _RELOAD_POLL_SECONDS),
            exit_on_error=False,
        )
