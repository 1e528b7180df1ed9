"""The commands and their flags, and the assembly of a server from its parts."""

from kserve_v2.cli.commands import main

__all__ = ["main"]
