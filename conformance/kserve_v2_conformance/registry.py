"""A check is a small named function. Its name is its id, and its docstring is its rule."""

from collections.abc import Callable
from dataclasses import dataclass

from kserve_v2_conformance.model_under_test import ModelUnderTest
from kserve_v2_conformance.tester import Tester
from kserve_v2_conformance.wires.base import BINARY, GRPC, HTTP, JSON, RAW, TYPED

MUST, SHOULD = "MUST", "SHOULD"
ENCODINGS = (JSON, BINARY, RAW, TYPED)
TRANSPORTS = (HTTP, GRPC)


@dataclass(frozen=True)
class Scope:
    """Which models a check runs on."""

    description: str
    includes: Callable[[ModelUnderTest], bool]


ANY_MODEL = Scope("model", lambda model: True)
EACH_MODEL = Scope("model for plain requests", lambda model: not model.is_for_extensions)
ECHO = Scope("echo model", lambda model: model.is_echo)


def reference(name: str) -> Scope:
    return Scope(f"model {name}", lambda model: model.name == name)


def echo_of(*datatypes: str) -> Scope:
    def includes(model: ModelUnderTest) -> bool:
        takes = any(spec.datatype in datatypes for spec in model.input_specs(datatypes[0]))
        return model.is_echo and takes

    return Scope(f"echo model that takes {' or '.join(datatypes)}", includes)


@dataclass(frozen=True)
class Check:
    name: str
    level: str
    rule: str
    source: str  # where the rule comes from
    run: Callable[[Tester], None]
    wires: tuple[str, ...]
    scope: Scope | None  # None: once for the server
    extension: str | None
    risky: bool  # it may crash a server
    changes: bool  # it changes the server's state

    @property
    def group(self) -> str:
        return self.run.__module__.rpartition(".")[2]


CHECKS: dict[str, Check] = {}


def check(
    level: str,
    source: str,
    on: tuple[str, ...] = ENCODINGS,
    per: Scope | None = EACH_MODEL,
    *,
    extension: str | None = None,
    risky: bool = False,
    changes: bool = False,
    name: str | None = None,
    rule: str | None = None,
) -> Callable[[Callable[[Tester], None]], Callable[[Tester], None]]:
    def register(run: Callable[[Tester], None]) -> Callable[[Tester], None]:
        key, text = name or run.__name__, " ".join((rule or run.__doc__ or "").split())
        assert key not in CHECKS, key
        CHECKS[key] = Check(key, level, text, source, run, on, per, extension, risky, changes)
        return run

    return register


def spec(section: str) -> str:
    return f'Open Inference Protocol, "{section}"'


def extension_page(title: str) -> str:
    return f'Triton\'s protocol extensions, "{title}"'


def practice(reason: str) -> str:
    return f"Practice: {reason}"
