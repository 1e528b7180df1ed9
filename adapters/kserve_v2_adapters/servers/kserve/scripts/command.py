"""The container's arguments, where they stand in place of `python script.py`."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from kserve_v2 import Server
from kserve_v2.plugins import add_operations_flags, configure_logging, operations_options
from kserve_v2_adapters.servers.kserve.model_server import boolean
from kserve_v2_adapters.servers.triton.command import count, port


def serve_script(file: Path, arguments: Sequence[str]) -> int:
    """Our own flags are taken out. The script gets the rest, even those that choose the ports."""
    ours = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    ours.add_argument("--host", default=os.environ.get("KSERVE_V2_HOST", "0.0.0.0"))
    size = os.environ.get("KSERVE_V2_MAX_REQUEST_BYTES", 64 << 20)
    ours.add_argument("--max-request-bytes", type=count, default=size)
    add_operations_flags(ours)
    own, rest = ours.parse_known_args([each for each in arguments if each != "--"])
    kserves = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    kserves.add_argument("--model_name")
    kserves.add_argument("--http_port", type=port, default=8080)
    kserves.add_argument("--grpc_port", type=port, default=8081)
    kserves.add_argument("--enable_grpc", type=boolean, default=True)
    given, _ = kserves.parse_known_args(rest)
    configure_logging({})
    Server(
        file,
        name=given.model_name,
        model_arguments=rest,
        host=own.host,
        http_port=given.http_port,
        grpc_port=given.grpc_port if given.enable_grpc else None,
        max_request_bytes=own.max_request_bytes,
        listen_when_ready=True,
        compress_replies=False,
        **operations_options(own),
    ).run()
    return 0
