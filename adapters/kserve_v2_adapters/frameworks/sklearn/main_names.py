"""Finds what a pickle expects of `__main__`: the classes and functions of a training script."""

import ast
import logging
import symtable
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from kserve_v2 import LoadError
from kserve_v2_adapters.common.tensors import listed

_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
_STATEMENTS = (*_DEFINITIONS, ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign)


def find_definition(name: str, folder: Path) -> Any:
    """None if no module of the folder defines it.

    Only the definition and what it needs are run, since a script would train the model again.
    """
    scripts: dict[Path, list[ast.stmt]] = {}
    for file in sorted(folder.glob("*.py")):
        body = ast.parse(file.read_bytes(), str(file)).body
        if any(isinstance(each, _DEFINITIONS) and each.name == name for each in body):
            scripts[file] = body
    if len(scripts) > 1:
        raise LoadError(f"{listed(file.name for file in scripts)} each define {name}; keep one")
    for file, script in scripts.items():
        body = [each for each in script if isinstance(each, _STATEMENTS)]
        needed, kept = {name, "*", "annotations"}, list[ast.stmt]()
        while more := [each for each in body if each not in kept and _bound(each) & needed]:
            kept += more
            needed = needed.union(*map(_free, more))
        module = ast.Module([each for each in body if each in kept], [])
        namespace: dict[str, Any] = {"__name__": "__main__", "__file__": str(file)}
        exec(compile(module, file, "exec"), namespace)
        used = {n for n in needed if not isinstance(namespace.get(n), ModuleType | logging.Logger)}
        for statement in script:
            if statement not in kept and (changed := _changed(statement) & used):
                raise LoadError(
                    f"{file.name}, line {statement.lineno}: this may change {min(changed)}, which "
                    f"{name} uses, but only definitions, imports and assignments are run; give "
                    f"{min(changed)} its value in a plain assignment at the top level"
                )
        return namespace[name]
    return None


def _bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {each.asname or each.name.partition(".")[0] for each in statement.names}
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", statement)]
    return {node.id for each in targets for node in ast.walk(each) if isinstance(node, ast.Name)}


def _free(statement: ast.stmt) -> set[str]:
    return {each.get_name() for each in _globals(statement) if each.is_referenced()}


def _changed(statement: ast.stmt) -> set[str]:
    """The module's names that it sets, sets a part of, or calls a method of for its effect."""
    names = {each.get_name() for each in _globals(statement) if each.is_assigned()}
    for node in () if isinstance(statement, _DEFINITIONS) else ast.walk(statement):
        target = node
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            target = node.value.func
        elif isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            continue
        while isinstance(target, ast.Attribute | ast.Subscript):
            target = target.value
            names |= {target.id} if isinstance(target, ast.Name) else set()
    return names


def _globals(statement: ast.stmt) -> Iterator[symtable.Symbol]:
    """A method's own `X` is not the script's."""
    tables = [symtable.symtable(ast.unparse(statement), "", "exec")]
    for table in tables:
        tables += table.get_children()
        yield from (each for each in table.get_symbols() if each.is_global())
