"""Reads the packages that a model lists, wherever its kind of model keeps them."""

import ast
import re
import tomllib
from pathlib import Path
from typing import Any

from kserve_v2 import LoadError
from kserve_v2.plugins import ModelSource, Requirements, read_text
from kserve_v2_adapters.servers.bentoml.layout import read_build
from kserve_v2_adapters.servers.torchserve.archive import read_member

_LIST = "requirements.txt"
_BUILT_BENTO = ("env/python/requirements.lock.txt", "env/python/requirements.txt")
_SCRIPT_BLOCK = re.compile(r"^# /// script\n((?:#(?: .*)?\n)*?)# ///$", re.M)  # PEP 723


def listed(source: ModelSource, framework: str, file: Path) -> Requirements | None:
    """`file` is the model's own file or folder."""
    if framework == "bentoml" and (found := _of_bento(file)):
        return found
    if framework == "torchserve":
        name = source.options["manifest"]["model"].get("requirementsFile")
        if name and file.is_file():
            return _of_text(read_member(file, name).decode("utf-8-sig", "replace"), file, name)
        return _of_file(file / name) if name else None
    script = file / "model.py" if file.is_dir() else file
    if script.suffix == ".py" and script.is_file() and (found := _of_script(script)):
        return found
    lists = (folder / _LIST for folder in (file, *source.folders))
    return next((_of_file(each) for each in lists if each.is_file()), None)


def _of_file(file: Path) -> Requirements:
    return _of_text(read_text(file), file, file.name)


def _of_text(text: str, file: Path, name: str) -> Requirements:
    whole = re.sub(r"\\\r?\n", " ", text)
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in whole.splitlines())
    return Requirements(tuple(filter(None, lines)), file.parent, f"It lists its packages in {name}")


def _of_script(file: Path) -> Requirements | None:
    blocks = _SCRIPT_BLOCK.findall(read_text(file))
    if len(blocks) > 1:
        raise LoadError(f'{file} has {len(blocks)} "# /// script" blocks; keep one')
    if not blocks:
        return None
    try:
        metadata = tomllib.loads(re.sub("(?m)^# ?", "", blocks[0]))
    except tomllib.TOMLDecodeError as error:
        raise LoadError(f'{file}: its "# /// script" block is not TOML: {error}') from None
    packages = _texts(metadata.get("dependencies", []), file, "dependencies")
    origin = f"It lists its packages at the top of {file.name}"
    return Requirements(packages, file.parent, origin, str(metadata.get("requires-python", "")))


def _of_bento(folder: Path) -> Requirements | None:
    for name in _BUILT_BENTO:
        if (folder / name).is_file():
            return _of_file(folder / name)
    build = read_build(folder)
    python = build.get("python") or {}
    file = folder / (python.get("requirements_txt") or _LIST)
    lines = _of_file(file).lines if file.is_file() or python.get("requirements_txt") else ()
    lines += _texts(python.get("packages") or [], folder, "python.packages")
    if (project := folder / "pyproject.toml").is_file():
        try:
            packages = tomllib.loads(read_text(project)).get("project", {}).get("dependencies", [])
        except tomllib.TOMLDecodeError as error:
            raise LoadError(f"{project}: {error}") from None
        lines += _texts(packages, project, "dependencies")
    if (service := folder / "service.py").is_file():
        lines += _of_image(service)
    return Requirements(lines, folder, "Its project lists its packages") if lines else None


def _of_image(service: Path) -> tuple[str, ...]:
    """What `Image().python_packages(...)` spells out. The layout has parsed the file before."""
    return tuple(
        argument.value
        for call in ast.walk(ast.parse(service.read_bytes()))
        if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "python_packages"
        for argument in call.args
        if isinstance(argument, ast.Constant) and isinstance(argument.value, str)
    )


def _texts(given: Any, place: Path, key: str) -> tuple[str, ...]:
    if not isinstance(given, list) or not all(isinstance(each, str) for each in given):
        raise LoadError(f'{place}: {key} must be a list like ["pandas>=2"]')
    return tuple(given)
