"""Log lines that a caller's text cannot forge, and the settings that choose them."""

import json
import logging
import os
import sys
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TextIO

from kserve_v2.ipc.messages import unpack_callers
from kserve_v2.observability.log_writer import writer_for
from kserve_v2.protocol.errors import InvalidRequest, Unsupported, quoted, suggestion
from kserve_v2.protocol.messages import RawHeaders

_ESCAPES = {
    code: f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}"
    for code in (*range(32), *range(127, 160), 0x2028, 0x2029)
    if chr(code) != "\t"
} | {ord("\n"): "\n    "}
_FACTS = ("model", "request_id", "status", "transport", "duration_ms")
ACCESS = "kserve_v2.access"
# The root logger's levels once a model's own code is heard. Nobody else would choose them, so a
# logger that has one has merely inherited it.
_ROOT_INFO, _ROOT_DEBUG = logging.INFO - 1, logging.DEBUG - 1
_MOST_IDS = 16
_TIME_FORMATS = {"default": None, "ISO8601": "%Y-%m-%dT%H:%M:%S%z"}

# The log_ keys are those of the logging extension. Each worker gets a copy.
settings: dict[str, Any] = {
    "log_file": "",
    "log_info": True,
    "log_warning": True,
    "log_error": True,
    "log_verbose_level": 0,
    "log_format": "default",
    "load_tracebacks": False,  # whether they are errors, and not only for debugging
    "json": os.environ.get("KSERVE_V2_LOG_FORMAT", "").lower() == "json",
}

# Those of the call that this thread or task runs. They are unpacked only if it logs.
packed_callers: ContextVar[bytes] = ContextVar("packed_callers", default=b"")
_running_model: ContextVar[str] = ContextVar("running_model", default="")
_model_by_folder: dict[Path, str] = {}


class _Formatter(logging.Formatter):
    def __init__(self, source: str) -> None:
        super().__init__("%(asctime)s %(levelname)s %(labels)s%(message)s")
        self._source = source

    def format(self, record: logging.LogRecord) -> str:
        """Only a record's first line starts at the margin."""
        self.datefmt = _TIME_FORMATS[settings["log_format"]]
        facts = _facts(record, self._source)
        labels = f"[{facts['model']}] " if "model" in facts else ""
        if "request_id" in facts and record.name != "kserve_v2":  # The server's own lines name it.
            labels += f"[request {facts['request_id']}] "
        record.labels = labels
        return super().format(record).translate(_ESCAPES)


class _JsonFormatter(logging.Formatter):
    def __init__(self, source: str) -> None:
        super().__init__()
        self._source = source

    def format(self, record: logging.LogRecord) -> str:
        facts = _facts(record, self._source)
        if record.exc_info:
            facts["traceback"] = self.formatException(record.exc_info)
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname, "message": record.getMessage()}
        return json.dumps(line | facts, default=str)


def _facts(record: logging.LogRecord, source: str) -> dict[str, Any]:
    facts = (
        {"model": model} if (model := source or _running_model.get() or _author_of(record)) else {}
    )
    if callers := packed_callers.get():
        ids = (request_id(each.headers, each.id) for each in unpack_callers(callers))
        if known := list(filter(None, ids)):
            facts["request_id"] = ", ".join(known[:_MOST_IDS] + ["..."] * (len(known) > _MOST_IDS))
    return facts | {key: getattr(record, key) for key in _FACTS if hasattr(record, key)}


def request_id(headers: RawHeaders, own_id: str) -> str:
    """The caller's header, or else the request's own id. It may be empty."""
    given = (value.decode("latin-1") for name, value in headers if name == b"x-request-id")
    return (next(given, "") or own_id)[:128]


def _author_of(record: logging.LogRecord) -> str:
    """The model whose own code made the record, if any did."""
    for folder in Path(record.pathname).parents if _model_by_folder else ():
        if folder.name == "site-packages":  # A model's folder may hold a virtual environment.
            break
        if model := _model_by_folder.get(folder):
            return model
    return ""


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
    if record.name == ACCESS:
        return True
    if record.levelno < logging.WARNING and not _author_of(record):
        chosen = logging.getLogger(record.name).getEffectiveLevel()
        if chosen in (_ROOT_INFO, _ROOT_DEBUG):  # A library's, which nobody asked to hear.
            return False
    for level in ("error", "warning", "info"):
        if record.levelno >= getattr(logging, level.upper()):
            return bool(settings[f"log_{level}"])
    return bool(settings["log_verbose_level"])


def configure_logging(changes: Mapping[str, Any], source: str = "") -> None:
    """Log to standard error, or to `log_file`. Other libraries are heard only from WARNING up."""
    apply_settings(changes)
    file = settings["log_file"]
    handler = (
        logging.FileHandler(file, encoding="utf-8", errors="backslashreplace")
        if file
        else _StandardError()
    )
    handler.setFormatter((_JsonFormatter if settings["json"] else _Formatter)(source))
    logging.captureWarnings(settings["json"])
    handler.addFilter(_is_wanted)
    # It logs each malformed form, which is already reported as a failure, at a bounded rate.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    # gRPC's core would print a line of its own, in neither format, for each failed handshake.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    logging.basicConfig(level=logging.WARNING, handlers=[handler])


def hear_model(model: str, folders: Iterable[Path]) -> None:
    """From a model's thread: log what the code in its folders says, at the server's level."""
    _running_model.set(model)
    is_ours = any(_is_wanted in handler.filters for handler in logging.root.handlers)
    if is_ours and (with_code := [each for each in folders if any(each.glob("*.py"))]):
        _model_by_folder.update(dict.fromkeys(with_code, model))
        apply_settings({})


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
    if _model_by_folder and logging.root.level in (logging.WARNING, _ROOT_INFO, _ROOT_DEBUG):
        logging.root.setLevel(_ROOT_DEBUG if settings["log_verbose_level"] else _ROOT_INFO)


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
