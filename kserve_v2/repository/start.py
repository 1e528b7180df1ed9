"""What a server is given to serve, checked before any port opens."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from kserve_v2.model import Model
from kserve_v2.options import CONTROL_MODES, Options
from kserve_v2.protocol.errors import LoadError, listed
from kserve_v2.repository.discovery import ONLY_VERSION, check_name
from kserve_v2.repository.finder import Finder, Found
from kserve_v2.source import ModelSource

log = logging.getLogger("kserve_v2")
_Path = str | os.PathLike[str]


def find_models(
    given: Mapping[str, Model] | _Path | Sequence[_Path], options: Options
) -> tuple[Finder | None, dict[str, Found]]:
    """Raises LoadError if there is nothing to serve, now or later."""
    mode = options.model_control_mode
    if mode not in CONTROL_MODES:
        raise LoadError(f"the model control mode must be one of {listed(CONTROL_MODES)}")
    if options.load_model and mode != "explicit":
        raise LoadError("--load-model needs --model-control-mode explicit")
    if isinstance(given, Mapping):
        if mode != "none":
            raise LoadError(f"the model control mode {mode} needs a path, not model objects")
        return None, {name: Found(None, [_source_of(name, each)]) for name, each in given.items()}
    paths = [given] if isinstance(given, str | os.PathLike) else given
    finder = Finder([Path(path) for path in paths], options.name, options.layout)
    models, expected = finder.scan(), finder.own.expected
    if not models and mode == "none" and options.layout is None:
        places = ", ".join(map(str, finder.paths))
        raise LoadError(f"no model in {places}; expected <name>/[<version>/]{expected}")
    for folder in finder.skipped if options.layout is None else ():
        log.warning("%s is not served: it has no %s", folder, expected)
    for found in models.values() if options.exit_on_error and mode != "explicit" else ():
        if found.error:
            raise LoadError(found.error)
    return finder, models


def _source_of(name: str, model: Model) -> ModelSource:
    check_name(name)
    if not isinstance(model, Model):
        raise TypeError(f"model {name!r} must be an instance of a Model subclass, got {model!r}")
    return ModelSource(name, ONLY_VERSION, model, settings={"isolation": "thread"})
