"""What a server is given to serve, checked before any port opens if it is on this machine."""

import logging
import os
import pkgutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from kserve_v2.api.model import Model
from kserve_v2.api.source import ModelSource
from kserve_v2.engine.options import BY_CALL, CONTROL_MODES, Options
from kserve_v2.engine.repository.finder import Finder, Found
from kserve_v2.engine.repository.lazy_finder import LazyFinder
from kserve_v2.engine.repository.own_layout import ONLY_VERSION, check_name
from kserve_v2.engine.repository.remote_finder import RemoteFinder
from kserve_v2.engine.storage.urls import is_url
from kserve_v2.protocol.errors import LoadError, listed

log = logging.getLogger("kserve_v2")
_Path = str | os.PathLike[str]
_FROM_OBJECT = "kserve_v2_adapters.frameworks.python.model:from_object"


def find_models(
    given: Mapping[str, object] | _Path | Sequence[_Path], options: Options
) -> tuple[Finder | None, dict[str, Found] | None]:
    """Raises LoadError if there is nothing to serve, now or later.

    The models are None if they must be downloaded first, which `first_scan` does.
    """
    mode = options.model_control_mode
    if mode not in CONTROL_MODES:
        raise LoadError(f"the model control mode must be one of {listed(CONTROL_MODES)}")
    if options.load_model and mode not in BY_CALL:
        raise LoadError("--load-model needs --model-control-mode explicit or on-demand")
    for flag in ("max_model_memory_bytes", "idle_unload_secs"):
        if getattr(options, flag) and mode != "on-demand":
            raise LoadError(f"--{flag.replace('_', '-')} needs --model-control-mode on-demand")
    if isinstance(given, Mapping):
        if mode != "none":
            raise LoadError(f"the model control mode {mode} needs a path, not model objects")
        return None, {name: Found(None, [_source_of(name, each)]) for name, each in given.items()}
    paths = [given] if isinstance(given, str | os.PathLike) else given
    finder: Finder
    if mode == "on-demand":
        finder = LazyFinder(paths, options.name, options.layout)
    elif any(map(is_url, paths)):
        finder = RemoteFinder(paths, options.name, options.layout)
    else:
        finder = Finder([Path(path) for path in paths], options.name, options.layout)
    if options.model_arguments:
        finder.options = {"arguments": list(options.model_arguments)}
    return finder, None if finder.is_remote else first_scan(finder, options)


def first_scan(finder: Finder | None, options: Options) -> dict[str, Found]:
    assert finder is not None
    mode = options.model_control_mode
    models, expected = finder.scan(), finder.own.expected
    # A bucket has no folders, so a mistyped path looks like an empty one.
    may_be_empty = options.layout is not None and not finder.is_remote
    if not models and (mode == "none" or options.reload) and not may_be_empty:
        places = ", ".join(finder.places)
        raise LoadError(f"no model in {places}; expected <name>/[<version>/]{expected}")
    for folder in finder.skipped if options.layout is None else ():
        log.warning("%s is not served: it has no %s", folder, expected)
    for found in models.values() if options.exit_on_error and mode != "explicit" else ():
        if found.error:
            raise LoadError(found.error)
    return models


def _source_of(name: str, model: object) -> ModelSource:
    check_name(name)
    if not isinstance(model, Model):
        model = pkgutil.resolve_name(_FROM_OBJECT)(model)
    assert isinstance(model, Model)
    return ModelSource(name, ONLY_VERSION, model, settings={"isolation": "thread"})
