"""Finds a project's entry service and the names of its APIs, by reading the source."""

import ast
from contextlib import suppress
from pathlib import Path
from typing import Any

from kserve_v2 import LoadError
from kserve_v2_adapters.common.tensors import listed, quoted
from kserve_v2_adapters.servers.bentoml.modules import (
    Code,
    Modules,
    Referent,
    defined_by,
    statements,
)

HOW_TO_DECLARE = "declare each with @bentoml.api, in the service's class or a base in its folder"
_PACKAGES = ("bentoml", "_bentoml_sdk")


def find_apis(root: Path, entry: str) -> dict[str, bool]:
    """Whether each API may be batchable, by name. `entry` is like "service:Summarizer"."""
    reader, file, service = _find(root, entry)
    apis = {}
    for name, member in reader.members(service).items():
        if use := reader.use_of(member, "api", "task"):
            apis[name] = any(
                keyword.arg in ("batchable", None) and ast.unparse(keyword.value) != "False"
                for keyword in getattr(use.node, "keywords", ())
            )
    if not apis:
        raise LoadError(f"{file}: reading the service shows no API; {HOW_TO_DECLARE}")
    return apis


def find_envs(root: Path, entry: str) -> list[Any]:
    """The service's `envs`, as far as they are written out, so they can precede its import."""
    reader, _, service = _find(root, entry)
    use = reader.use_of(service, "service")
    envs = []
    for keyword in getattr(use and use.node, "keywords", ()):
        if use and keyword.arg == "envs":
            given = reader.resolve(use.module, keyword.value)
            for each in getattr(getattr(given, "node", None), "elts", ()):
                with suppress(ValueError):
                    envs.append(ast.literal_eval(each))
    return envs


def _find(root: Path, entry: str) -> tuple["_Reader", Path, Code]:
    path, _, attribute = entry.partition(":")
    module = path.removesuffix(".py").removeprefix("./").replace("/", ".")
    reader = _Reader(root)
    if not (file := reader.file_of(module)):
        raise LoadError(f"the service {quoted(entry)} is not in {root}; correct its module's name")
    return reader, file, reader.entry(file, module, attribute)


class _Reader(Modules):
    def entry(self, file: Path, module: str, attribute: str) -> Code:
        services = {
            name: found
            for name, bound in self.names_in(module).items()
            if (found := self._service(self.follow(bound)))
        }
        if attribute:
            services = {name: each for name, each in services.items() if name == attribute}
        needed = {other for each in services.values() for other in self._dependencies(each)}
        tops = {each: name for name, each in services.items() if each not in needed}
        if len(tops) > 1:
            raise LoadError(
                f"{file} has the services {listed(tops.values())}; name the one to serve "
                f'in bentofile.yaml, like service: "{module}:{next(iter(tops.values()))}"'
            )
        if not tops:
            raise LoadError(
                f"{file}: reading it shows no class {attribute or 'that is'} marked "
                "@bentoml.service; define one at the top level (bentoml.Service objects "
                "with runners are not supported)"
            )
        return next(iter(tops))

    def members(self, owner: Code, subclasses: tuple[Code, ...] = ()) -> dict[str, Code]:
        assert isinstance(owner.node, ast.ClassDef)
        members: dict[str, Code] = {}
        for expression in reversed(owner.node.bases):
            base = self._class(self.resolve(owner.module, expression))
            if base and base not in (owner, *subclasses):
                members |= self.members(base, (owner, *subclasses))
        for statement in statements(owner.node.body):
            members |= {name: Code(owner.module, node) for name, node in defined_by(statement)}
        return members

    def use_of(self, code: Code, *functions: str) -> Code | None:
        """Where one of BentoML's functions decorates this definition, or makes this value."""
        for node in getattr(code.node, "decorator_list", [code.node]):
            use = called = self.resolve(code.module, node)
            seen = set()
            while isinstance(called, Code) and called not in seen:
                seen.add(called)
                if isinstance(called.node, ast.Call):
                    use, called = called, self.resolve(called.module, called.node.func)
            parts = called.split(".") if isinstance(called, str) else [""]
            if parts[0] in _PACKAGES and parts[-1] in functions:
                return use if isinstance(use, Code) else Code(code.module, node)
        return None

    def _service(self, found: Referent) -> Code | None:
        is_service = isinstance(found, Code) and self.use_of(found, "service")
        return self._class(found) if is_service else None

    def _class(self, found: Referent) -> Code | None:
        if isinstance(found, Code) and isinstance(found.node, ast.Call) and found.node.args:
            found = self.resolve(found.module, found.node.args[0])  # bentoml.service(Class)
        return found if isinstance(found, Code) and isinstance(found.node, ast.ClassDef) else None

    def _dependencies(self, service: Code) -> list[Code | None]:
        return [
            self._service(self.resolve(use.module, argument))
            for member in self.members(service).values()
            if (use := self.use_of(member, "depends")) and isinstance(use.node, ast.Call)
            for argument in (*use.node.args, *(each.value for each in use.node.keywords))
        ]
