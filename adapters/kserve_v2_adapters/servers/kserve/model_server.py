"""Serves a folder with the flags and defaults of KServe's own model servers."""

import argparse
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kserve_v2 import LoadError, Server
from kserve_v2.plugins import (
    add_operations_flags,
    configure_logging,
    local_copy,
    operations_options,
)
from kserve_v2_adapters.common.tensors import listed
from kserve_v2_adapters.servers.kserve.folders import (
    holds_only_tables,
    is_filled_by_agent,
    is_unnamed_model,
    table_model,
)
from kserve_v2_adapters.servers.kserve.huggingface_flags import HuggingFaceLayout, add_flags
from kserve_v2_adapters.servers.kserve.layout import KServeLayout
from kserve_v2_adapters.servers.triton.command import count, port

log = logging.getLogger("kserve_v2.adapters")

MODELS = "/mnt/models"
_NO_TLS = "use --tls-cert and --tls-key, which cover gRPC too"
# To ignore one of these would leave the server unprotected, or change the answers.
_REFUSED = {"--ssl_certfile": _NO_TLS, "--ssl_keyfile": _NO_TLS}
_REFUSED["--return_offsets_mapping"] = "use kserve-v2 serve, whose token classifier gives offsets"
_REFUSED["--predictor_host"] = "serve the model itself, or put a transformer in front of it"
# After a restart, the folder already holds models. No one of them may take the rest down.
_FOR_THE_AGENT: dict[str, Any] = {
    "model_control_mode": "explicit",
    "load_model": ["*"],
    "exit_on_error": False,
    "strict_readiness": False,
}


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """The controller appends a service's arguments to its runtime's, so the last one wins."""
    parser = argparse.ArgumentParser(
        prog="kserve-v2 container",
        description="Serve with the flags of KServe's model servers.",
        epilog="Arguments that start with a command, such as tritonserver or serve, run it. "
        "With no arguments, any MLSERVER_* variable runs mlserver start.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
        allow_abbrev=False,
    )
    add, variable = parser.add_argument, os.environ.get
    add("--model_name", default=variable("INFERENCE_SERVICE_NAME", "model"), help="its name")
    add("--model_dir", default=MODELS, help="a model's folder, a repository, or the URL of one")
    add("--host", default=variable("KSERVE_V2_HOST", "0.0.0.0"), help="address to listen on")
    add("--http_port", type=port, default=8080, help="REST and metrics")
    add("--grpc_port", type=port, default=8081, help="gRPC")
    add("--enable_grpc", type=boolean, default=True, help="whether to open the gRPC port")
    add("--framework", type=str.lower, help="sklearn, xgboost or lightgbm: read only its files")
    add("--nthread", type=count, help="threads for one call")
    add("--workers", type=count, default=1, help="processes for each tabular or Hugging Face model")
    add("--grpc_max_receive_message_length", type=count, help="largest gRPC request")
    add(
        "--max_request_bytes",
        type=count,
        default=variable("KSERVE_V2_MAX_REQUEST_BYTES", 64 << 20),
        help="largest request",
    )
    add_flags(parser)
    add_operations_flags(parser)
    given, rest = parser.parse_known_args(arguments)
    given.ignored = list(dict.fromkeys(each.split("=")[0] for each in rest if each[:2] == "--"))
    for flag in given.ignored:
        # To ignore --api_key would leave the server unprotected.
        if "_" in flag and hasattr(given, flag[2:]):
            raise LoadError(f"{flag} is spelled {flag.replace('_', '-')}")
        if flag in _REFUSED:
            raise LoadError(f"{flag} is not supported; leave it out, and {_REFUSED[flag]}")
    if variable("KSERVE_TLS_CERT_FILE"):
        raise LoadError(f"KSERVE_TLS_CERT_FILE is not supported; unset it, and {_NO_TLS}")
    try:
        given.probabilities = boolean(variable("PREDICT_PROBA") or "false")
    except ValueError:
        raise LoadError("PREDICT_PROBA must be true or false") from None
    given.multi_model = variable("MULTI_MODEL_SERVER", "").lower() == "true"
    return given


def serve(given: argparse.Namespace) -> int:
    configure_logging({})
    # A model from the Hub is read from the Hub's cache, so its own folder stays empty.
    with TemporaryDirectory() if given.model_id else local_copy(given.model_dir) as folder:
        _serve_folder(Path(folder), given)
    return 0


def _serve_folder(folder: Path, given: argparse.Namespace) -> None:
    try:
        has_agent = not given.model_id and (given.multi_model or is_filled_by_agent(folder))
        is_table = not has_agent and table_model(folder, given.framework) is not None
        is_tabular = has_agent or is_table or holds_only_tables(folder, given.framework)
        is_unnamed = is_table or (not has_agent and is_unnamed_model(folder))
        if given.probabilities and not is_tabular and table_model(folder, "sklearn"):
            raise LoadError(
                f"PREDICT_PROBA would have no effect, as other files in {folder} decide how its "
                "model answers; unset it, or add --framework=sklearn to ignore those files"
            )
    except OSError as error:
        raise LoadError(f"--model_dir {error.filename}: {error.strerror}") from None
    name = given.model_name if is_unnamed else None
    tables = KServeLayout(name, given.framework, given.probabilities, given.workers or 1, has_agent)
    if has_agent:
        log.info("the models in %s are loaded and unloaded by calls, as TrainedModels are", folder)
    layout = HuggingFaceLayout.asked_by(given) or (tables if is_tabular else None)
    if ignored := given.ignored + ["--workers"] * (given.workers > 1 and not layout):
        log.info("these flags have no effect here: %s", listed(ignored))
    if given.nthread:
        os.environ["OMP_NUM_THREADS"] = str(given.nthread)  # Workers inherit it.
    Server(
        folder,
        layout=layout,
        name=name,
        host=given.host,
        http_port=given.http_port,
        grpc_port=given.grpc_port if given.enable_grpc else None,
        max_request_bytes=given.max_request_bytes,
        max_grpc_request_bytes=given.grpc_max_receive_message_length,
        listen_when_ready=True,
        compress_replies=False,
        **(_FOR_THE_AGENT if has_agent else {}),
        **operations_options(given),
    ).run()


def boolean(text: str) -> bool:
    if text.lower() in ("y", "yes", "t", "true", "on", "1"):
        return True
    if text.lower() in ("n", "no", "f", "false", "off", "0"):
        return False
    raise ValueError(text)
