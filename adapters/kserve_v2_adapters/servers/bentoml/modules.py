"""Follows names through a project's Python files, without running them."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kserve_v2 import LoadError

_MOST_STEPS = 50  # Names may refer to one another in a circle.


@dataclass(frozen=True)
class Code:
    """A definition or an expression, with the module that gives its names their meaning."""

    module: str
    node: ast.AST


# Text is a dotted name: a module, or something from outside the project. None is unknown.
Referent = Code | str | None


@dataclass
class Modules:
    root: Path
    _names: dict[str, dict[str, Code | str]] = field(default_factory=dict)

    def file_of(self, module: str) -> Path | None:
        place = self.root.joinpath(*module.split("."))
        files = (place / "__init__.py", place.with_name(place.name + ".py"))
        return next((file for file in files if module and file.is_file()), None)

    def names_in(self, module: str) -> dict[str, Code | str]:
        if module not in self._names:
            names = self._names[module] = {}
            if file := self.file_of(module):
                package = module if file.name == "__init__.py" else module.rpartition(".")[0]
                for statement in statements(_parse(file)):
                    names.update(self._bound_by(statement, module, package))
        return self._names[module]

    def resolve(self, module: str, node: ast.AST, steps: int = 0) -> Referent:
        if steps > _MOST_STEPS:
            return None
        if isinstance(node, ast.Name):
            return self.follow(self.names_in(module).get(node.id), steps + 1)
        if isinstance(node, ast.Subscript):  # a generic base class
            return self.resolve(module, node.value, steps + 1)
        if not isinstance(node, ast.Attribute):
            return Code(module, node)
        owner = self.resolve(module, node.value, steps + 1)
        if isinstance(owner, str):
            return self.follow(f"{owner}.{node.attr}", steps + 1)
        return owner if node.attr == "inner" else None  # a service's own class

    def follow(self, bound: Referent, steps: int = 0) -> Referent:
        if isinstance(bound, Code):
            return self.resolve(bound.module, bound.node, steps + 1)
        if bound is None or steps > _MOST_STEPS:
            return None
        module, _, name = bound.rpartition(".")
        found = self.names_in(module).get(name, bound)
        return bound if found == bound else self.follow(found, steps + 1)

    def _bound_by(self, statement: ast.stmt, module: str, package: str) -> dict[str, Code | str]:
        names: dict[str, Code | str] = {}
        if isinstance(statement, ast.Import):
            for alias in statement.names:
                top = alias.name.partition(".")[0]
                names[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(statement, ast.ImportFrom):
            above = package.rsplit(".", statement.level - 1)[0] if statement.level else ""
            origin = ".".join(filter(None, (above, statement.module)))
            for alias in statement.names:
                if alias.name == "*":
                    names |= self.names_in(origin)
                else:
                    names[alias.asname or alias.name] = f"{origin}.{alias.name}".lstrip(".")
        else:
            names |= {name: Code(module, node) for name, node in defined_by(statement)}
        return names


def statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Those of one scope, including any under `if`, `try` and `with`."""
    for statement in body:
        if isinstance(statement, ast.If | ast.Try | ast.With):
            for part in ("orelse", "body", "finalbody"):
                yield from statements(getattr(statement, part, []))
        else:
            yield statement


def defined_by(statement: ast.stmt) -> list[tuple[str, ast.AST]]:
    if isinstance(statement, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        return [(statement.name, statement)]
    if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        return [(each.id, statement.value) for each in targets if isinstance(each, ast.Name)]
    return []


def _parse(file: Path) -> list[ast.stmt]:
    try:
        return ast.parse(file.read_bytes()).body
    except SyntaxError as error:
        raise LoadError(f"{file}, line {error.lineno}: SyntaxError: {error.msg}") from None
