"""Log lines that a caller's text cannot forge, and the settings that choose them."""

import logging
from collections.abc import Mapping
from typing import Any

from kserve_v2.protocol.errors import InvalidRequest, Unsupported, quoted, suggestion

_ESCAPES = {
    code: f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}"
    for code in (*range(32), *range(127, 160), 0x2028, 0x2029)
    if chr(code) != "\t"
} | {ord("\n"): "\n    "}
_TIME_FORMATS = {"default": None, "ISO8601": "%Y-%m-%dT%H:%M:%S%z"}

# The keys are those of the logging extension. Each worker gets a copy.
settings: dict[str, Any] = {
    "log_file": "",
    "log_info": True,
    "log_warning": True,
    "log_error": True,
    "log_verbose_level": 0,
    "log_format": "default",
}


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Only a record's first line starts at the margin."""
        self.datefmt = _TIME_FORMATS[settings["log_format"]]
        return super().format(record).translate(_ESCAPES)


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
    handler = logging.FileHandler(file, encoding="utf-8") if file else logging.StreamHandler()
    handler.setFormatter(_Formatter(f"%(asctime)s %(levelname)s {label}%(message)s"))
    handler.addFilter(_is_wanted)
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


def check_changes(changes: Mapping[str, Any]) -> None:
    """Hold a caller's changes against what may be changed."""
    for key, value in changes.items():
        if key not in settings:
            raise InvalidRequest(f"unknown log setting {quoted(key)}; {suggestion(key, settings)}")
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
