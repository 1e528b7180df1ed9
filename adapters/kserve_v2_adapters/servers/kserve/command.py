"""the image's entry point: serve as KServe, Seldon, Vertex AI or SageMaker asks"""

import os
import re
import shutil
import signal
import sys
import time
from collections.abc import Sequence
from importlib.metadata import entry_points
from pathlib import Path

from kserve_v2 import LoadError
from kserve_v2_adapters.common.tensors import quoted
from kserve_v2_adapters.servers.clouds.contracts import on_vertex_ai
from kserve_v2_adapters.servers.kserve import model_server, platforms
from kserve_v2_adapters.servers.kserve.scripts.command import serve_script
from kserve_v2_adapters.servers.kserve.scripts.layout import is_script

_REPOSITORY_FLAGS = ("--model-repository", "--model-store")
_BASE_PATH_FLAGS = ("--model_base_path",)
_KSERVES_TRITON_FLAG = f"--model-store={model_server.MODELS}"
_MOST_WAIT_SECONDS = 600


def main(arguments: Sequence[str]) -> int:
    # A container's first process ignores any signal for which it has no handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if arguments and is_script(script := Path(arguments[0])):
        return serve_script(script, arguments[1:])
    command = _command_for(list(arguments))
    if on_vertex_ai() and (command == ["serve"] or not (command or arguments)):
        return platforms.serve_on_vertex_ai()
    if command == ["serve"]:
        return platforms.serve_on_sagemaker()
    if command is None:
        given = model_server.parse(arguments)
        _wait_for([] if given.model_id else [given.model_dir])
        return model_server.serve(given)
    commands = entry_points(group="kserve_v2.commands")
    if command[0] in ("tritonserver", "mlserver", "tensorflow_model_server"):
        _wait_for(_model_paths(command))
        # KServe's probe only connects, and its payload logger stores a reply's bytes as they are.
        by_kserve = "INFERENCE_SERVICE_NAME" in os.environ or _KSERVES_TRITON_FLAG in command
        run = commands[command[0]].load()
        return int(run(command[1:], listen_when_ready=by_kserve, compress_replies=False))
    if command[0] in ("serve", "check", "tune", *commands.names):
        _wait_for(_model_paths(command))
        return int(entry_points(group="console_scripts")["kserve-v2"].load()(command))
    if not shutil.which(arguments[0]):
        raise LoadError(
            f"{quoted(arguments[0])} is not a command or a program; "
            "start with tritonserver, mlserver, serve, or flags such as --model_name"
        )
    return os.execvp(arguments[0], list(arguments))


def _command_for(arguments: list[str]) -> list[str] | None:
    """None stands for KServe's own model server."""
    if not arguments:
        folder = os.environ.get("MLSERVER_MODELS_DIR", model_server.MODELS)
        is_mlserver = any(name.startswith("MLSERVER_") for name in os.environ)
        is_mlserver |= Path(folder, "settings.json").is_file()
        return ["mlserver", "start", folder] if is_mlserver else None
    if not arguments[0].startswith("-"):
        return [Path(arguments[0]).name, *arguments[1:]]
    if _values(arguments, _BASE_PATH_FLAGS):
        return ["tensorflow_model_server", *arguments]
    # On Vertex AI, Triton needs no repository. KServe's flags are those with underscores.
    is_triton = on_vertex_ai() and not any(re.match(r"--[a-z]+_", each) for each in arguments)
    is_triton |= bool(_values(arguments, _REPOSITORY_FLAGS))
    return ["tritonserver", *arguments] if is_triton else None


def _values(arguments: list[str], flags: Sequence[str]) -> list[str]:
    words = [word for argument in arguments for word in argument.split("=", 1)]
    return [words[i + 1] for i, word in enumerate(words[:-1]) if word in flags]


def _model_paths(command: list[str]) -> list[str]:
    match command:
        case ["tritonserver" | "tensorflow_model_server", *flags]:
            return _values(flags, _REPOSITORY_FLAGS + _BASE_PATH_FLAGS)
        case ["mlserver", "start", path, *_] | ["serve", path, *_] if not path.startswith("-"):
            return [path]
    return []


def _wait_for(places: list[str]) -> None:
    """For an oci:// model, a sidecar makes the folder while this container starts."""
    if os.environ.get("MODEL_INIT_MODE") != "async":
        return
    deadline = time.monotonic() + _MOST_WAIT_SECONDS
    for path in (Path(each) for each in places if "://" not in each):
        if not _has_content(path):
            print(f"Waiting for a model in {path} (MODEL_INIT_MODE=async)", flush=True)
        while not _has_content(path):
            if time.monotonic() > deadline:
                raise LoadError(
                    f"{path} is still missing, empty or unreadable after {_MOST_WAIT_SECONDS} "
                    "seconds; check the modelcar container, and that it runs as the same user"
                )
            time.sleep(0.1)


def _has_content(path: Path) -> bool:
    try:
        return path.is_file() or any(path.iterdir())
    except OSError:
        return False
