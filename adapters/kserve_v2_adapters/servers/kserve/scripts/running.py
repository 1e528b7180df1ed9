"""Runs the script as far as its call of `ModelServer.start`, which would open the ports."""

import ast
import sys
import threading
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from kserve_v2 import LoadError


class Started(BaseException):
    """No `except Exception` of the script's can catch it."""

    def __init__(self, server: Any, models: Any) -> None:
        self.server, self.models = server, models


def run_script(file: Path, arguments: Sequence[str]) -> Started:
    if threading.current_thread() is not threading.main_thread():
        raise LoadError('a KServe script needs a process of its own; remove isolation = "thread"')
    sys.argv = [str(file), *arguments]  # kserve reads them as it is imported.
    main = ModuleType("__main__")  # Pickles look for the script's classes there.
    main.__file__, main.__package__ = str(file), file.parent.name * (file.stem == "__main__")
    sys.modules.update(__main__=main, __kserve_v2_main__=sys.modules["__main__"])
    try:
        _import_kserve().ModelServer.start = _start
        exec(compile(file.read_bytes(), str(file), "exec"), vars(main))
    except Started as started:
        return started
    except SystemExit as end:
        raise LoadError(
            f"{file.name} exited with {end.code!r} before it started its ModelServer; if it needs "
            'arguments, give them after "--", or as arguments under [options] in model.toml'
        ) from None
    raise LoadError(f"{file.name} ended without calling ModelServer().start([...]); add that")


def _import_kserve() -> Any:
    try:
        import kserve
    except ModuleNotFoundError as error:
        raise LoadError(
            f"cannot import kserve ({error}); pip install kserve, or name the Python environment "
            "that has it, with environment in model.toml"
        ) from None
    return kserve


def _start(server: Any, models: Any) -> None:
    raise Started(server, models)


def blocks_left_early(started: Started) -> list[str]:
    """The `with` and `finally` blocks around that call have ended, where they would have waited."""
    return [
        f"{frame.filename}, line {node.lineno}: this block ends before the first request; "
        "do its work in the model's start and stop"
        for frame in traceback.extract_tb(started.__traceback__)
        if frame.filename != __file__ and Path(frame.filename).is_file()
        for node in ast.walk(ast.parse(Path(frame.filename).read_bytes()))
        if isinstance(node, ast.With) or (isinstance(node, ast.Try) and node.finalbody)
        if node.lineno <= (frame.lineno or 0) <= (node.body[-1].end_lineno or 0)
    ]
