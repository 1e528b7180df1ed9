"""Log lines that a caller's text cannot forge."""

import logging

_ESCAPES = {
    code: f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}"
    for code in (*range(32), *range(127, 160), 0x2028, 0x2029)
    if chr(code) != "\t"
} | {ord("\n"): "\n    "}


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Only a record's first line starts at the margin."""
        return super().format(record).translate(_ESCAPES)


def configure_logging(level: int, source: str = "") -> None:
    """Log to standard error. Other libraries are heard only from WARNING up."""
    label = f"[{source}] ".replace("%", "%%") if source else ""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(f"%(asctime)s %(levelname)s {label}%(message)s"))
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler])
    logging.getLogger("kserve_v2").setLevel(level)
