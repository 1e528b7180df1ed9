"""Reads a settings file as people really save it."""

import codecs
from pathlib import Path

from kserve_v2.protocol.errors import LoadError


def read_text(file: Path) -> str:
    """UTF-8, or UTF-16 with its byte order mark, with any line ending."""
    try:
        raw = file.read_bytes()
        utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = raw.decode("utf-16" if utf16 else "utf-8-sig")
    except OSError as error:
        raise LoadError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise LoadError(f"{file}, line {line}: this is not UTF-8; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
