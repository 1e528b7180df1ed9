"""A BentoML project or a built Bento: each API of its entry service is a model."""

import re
import secrets
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kserve_v2 import LoadError
from kserve_v2.plugins import Dialect, ModelSource, read_text
from kserve_v2_adapters.common.loading import require
from kserve_v2_adapters.common.tensors import summary
from kserve_v2_adapters.servers.bentoml.outline import find_apis, find_envs

_ADAPTER = "kserve_v2_adapters.servers.bentoml.model:BentoModel"
_BUILT, _BUILD_FILE, _DEFAULT = "bento.yaml", "bentofile.yaml", "service.py"
_IMPORTS_BENTOML = re.compile(rb"^\s*(?:from\s+|import\s[^#\n]*?)bentoml\b", re.M)
# Tells a call that one API's model relays to another from a call off the network.
_RELAY_KEY = secrets.token_hex(16)


class BentoLayout:
    def alone(self) -> "BentoLayout":
        return self

    def is_model(self, path: Path) -> bool:
        if path.is_file():
            return path.name == _DEFAULT and _imports_bentoml(path)
        has_file = any((path / name).is_file() for name in (_BUILT, _BUILD_FILE))
        return (
            has_file
            or _imports_bentoml(path / _DEFAULT)
            or bool(_from_pyproject(path).get("service"))
        )

    def read(
        self, folder: Path, name: str, config: Mapping[str, Any] | None
    ) -> list[ModelSource] | None:
        if config is not None or not self.is_model(folder):
            return None
        root = folder / "src" if (folder / _BUILT).is_file() else folder
        build = read_build(folder)
        entry = str(build.get("service") or _DEFAULT)
        apis = find_apis(root, entry)
        envs = {
            each["name"]: str(each["value"])
            for each in (*(build.get("envs") or ()), *find_envs(root, entry))
            if isinstance(each, dict) and each.get("value") and each.get("stage") != "build"
        }
        names = {api: f"{name}.{api}" if len(apis) > 1 else name for api in apis}
        # A batched model takes one call at a time, which would hold up the other APIs.
        home = min(apis, key=apis.__getitem__)
        shared = {"apis": list(apis), "home": names[home], "relay_key": _RELAY_KEY, "envs": envs}
        return [
            ModelSource(
                names[api],
                "1",
                _ADAPTER,
                folder,
                (root,),
                options={"bentoml": {**shared, "api": api, "is_home": api == home}},
                dialect=Dialect(exclusive_routes=True),
            )
            for api in apis
        ]


def read_build(folder: Path) -> dict[str, Any]:
    """The settings of a Bento or of a project, from whichever file has them."""
    tables = _from_yaml(folder / _BUILT), _from_yaml(folder / _BUILD_FILE)
    build = next((each for each in tables if each.get("service")), None)
    return build or _from_pyproject(folder) | tables[1]


def _imports_bentoml(file: Path) -> bool:
    return file.is_file() and bool(_IMPORTS_BENTOML.search(file.read_bytes()))


def _from_yaml(file: Path) -> dict[str, Any]:
    if not file.is_file():
        return {}
    yaml = require("yaml", extra="bentoml", packages="bentoml")
    try:
        # This loader makes only text, lists and tables, whatever the tags say.
        return dict(yaml.load(read_text(file), yaml.BaseLoader).items())
    except (yaml.YAMLError, AttributeError) as error:
        raise LoadError(f"{file} is not a YAML table of settings: {summary(error)}") from None


def _from_pyproject(folder: Path) -> dict[str, Any]:
    file = folder / "pyproject.toml"
    if not file.is_file() or b"bentoml" not in file.read_bytes():
        return {}
    try:
        tools = tomllib.loads(read_text(file)).get("tool", {})
    except tomllib.TOMLDecodeError as error:
        raise LoadError(f"{file}: {error}") from None
    return dict(tools.get("bentoml", {}).get("build", {}))
