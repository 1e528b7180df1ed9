"""Puts a function on each server, in that server's layout and at its best settings."""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from models.functions import FUNCTIONS, fitted_forest
from options import BASELINE, OURS, PEERS, Options
from servers import Started, command_for, free_ports, port_flags, started

HERE = Path(__file__).resolve().parent
MODELS = HERE / "models"


@dataclass(frozen=True)
class Deployment:
    server: str
    model: str
    layout: str = "python"  # of the model's folder on kserve-v2: python, triton, joblib or script
    batching: bool = True  # Triton's dynamic batcher, which only costs a caller who is alone


def our_command(server: str, options: Options, *arguments: str) -> list[str]:
    if server == BASELINE:  # PYTHONPATH could lead it, or its workers, to this checkout.
        return ["env", "-u", "PYTHONPATH", str(options.baseline), "-m", "kserve_v2", *arguments]
    return [sys.executable, "-m", "kserve_v2", *arguments, *options.flags]


def write_code(source: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(MODELS / source, folder / "model.py")
    shutil.copy(MODELS / "functions.py", folder)


def write_ours(root: Path, model: str) -> list[str]:
    write_code("on_kserve_v2.py", root / model)
    return [model]


def write_joblib(root: Path, model: str) -> list[str]:
    import joblib

    (root / model).mkdir()
    joblib.dump(fitted_forest(), root / model / "model.joblib")
    return [model]


def write_triton(root: Path, model: str, batching: bool) -> list[str]:
    function = FUNCTIONS[model]
    write_code("on_triton.py", root / model / "1")
    datatype = {"FP32": "TYPE_FP32", "BYTES": "TYPE_STRING"}[function.datatype]
    rows = "" if function.max_batch_size else "-1, "
    lines = [
        'backend: "python"',
        f"max_batch_size: {function.max_batch_size}",
        f'input {{ name: "x" data_type: {datatype} dims: [{rows}{function.width_in}] }}',
        f'output {{ name: "y" data_type: TYPE_FP32 dims: [{rows}{function.width_out}] }}',
        "instance_group { kind: KIND_CPU }",
        "dynamic_batching {}" if batching and function.max_batch_size else "",
    ]
    (root / model / "config.pbtxt").write_text("\n".join(lines))
    return [model]


def mlserver_settings(ports: list[int]) -> dict[str, object]:
    return dict(zip(("http_port", "grpc_port", "metrics_port"), ports, strict=True)) | {
        "host": "127.0.0.1",
        "parallel_workers": 0,
        "debug": False,
        "gzip_enabled": False,
        "metrics_endpoint": None,
    }


def write_mlserver(root: Path, model: str, ports: list[int]) -> list[str]:
    """Its batcher helps some rows and hurts others, so the model is there with and without."""
    (root / "settings.json").write_text(json.dumps(mlserver_settings(ports)))
    variants = {model: {}}
    if FUNCTIONS[model].max_batch_size:
        variants[f"{model}-batched"] = {"max_batch_size": 32, "max_batch_time": 0.005}
    for name, batching in variants.items():
        write_code("on_mlserver.py", root / name)
        common = {"implementation": "model.Benchmark", "parameters": {"extra": {"function": model}}}
        (root / name / "model-settings.json").write_text(
            json.dumps({"name": name} | common | batching)
        )
    return list(variants)


def write_script(root: Path, model: str) -> list[str]:
    """Returns its arguments."""
    write_code("on_kserve.py", root)
    shutil.copy(HERE / "kserve_echo.py", root)
    return [f"--model_name={model}", "--enable_latency_logging=false"]


@contextmanager
def serving(deployment: Deployment, options: Options) -> Iterator[Started]:
    server, model, batching = deployment.server, deployment.model, deployment.batching
    with tempfile.TemporaryDirectory() as scratch:
        root, ports, peers = Path(scratch), free_ports(3), options.peers
        if server not in PEERS and deployment.layout == "triton":
            names = write_triton(root, model, batching)
            flags = [f"--model-repository={root}", *port_flags(ports)]
            flags += [f"--{kind}-address=127.0.0.1" for kind in ("http", "grpc", "metrics")]
            command = our_command(server, options, "tritonserver", *flags)
        elif server not in PEERS and deployment.layout == "script":
            names, script = [model], write_script(root, model)
            (root / "model.toml").write_text(f'environment = "{peers}/kserve"')
            command = [*our_command(server, options, "serve", "model.py", *port_flags(ports)), "--"]
            command += script
        elif server not in PEERS:
            names = (write_joblib if deployment.layout == "joblib" else write_ours)(root, model)
            command = our_command(server, options, "serve", scratch, *port_flags(ports))
        elif server == "triton":
            names = write_triton(root, model, batching)
            command = command_for(server, peers, root, ports)
        elif server == "mlserver":
            names = write_mlserver(root, model, ports)
            command = [str(peers / "mlserver/bin/mlserver"), "start", scratch]
        else:
            names = [model]
            command = [str(peers / "kserve/bin/python"), "model.py", *write_script(root, model)]
            command += [f"--http_port={ports[0]}", f"--grpc_port={ports[1]}"]
        with started(command, ports, names, root) as running:
            yield running


@contextmanager
def serving_ours(
    write: Callable[[Path], list[str]], options: Options, server: str = OURS
) -> Iterator[Started]:
    """`write` fills a repository and returns its models' names."""
    with tempfile.TemporaryDirectory() as scratch:
        root, ports = Path(scratch), free_ports(3)
        names = write(root)
        command = our_command(server, options, "serve", scratch, *port_flags(ports))
        with started(command, ports, names, root) as running:
            yield running
