"""Builds a virtual environment from a model's requirements, with uv."""

import hashlib
import os
import platform
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from kserve_v2.api.source import Requirements
from kserve_v2.engine.supervision.environment_cache import Run
from kserve_v2.engine.supervision.interpreters import variables_for
from kserve_v2.protocol.errors import LoadError

# A worker needs only the first. The others give it BF16, quick JSON and its share of the threads.
_FOR_WORKERS = ("numpy>=1.26", "ml-dtypes", "orjson", "threadpoolctl")
_MOST_DEPTH = 8  # of files that include one another


def digest(wanted: Requirements) -> str:
    """Equal for equal requirements, in whatever order, unless a file that they name differs."""
    options = [line for line in wanted.lines if line.startswith("-")]  # Their order matters.
    packages = sorted({"".join(line.split()).lower() for line in {*wanted.lines} - {*options}})
    host = platform.machine(), sys.version_info[:2]
    files = sorted(_named_files(wanted.lines, wanted.folder, _MOST_DEPTH))
    facts = options, packages, _FOR_WORKERS, wanted.python, host, files
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def file_digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _named_files(lines: Sequence[str], folder: Path, depth: int) -> Iterator[str]:
    """The digests of local wheels, source folders and included lists."""
    for word in re.findall(r"[^\s=;\[]+", "\n".join(lines).replace("file://", "")):
        path = folder / word
        if os.path.isfile(path):  # noqa: PTH113 (Path's own raises on a long word)
            yield file_digest(path)
            if path.suffix in (".txt", ".in") and depth:
                inner = path.read_text(errors="replace").splitlines()
                yield from _named_files(inner, path.parent, depth - 1)
        elif word.startswith(".") or (word != "/" and "/" in word and "://" not in word):
            sources = (file for kind in ("py", "toml", "whl") for file in path.rglob(f"*.{kind}"))
            # Building a source folder leaves a copy of it in "build".
            yield from (file_digest(f) for f in sources if "build" not in f.relative_to(path).parts)


async def install(wanted: Requirements, target: Path, run: Run) -> None:
    """The server's own Python comes first, so it is chosen if the requirements allow it."""
    variables = variables_for(Path(sys.executable))
    if (uv := shutil.which("uv", path=variables["PATH"])) is None:
        raise LoadError("uv is not installed; install the environments extra, or: pip install uv")
    versions = ",".join(filter(None, (">=3.11", wanted.python)))
    flags = ["--quiet", "--color=never", "--python-preference=system"]
    await run(
        [uv, "venv", *flags, "--no-project", "--python", versions, target], variables=variables
    )
    (listing := target / "requirements.txt").write_text("\n".join(_anchored(wanted)) + "\n")
    command = [uv, "pip", "install", *flags, "--python", target / "bin/python", "-r", listing]
    await run([*command, *_FOR_WORKERS], variables=variables, folder=wanted.folder)


def _anchored(wanted: Requirements) -> Iterator[str]:
    """uv looks for an included file beside the list that names it, and ours is a copy."""
    for line in wanted.lines:
        option = re.fullmatch(r"(-[rcf]|--requirement|--constraint|--find-links)[\s=]*(.+)", line)
        is_local = option and "://" not in option[2]
        yield f"{option[1]} {wanted.folder / option[2]}" if option and is_local else line
