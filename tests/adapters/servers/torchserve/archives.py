"""Makes archives with the real torch-model-archiver."""

import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

ARCHIVER = "from model_archiver.model_packaging import generate_model_archive as run; run()"
VERSION_HANDLER = """
def handle(data, context):
    return data and [context.manifest["model"]["modelVersion"]] * len(data)
"""


def archive(store, name, handler, *flags, version="1.0", config=None, files=None):
    """`handler` is the handler's source. `flags` may name the `files`."""
    store.mkdir(parents=True, exist_ok=True)
    files = {"serve.py": handler, **(files or {})}
    if config:
        files["model-config.yaml"], flags = config, (*flags, "--config-file=model-config.yaml")
    with tempfile.TemporaryDirectory() as work:
        for file, text in files.items():
            Path(work, file).write_text(textwrap.dedent(text))
        about = [f"--model-name={name}", f"--version={version}", f"--export-path={store}"]
        command = [sys.executable, "-c", ARCHIVER, *about, "--handler=serve.py", *flags]
        subprocess.run(command, cwd=work, check=True)
    return store / f"{name}.mar"


def form(*parts):
    """A multipart body and its headers. A part is (name, content) or (name, content, file type)."""
    body = b""
    for name, content, *kind in parts:
        more = f'; filename="f"\r\nContent-Type: {kind[0]}' if kind else ""
        head = f'--edge\r\nContent-Disposition: form-data; name="{name}"{more}\r\n\r\n'
        body += head.encode() + content + b"\r\n"
    return body + b"--edge--\r\n", {"Content-Type": "multipart/form-data; boundary=edge"}
