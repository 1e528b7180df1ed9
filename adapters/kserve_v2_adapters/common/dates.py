"""Reads a column of dates: ISO 8601, or as spreadsheets save them."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from kserve_v2 import LoadError
from kserve_v2_adapters.common.tensors import Array, bad_input, quoted

log = logging.getLogger("kserve_v2.adapters")

SEND_ISO = 'send dates as ISO 8601 text, as pandas does with to_json(date_format="iso")'
_LOCAL = re.compile(r"(\d\d?)[./-](\d\d?)[./-](\d{4})(?:,? (\d\d?)(:[\d:.]+) ?([AP]M)?)?", re.I)
_OFFSET = re.compile(r"[T ]\d[\d:.]* ?(?:Z|[+-]\d\d(?::?\d\d)?)\s*$")
# Anything like a date but a bare ISO one. pandas guesses its format from a column's first row.
_HAS_FORMAT = re.compile(r"(?!\d{4}-\d\d-\d\d$)\d{1,4}[./-]\d\d?[./-]\d")


@dataclass
class Dates:
    """How one model takes its dates."""

    zone: str = ""  # With none, they are in UTC and carry no zone.
    has_warned: bool = False

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Dates":
        if zone := options.get("timezone", ""):
            try:
                ZoneInfo(zone)
            except (KeyError, ValueError, OSError):
                fix = 'name a zone such as "Europe/Oslo"'
                raise LoadError(f'option "timezone": {quoted(zone)} is unknown; {fix}') from None
        return cls(zone)

    def read(self, name: str, cells: Array) -> Any:
        import pandas as pd

        for cell in cells:
            if type(cell) is not str and cell == cell:
                raise bad_input(name, f"{cell!s:.40} is not a date; {SEND_ISO}")
        texts = [each.strip() if type(each) is str else "" for each in to_iso(name, cells)]
        # One format and one zone: pandas would guess them from whichever row came first.
        dates = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
        for index in np.flatnonzero(dates.isna()):
            if texts[index]:
                fault = 'is not an ISO 8601 date, such as "2024-05-31"'
                raise bad_input(name, f"{quoted(cells[index])} {fault}")
        has_offset = np.array([bool(_OFFSET.search(text)) for text in texts])
        if not self.zone:
            if has_offset.any() and not self.has_warned:
                self.has_warned = True
                log.warning(
                    "input %s has dates with an offset, which the model gets in UTC. If it was "
                    "fitted on local times, set timezone under [options] in model.toml",
                    quoted(name),
                )
            return dates.tz_localize(None).to_numpy()
        local = dates.tz_localize(None).tz_localize(self.zone, ambiguous="NaT", nonexistent="NaT")
        for index in np.flatnonzero(local.isna() & dates.notna() & ~has_offset):
            fault = f"is skipped or repeated when the clocks change in {self.zone}; add its offset"
            raise bad_input(name, f"{quoted(texts[index])} {fault}")
        return dates.tz_convert(self.zone).where(has_offset, local).array


def to_iso(name: str, cells: Array) -> Array:
    """Rewrites dates such as 31.12.2025. The column itself must show which number is the day."""
    found = {
        cell: match
        for cell in cells.flat
        if type(cell) is str and (match := _LOCAL.fullmatch(cell.strip()))
    }
    if not found:
        return cells
    day_first, month_first = (
        next((cell for cell, match in found.items() if int(match[place]) > 12), "")
        for place in (1, 2)
    )
    doubtful = next((cell for cell, match in found.items() if int(match[1]) != int(match[2])), "")
    if day_first and month_first:
        fault = f"{quoted(day_first)} has the day first, but {quoted(month_first)} has not"
        raise bad_input(name, f'{fault}; write dates as "2024-05-31"')
    if doubtful and not (day_first or month_first):
        fault = f"{quoted(doubtful)} may have the day or the month first"
        raise bad_input(name, f'{fault}; write dates as "2024-05-31"')
    written = {}
    for cell, match in found.items():
        day, month = (match[1], match[2]) if day_first else (match[2], match[1])
        written[cell] = f"{match[3]}-{month:0>2}-{day:0>2}"
        if match[4]:
            hour = int(match[4]) % 12 + 12 * (match[6][0] in "Pp") if match[6] else int(match[4])
            written[cell] += f"T{hour:02}{match[5]}"
    rewritten = (written.get(cell, cell) if type(cell) is str else cell for cell in cells)
    return np.fromiter(rewritten, object, len(cells))


def has_format(cell: bytes) -> bool:
    """Whether it may be a date whose reading depends on the other rows."""
    return bool(_HAS_FORMAT.match(cell[:16].lstrip().decode("latin-1")))


def may_be_epoch(values: Array) -> bool:
    """Whether these could be the milliseconds that pandas writes for dates, by default."""
    if values.dtype.kind not in "if" or values.itemsize < 8:
        return False
    sizes = np.abs(values[values == values])
    return bool(sizes.size and 1e10 < sizes.max() < 1e13 and not (sizes % 1).any())
