"""Reads which scikit-learn saved a file, without unpickling it or importing the library."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

_STEP_BYTES, _OVERLAP_BYTES = 1 << 20, 256
# Each estimator's state has this key. In a pickle, its text follows after a few opcodes.
_IN_PICKLE = re.compile(rb"_sklearn_version(?:\x94|q.|r....)?(?:\x8c(.)|X(.)\0\0\0)", re.S)
_IN_SKOPS = re.compile(rb'"_sklearn_version": \{[^{}]*?"content": "\\"(\d[\w.+]*)')
_VERSION = re.compile(rb"\d+\.\d+[\w.+]*")
_READERS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZ": bz2.open,
    b"\xfd7": lzma.open,
    b"]\0": lzma.open,
}


def saved_version(file: Path) -> str:
    """Empty if the file does not say."""
    for piece in pieces(file):
        if found := _IN_SKOPS.search(piece):
            return found[1].decode()
        for found in _IN_PICKLE.finditer(piece):
            size = ord(found[1] or found[2])
            text = piece[found.end() : found.end() + size]
            if len(text) == size and _VERSION.fullmatch(text):
                return text.decode()
    return ""


def pieces(file: Path) -> Iterator[bytes]:
    """The file's content in overlapping pieces. A fault ends them: the model's load reports it."""
    last = b""
    faults = OSError, EOFError, KeyError, zlib.error, lzma.LZMAError, zipfile.BadZipFile
    with suppress(*faults):
        for piece in _decompressed(file):
            yield (last := last[-_OVERLAP_BYTES:] + piece)


def _decompressed(file: Path) -> Iterator[bytes]:
    with file.open("rb") as raw:
        head = raw.peek(2)[:2]
        if head[:1] == b"x":  # zlib, which is joblib's usual choice
            inflater = zlib.decompressobj()
            while not inflater.eof and (data := inflater.unconsumed_tail or raw.read(_STEP_BYTES)):
                yield inflater.decompress(data, _STEP_BYTES)
            return
        if head == b"PK":  # skops
            yield zipfile.ZipFile(raw).read("schema.json")
            return
        stream = _READERS[head](raw) if head in _READERS else raw
        yield from iter(partial(stream.read, _STEP_BYTES), b"")
