"""Builds a model from its source, and explains why when that fails."""

import pkgutil
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from kserve_v2.api.handle import ServerHandle
from kserve_v2.api.model import Model
from kserve_v2.api.source import ModelSource
from kserve_v2.observability import logs
from kserve_v2.protocol.errors import LoadError

_AUTOMATIC = -1  # an adapter's max_batch_size, until its `load` has chosen one


def build(source: ModelSource, server: ServerHandle) -> Model:
    """The model, ready for `load`."""
    if isinstance(source.adapter, Model):
        model = source.adapter
        attributes: dict[str, Any] = {} if hasattr(model, "path") else {"path": Path.cwd()}
    else:
        assert isinstance(source.adapter, str)
        adapter = pkgutil.resolve_name(source.adapter)
        model = adapter() if isinstance(adapter, type) else adapter(source.file)
        if not isinstance(model, Model):
            raise LoadError(f"the adapter {source.adapter} must give a kserve_v2.Model")
        options = {**model.options, **source.options}
        attributes = {**source.settings, "path": source.folders[0], "options": options}
    attributes["instance_index"] = source.instance_index
    if source.chosen_batch_size is not None and model.max_batch_size == _AUTOMATIC:
        attributes.setdefault("max_batch_size", source.chosen_batch_size)
    if source.file and not hasattr(model, "file"):
        attributes["file"] = source.file
    if isinstance(getattr(model, "server", server), ServerHandle):
        attributes["server"] = server
    for name, value in attributes.items():
        with suppress(AttributeError):  # a read-only property of the model's own
            setattr(model, name, value)
    return model


def explain(error: BaseException, source: ModelSource) -> str:
    """One line: what went wrong, where in the model's own code, and what to do."""
    if isinstance(error, LoadError):
        return str(error)
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    text = f"{type(error).__name__}: {error}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if Path(frame.filename).parent in source.folders:
            text = f"{frame.filename}, line {frame.lineno}: {text}"
            break
    if isinstance(error, ModuleNotFoundError):
        if source.python:
            return f"{text}; add the package that provides it to the model's environment"
        return (
            f"{text}; pip install the package that provides it, beside kserve-v2, "
            "or list it in a requirements.txt and pass --install-requirements"
        )
    return (
        text
        if logs.settings["load_tracebacks"]
        else f"{text} (--log-level debug shows the traceback)"
    )
