"""Reads text as people really save it."""

import codecs
from contextlib import suppress
from pathlib import Path

from kserve_v2.protocol.errors import LoadError


def decode(raw: bytes, charset: str = "") -> str:
    """By its byte order mark, else by `charset`, else as UTF-16, UTF-8 or Windows-1252."""
    # The order is fixed because statistical detectors turn short files into other letters.
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16")
    if raw.startswith(codecs.BOM_UTF8):
        return raw.decode("utf-8-sig")
    if charset in ("", "utf-16") and raw[:64].count(0) > len(raw[:64]) // 4:
        return raw.decode("utf-16-le" if raw[0] else "utf-16-be")
    if not charset:
        with suppress(UnicodeDecodeError):
            return raw.decode("utf-8")
    return raw.decode(charset or "cp1252")


def read_text(file: Path) -> str:
    """UTF-8, or UTF-16 with its byte order mark, with any line ending."""
    try:
        text = decode(file.read_bytes(), "utf-8")
    except OSError as error:
        raise LoadError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise LoadError(f"{file}, line {line}: this is not UTF-8; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
