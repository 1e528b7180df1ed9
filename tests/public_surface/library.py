"""Facts about the Python API, the entry points and the action."""

import dataclasses
import enum
import inspect
from importlib import import_module
from importlib.metadata import distribution

import yaml

from harness import ROOT
from kserve_v2 import Model, Server

MODULES = (
    "kserve_v2",
    "kserve_v2.plugins",
    "kserve_v2.testing",
    "kserve_v2_conformance",
    "kserve_v2_conformance.testing",
)
PROTOCOLS = ("__call__", "__enter__", "__exit__", "__aenter__", "__aexit__", "__iter__")


class Echo(Model):
    def predict(self, inputs, context):
        return inputs


def facts():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            yield from _describe(f"python {module.__name__}.{name}", getattr(module, name))
    server = Server({"echo": Echo()})
    yield from (f"python kserve_v2.Server().{name}" for name in _public(vars(server)))
    for name, default in server_defaults().items():
        Server({"echo": Echo()}, **{name: default})
        yield f"server-option {name} = {shown(default)}"
    for entry in distribution("kserve-v2").entry_points:
        yield f"entry-point {entry.group} {entry.name}"
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    for name, given in action["inputs"].items():
        required = " (required)" if given.get("required") else ""
        yield f"action input {name} = {given.get('default')!r}{required}"
    yield from (f"action output {name}" for name in action["outputs"])


def server_defaults():
    """Server takes **options, so they are read from whichever record of them an instance keeps."""
    server = Server({"echo": Echo()})
    record = next(each for each in vars(server).values() if hasattr(each, "max_request_bytes"))
    if dataclasses.is_dataclass(record):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    return {name: getattr(record, name) for name in _public(vars(record))}


def shown(value):
    """A value's text, with no module path or address. 15 and 15.0 are alike, as are () and []."""
    if isinstance(value, enum.Enum):
        return shown(value.value)
    if isinstance(value, float) and value.is_integer():
        return repr(int(value))
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(shown, value))}]"
    if hasattr(value, "items") and not inspect.isclass(value):
        return "{" + ", ".join(f"{key!r}: {shown(each)}" for key, each in value.items()) + "}"
    return repr(value) if isinstance(value, str | bytes | int | float | None) else "<object>"


def _public(names):
    return [name for name in names if not name.startswith("_")]


def _is_ours(kind):
    return kind.__module__.startswith("kserve_v2")


def _describe(label, thing):
    yield label
    if inspect.isfunction(inspect.unwrap(thing)):
        yield from _signature(label, thing)
    elif hasattr(thing, "DESCRIPTOR"):
        for field in thing.DESCRIPTOR.fields:
            yield f"{label}.{field.name} is protobuf field {field.number}"
    elif inspect.isclass(thing):
        yield from _class(label, thing)


def _class(label, kind):
    exported = {name for module in MODULES for name in import_module(module).__all__}
    for base in kind.__mro__[1:-1]:
        if base.__module__ == "builtins" or base.__name__ in exported:
            yield f"{label} is a {base.__name__}"
    if issubclass(kind, enum.Enum):
        yield from (f"{label}.{name} = {shown(each)}" for name, each in kind.__members__.items())
    elif inspect.isfunction(kind.__init__) and not getattr(kind, "_is_protocol", False):
        yield from _signature(label, kind.__init__, bound=True)
    elif issubclass(kind, tuple):
        yield from _signature(label, kind)
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    for field in fields:
        if field.name[0] != "_":
            yield f"{label}.{field.name} is a dataclass field"
            if field.default_factory is not dataclasses.MISSING:
                yield f"{label}.{field.name} = {shown(field.default_factory())}"
    ours = [base for base in kind.__mro__ if _is_ours(base)]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    for name in {*_public(names), *names.intersection(PROTOCOLS)} - {each.name for each in fields}:
        yield f"{label}.{name}"
        member = getattr(kind, name, inspect.Parameter.empty)
        if inspect.isfunction(inspect.unwrap(member)) or inspect.ismethod(member):
            bound = inspect.isfunction(inspect.getattr_static(kind, name))
            if name not in PROTOCOLS or name == "__call__":
                yield from _signature(f"{label}.{name}", member, bound)
        elif shown(member) != "<object>":
            yield f"{label}.{name} = {shown(member)}"


def _signature(label, function, bound=False):
    """A line for each argument, so that a new optional one changes no line."""
    if inspect.iscoroutinefunction(function):
        yield f"{label}() is async"
    parameters = list(inspect.signature(function).parameters.values())[bound:]
    required = [each.name for each in parameters if _is_required(each)]
    yield f"{label}() requires {', '.join(required) or 'nothing'}"
    for position, each in enumerate(parameters, 1):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{label}() takes {each.kind.description} arguments"
            continue
        place = "" if each.kind is each.KEYWORD_ONLY else f" {position}"
        default = "" if each.default is each.empty else f" = {shown(each.default)}"
        yield f"{label}() {each.kind.description}{place}: {each.name}{default}"


def _is_required(parameter):
    variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not variadic
