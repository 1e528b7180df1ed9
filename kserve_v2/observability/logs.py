"""Log lines that a caller's text cannot forge, and the settings that choose them."""

import json
import logging
import os
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, TextIO

from kserve_v2.observability.log_writer import writer_for
from kserve_v2.protocol.errors import InvalidRequest, Unsupported, quoted, suggestion

_ESCAPES = {
    code: f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}"
    for code in (*range(32), *range(127, 160), 0x2028, 0x2029)
    if chr(code) != "\t"
} | {ord("\n"): "\n    "}
_FACTS = ("request_id", "status")
_TIME_FORMATS = {"default": None, "ISO8601": "%Y-%m-%dT%H:%M:%S%z"}

# The log_ keys are those of the logging extension. Each worker gets a copy.
settings: dict[str, Any] = {
    "log_file": "",
    "log_info": True,
    "log_warning": True,
    "log_error": True,
    "log_verbose_level": 0,
    "log_format": "default",
    "json": os.environ.get("KSERVE_V2_LOG_FORMAT", "").lower() == "json",
}


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Only a record's first line starts at the margin."""
        self.datefmt = _TIME_FORMATS[settings["log_format"]]
        return super().format(record).translate(_ESCAPES)


class _JsonFormatter(logging.Formatter):
    def __init__(self, source: str) -> None:
        super().__init__()
        self._source = {"model": source} if source else {}

    def format(self, record: logging.LogRecord) -> str:
        facts = {key: getattr(record, key) for key in _FACTS if hasattr(record, key)}
        if record.exc_info:
            facts["traceback"] = self.formatException(record.exc_info)
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname, "message": record.getMessage()}
        return json.dumps(line | self._source | facts)


class _StandardError(logging.StreamHandler[TextIO]):
    def emit(self, record: logging.LogRecord) -> None:
        if (writer := writer_for(self.stream)) is None:
            super().emit(record)
            return
        try:
            writer.notice = self._notice
            writer.write(_as_line(self.format(record)))
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        if writer_for(self.stream) is None:
            super().flush()

    def _notice(self, count: int) -> bytes:
        text = f"{count} log lines were dropped, because standard error was not read in time"
        return _as_line(self.format(logging.LogRecord("", logging.WARNING, "", 0, text, (), None)))


def say(text: str, stream: TextIO | None = None) -> None:
    """Print for a person, whatever the level; or, among JSON lines, as one more."""
    if settings["json"]:
        level = logging.ERROR if stream is sys.stderr else logging.INFO
        text = _JsonFormatter("").format(logging.LogRecord("", level, "", 0, text, (), None))
    if writer := writer_for(stream or sys.stdout):
        writer.write(_as_line(text))
    else:
        print(text + "\n", end="", file=stream, flush=True)  # One write: workers share the stream.


def _as_line(text: str) -> bytes:
    return f"{text}\n".encode(errors="backslashreplace")


def _is_wanted(record: logging.LogRecord) -> bool:
    for level in ("error", "warning", "info"):
        if record.levelno >= getattr(logging, level.upper()):
            return bool(settings[f"log_{level}"])
    return bool(settings["log_verbose_level"])


def configure_logging(changes: Mapping[str, Any], source: str = "") -> None:
    """Log to standard error, or to `log_file`. Other libraries are heard only from WARNING up."""
    apply_settings(changes)
    label = f"[{source}] ".replace("%", "%%") if source else ""
    file = settings["log_file"]
    handler = (
        logging.FileHandler(file, encoding="utf-8", errors="backslashreplace")
        if file
        else _StandardError()
    )
    text = _Formatter(f"%(asctime)s %(levelname)s {label}%(message)s")
    handler.setFormatter(_JsonFormatter(source) if settings["json"] else text)
    logging.captureWarnings(settings["json"])
    handler.addFilter(_is_wanted)
    # It logs each malformed form, which is already reported as a failure, at a bounded rate.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    # gRPC's core would print a line of its own, in neither format, for each failed handshake.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    logging.basicConfig(level=logging.WARNING, handlers=[handler])


def settings_for(level: int) -> dict[str, Any]:
    return {
        "log_verbose_level": int(level <= logging.DEBUG),
        "log_info": level <= logging.INFO,
        "log_warning": level <= logging.WARNING,
    }


def apply_settings(changes: Mapping[str, Any]) -> None:
    settings.update(changes)
    level = logging.DEBUG if settings["log_verbose_level"] else logging.INFO
    logging.getLogger("kserve_v2").setLevel(level)


def extension_settings() -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key.startswith("log_")}


def check_changes(changes: Mapping[str, Any]) -> None:
    """Hold a caller's changes against what may be changed."""
    for key, value in changes.items():
        if key not in (known := extension_settings()):
            raise InvalidRequest(f"unknown log setting {quoted(key)}; {suggestion(key, known)}")
        if key == "log_file":
            raise Unsupported("log_file cannot be set over the network; restart the server with it")
        if key == "log_format":
            valid, wanted = value in list(_TIME_FORMATS), '"default" or "ISO8601"'
        elif key == "log_verbose_level":
            valid, wanted = type(value) is int and 0 <= value < 1 << 32, "a whole number from 0"
        else:
            valid, wanted = type(value) is bool, "true or false"
        if not valid:
            raise InvalidRequest(f"{key} must be {wanted}, got {quoted(value)}")
