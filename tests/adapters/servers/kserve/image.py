"""Starts a container's command as the Dockerfile would, but as a plain process."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil

from adapters.servers.kserve.controller import DEPLOY
from adapters.servers.kserve.unprivileged import python_for_others
from harness import launch

DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
_TRITON_PLACES = "--http-address=127.0.0.1 --metrics-port=0 --grpc-address=127.0.0.1"


def instruction(word):
    """Its arguments, each time it occurs in the last stage."""
    return re.findall(rf"^{word} (.*)", DOCKERFILE.rpartition("\nFROM ")[2], re.M)


class Image:
    def __init__(self, root):
        self.root = root
        root.chmod(0o755)
        python, self._env = python_for_others(root)
        programs = shutil.copytree(DEPLOY / "bin", root / "bin")
        (programs / "kserve-v2").write_text(f'#!/bin/sh\nexec "{python}" -m kserve_v2 "$@"\n')
        (programs / "kserve-v2").chmod(0o755)
        (root / "tmp").mkdir()
        (root / "tmp").chmod(0o1777)
        self._env |= dict(pair.split("=") for line in instruction("ENV") for pair in line.split())
        self._env |= {"PATH": f"{programs}:{os.defpath}", "KSERVE_V2_HOST": "127.0.0.1"}
        self._env |= dict.fromkeys(("HOME", "TMPDIR"), str(root / "tmp"))
        self._env |= {"MLFLOW_DISABLE_TELEMETRY": "true", "HF_HUB_OFFLINE": "1"}
        user = int(*instruction("USER"))
        self._popen = {"cwd": "/"}
        if os.getuid() == 0:
            self._popen |= {"user": user, "group": user, "extra_groups": []}

    def folder(self):
        """An empty one that the image's user can read."""
        folder = Path(tempfile.mkdtemp(dir=self.root), "models")
        folder.parent.chmod(0o755)
        folder.mkdir()
        return folder

    @contextmanager
    def start(self, container, models, **options):
        """Serve, with `models` read-only in place of the model volume."""
        command, env = self._remapped(container, models)
        set_writable(models, False)
        try:
            with launch(command=command, env=env, **self._popen, **options) as server:
                assert psutil.Process(server.process.pid).uids().effective != 0
                yield server
        finally:
            set_writable(models, True)

    def spawn(self, container, models):
        command, env = self._remapped(container, models)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, env=os.environ | env, **pipes, **self._popen)

    def _remapped(self, container, models):
        """Only ports, the address and the model volume change."""

        def remap(text):
            text = re.sub(r"/mnt(/agent)?/models", str(models), text)
            text = re.sub(r"(--(http|grpc)[-_]port)=\d+", r"\1=0", text)
            return f"{text} {_TRITON_PLACES}" if text.startswith("tritonserver ") else text

        args = [remap(each) for each in container.args]
        env = self._env | {name: remap(value) for name, value in container.env.items()}
        if any(name.startswith("MLSERVER_") for name in env):
            env = {"MLSERVER_MODELS_DIR": str(models)} | env | {"MLSERVER_HOST": "127.0.0.1"}
            env |= {f"MLSERVER_{transport}_PORT": "0" for transport in ("HTTP", "GRPC", "METRICS")}
        elif args and args[0].endswith("tritonserver"):
            args += _TRITON_PLACES.split()
        elif args and args[0].startswith("--"):
            args.append("--grpc_port=0")
        return [*(container.command or json.loads(*instruction("ENTRYPOINT"))), *args], env


def set_writable(folder, writable):
    for path in (folder, *folder.rglob("*")) if folder.exists() else ():
        path.chmod((0o555 if path.is_dir() else 0o444) | (0o200 if writable else 0))
