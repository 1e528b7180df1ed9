"""What to test, and how to reach it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path


class CannotTest(Exception):
    """The run cannot begin. The message says what to change."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field is the flag of the same name."""

    http: str | None = None
    grpc: str | None = None
    tls: bool = False
    ca_cert: str | None = None
    client_cert: str | None = None
    client_key: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    timeout: float = 10.0
    wait: float = 0.0
    models: Sequence[str] = ()
    samples: Sequence[str] = ()
    checks: Sequence[str] = ()
    level: str | None = None
    known_failures: str | PathLike[str] | None = None
    strict: bool = False
    risky: bool = False
    allow_changes: bool = False

    @property
    def uses_tls(self) -> bool:
        return self.tls or bool(self.ca_cert or self.client_cert)


def read_bytes(file: str | PathLike[str]) -> bytes:
    try:
        return Path(file).read_bytes()
    except OSError as error:
        raise CannotTest(f"cannot read {file}: {error.strerror}") from None


def read_text(file: str | PathLike[str]) -> str:
    raw = read_bytes(file)
    try:
        return raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        raise CannotTest(f"{file} is not UTF-8; save it as UTF-8") from None
