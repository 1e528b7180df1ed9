"""Finds what a pickle expects of `__main__`: the classes and functions of a training script."""

import ast
import symtable
from pathlib import Path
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
            scripts[file] = [each for each in body if isinstance(each, _STATEMENTS)]
    if len(scripts) > 1:
        raise LoadError(f"{listed(file.name for file in scripts)} each define {name}; keep one")
    for file, body in scripts.items():
        needed, kept = {name, "*", "annotations"}, list[ast.stmt]()
        while more := [each for each in body if each not in kept and _bound(each) & needed]:
            kept += more
            needed = needed.union(*map(_free, more))
        module = ast.Module([each for each in body if each in kept], [])
        namespace: dict[str, Any] = {"__name__": "__main__", "__file__": str(file)}
        exec(compile(module, file, "exec"), namespace)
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
    """The module's names that it uses. A method's own `X` is not the script's."""
    tables, names = [symtable.symtable(ast.unparse(statement), "", "exec")], set()
    for table in tables:
        tables += table.get_children()
        names |= {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
    return names
