"""Opens a saved estimator: joblib, pickle or skops."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kserve_v2 import LoadError
from kserve_v2_adapters.common.loading import require
from kserve_v2_adapters.common.tensors import listed, summary
from kserve_v2_adapters.frameworks.sklearn.main_names import find_definition
from kserve_v2_adapters.frameworks.sklearn.saved_version import saved_version


def read_estimator(file: Path, trusted: Sequence[str] = ()) -> Any:
    """`trusted` names the types that a skops file may hold beyond those that skops trusts."""
    sklearn = require("sklearn", extra="sklearn", packages="scikit-learn pandas")
    try:
        if file.suffix == ".skops":
            return _read_skops(file, trusted)
        return _read_pickle(file)
    except LoadError:
        raise
    except ModuleNotFoundError as error:
        fix = "install its package, or put the module in the model's folder"
        if (error.name or "").startswith(("sklearn.", "numpy.")):
            fix = "install the versions of scikit-learn and numpy that saved it"
        raise LoadError(f"{file.name} needs the module {error.name!r}; {fix}") from None
    except Exception as error:
        fix = (
            "check that the file is whole, and that the scikit-learn which saved it "
            f"is this one, {sklearn.__version__}"
        )
        if "__main__" in str(error):
            fix = (
                "move the training script's own functions and classes to a .py file in the "
                "model's folder"
            )
        cause = f"{type(error).__name__}: {summary(error)}"
        raise LoadError(f"cannot read {file.name} ({cause}); {fix}") from None


def version_warnings(file: Path) -> list[str]:
    """For a file that has been read. A bug-fix release keeps the estimators' attributes."""
    if not (saved := saved_version(file)):
        return []
    here = require("sklearn", extra="sklearn", packages="scikit-learn").__version__
    if saved.split(".")[:2] == here.split(".")[:2]:
        return []
    return [
        f"{file.name} was saved by scikit-learn {saved}, and may fail or answer differently in "
        f"{here}; --install-requirements builds an environment with the version that saved it"
    ]


def _read_pickle(file: Path) -> Any:
    import joblib

    main, lent = sys.modules["__main__"], []
    try:
        while True:
            try:
                return joblib.load(file)  # It reads plain pickles too.
            except AttributeError as error:
                wanted = re.search(r"attribute '(\w+)", str(error))
                if not wanted or "'__main__'" not in str(error) or wanted[1] in lent:
                    raise
                if (found := find_definition(wanted[1], file.parent)) is None:
                    raise
                setattr(main, wanted[1], found)
                lent.append(wanted[1])
    finally:
        for name in lent:
            delattr(main, name)


def _read_skops(file: Path, trusted: Sequence[str]) -> Any:
    skops = require("skops.io", extra="sklearn", packages="skops")
    if untrusted := [each for each in skops.get_untrusted_types(file=file) if each not in trusted]:
        wanted = listed([*map(str, trusted), *untrusted], limit=1000)
        raise LoadError(
            f"{file.name} holds types that skops does not trust; if you trust them, "
            f"add this under [options] in model.toml: trusted = [{wanted}]"
        )
    return skops.load(file, trusted=list(trusted))
