"""Pins what is newly public, and removes no line. With --observe FILE, only writes what is so."""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from public_surface import FACTS, commands, library, pinned, servers


def _gather(facts, folder):
    return list(facts(folder))


def observe():
    """The commands change their process's environment, so the parts cannot be threads."""
    parts = (servers.facts, commands.facts, servers.mlserver_facts)
    pool = ProcessPoolExecutor(len(parts), get_context("fork"))
    with tempfile.TemporaryDirectory() as scratch, pool:
        folders = [Path(scratch, f"part{number}") for number in range(len(parts))]
        return set().union(*pool.map(_gather, parts, folders), library.facts())


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--observe", metavar="FILE", type=Path)
if file := parser.parse_args().observe:
    file.write_text("\n".join(sorted(observe())))
else:
    new = observe() - set(pinned())
    comments = [line for line in FACTS.read_text().splitlines() if line.startswith("#")]
    FACTS.write_text("\n".join([*comments, *sorted({*pinned(), *new})]) + "\n")
    print(*sorted(new), f"Added {len(new)} lines to {FACTS.name}.", sep="\n")
