"""Observes the public surface from the outside. See tests/test_public_surface.py."""

from pathlib import Path

FACTS = Path(__file__).with_name("facts.txt")


def pinned(prefix=""):
    """The pinned lines that start with `prefix`, without it."""
    lines = [line for line in FACTS.read_text().splitlines() if line and line[0] != "#"]
    return [line.removeprefix(prefix) for line in lines if line.startswith(prefix)]
