"""Finds the table in a CSV file as a spreadsheet saves it: its encoding, separator and header."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, dropwhile, islice, repeat
from operator import attrgetter
from typing import NoReturn

from kserve_v2.front.codecs.json_text import MAX_VALUES
from kserve_v2.protocol.errors import InvalidRequest, listed, quoted
from kserve_v2.protocol.forms import media_type
from kserve_v2.system.text_files import decode

_SEPARATORS = ",;\t|"
_ROWS_SEARCHED = 100
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*(?=\r|\n)', re.I)
_LINE_END = re.compile(r"\r\n?|\n|\Z")
_JOINERS = re.compile(r"[\s_\-\ufeff]+")
_PIECE_LENGTH = 1 << 14

csv.field_size_limit((1 << 31) - 1)  # The limit on a request's size is the only one.

Row = tuple[list[str], int]  # its cells, and its line


@dataclass
class Table:
    separator: str  # empty if there is only one column
    header: list[str]
    rows: Iterator[Row]  # as they are written; `trimmed` takes the blanks out
    line: int  # the header's
    above: list[Row]  # the rows of text before the header
    is_padded: bool  # whether spaces around its cells are layout, as the header shows
    empty_above: int  # the line of a row of empty cells before the header, or 0
    skipped: list[int] = field(default_factory=list)  # other lines that were passed over

    def refuse(self, fault: str) -> NoReturn:
        """Broken quotation marks are named first, wherever they are."""
        for _ in self.rows:
            pass
        raise InvalidRequest(fault)


def plain_name(name: str) -> str:
    """What is left of a column's name without its case, spaces and joiners."""
    return _JOINERS.sub("", unicodedata.normalize("NFKC", name).casefold())


def decode_text(body: bytes, content_type: str) -> str:
    if body.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InvalidRequest("this is a workbook, not a CSV file; save it as CSV")
    charset = media_type(content_type)[1].get("charset", "").lower()
    try:
        return decode(body, charset)
    except (LookupError, ValueError):
        fix = "save it as CSV in UTF-8" + (", or correct the charset" if charset else "")
        raise InvalidRequest(f"the file is not {quoted(charset or 'utf-8')} text; {fix}") from None


def named_table(text: str, needed: Sequence[str]) -> Table:
    """The header is the first row that has all of these names."""
    wanted = {plain_name(name) for name in needed}
    nearest: list[str] = []

    def header_of(rows: list[list[str]]) -> int | None:
        most = len(wanted.intersection(map(plain_name, nearest)))
        for index, row in enumerate(rows):
            found = wanted.intersection(map(plain_name, row))
            if found == wanted:
                return index
            if len(found) > most:
                nearest[:], most = row, len(found)
        return None

    if table := _best_table(text, header_of):
        return table
    missing = [name for name in needed if plain_name(name) not in map(plain_name, nearest)]
    has = f"; the header has {listed(nearest)}" if nearest else "; add a header row"
    raise InvalidRequest(f"the CSV file has no column {listed(missing)}{has}")


def widest_table(text: str, width: int = 0) -> Table:
    """With no names to go by, the table starts at the first row that fills the usual width."""

    def header_of(rows: list[list[str]]) -> int | None:
        widths = list(map(len, rows))
        usual = width or max(Counter(widths).items(), key=lambda pair: pair[::-1], default=(0,))[0]
        # Rows that end in gaps are narrower than their header.
        return next(
            (i for i, w in enumerate(widths) if w == usual or (w > usual and not width)), None
        )

    if table := _best_table(text, header_of):
        return table
    raise InvalidRequest(f"the CSV file has no row of {width or 'any'} columns")


def first_table(text: str) -> Table:
    """The header is the first row."""
    if table := _best_table(text, lambda rows: 0 if rows else None):
        return table
    raise InvalidRequest("the CSV file is empty")


def _best_table(text: str, header_of: Callable[[list[list[str]]], int | None]) -> Table | None:
    separators = _SEPARATORS
    if declared := _SEPARATOR_LINE.match(text):
        separators, text = declared[1], text[declared.end() :]
    best: tuple[tuple[bool, bool, int], str, int] | None = None
    for separator in separators:
        if best and best[0][0] and separator not in text:
            continue
        try:
            sample = [cells for cells, _ in islice(trimmed(_rows(text, separator)), _ROWS_SEARCHED)]
        except InvalidRequest:
            sample = []
        if (start := header_of(sample)) is not None:
            width = len(sample[start])
            score = width > 1, max(map(len, sample[start:])) == width, width
            best = max(best, (score, separator, start)) if best else (score, separator, start)
    if best is None:
        for _ in islice(
            trimmed(_rows(text, max(separators, key=text[:4096].count))), _ROWS_SEARCHED
        ):
            pass  # If the quotes are at fault, this says so.
        return None
    (has_columns, _, _), separator, start = best
    if len(text) > MAX_VALUES and sum(text.count(each) for each in separator + "\r\n") > MAX_VALUES:
        raise InvalidRequest(f"the CSV file has more than {MAX_VALUES} cells; send fewer rows", 413)
    rows, above, empty = _rows(text, separator), list[Row](), 0
    while len(above) <= start:
        cells, line = next(rows)
        above += (row := [*trimmed([(cells, line)])])
        empty = line if cells and not row else empty
    header, _ = above.pop()
    written = next(islice(chain.from_iterable(_pieces(text)), line - 1, None)).rstrip("\r\n")
    is_padded = any(cell != cell.strip() for cell in written.split(separator))
    if not is_padded and not re.search(re.escape(separator) + ' +"[^"]', text):
        rows = dropwhile(lambda row: row[1] <= line, _rows(text, separator, keep_spaces=True))
    return Table(separator if has_columns else "", header, rows, line, above, is_padded, empty)


def trimmed(rows: Iterable[Row]) -> Iterator[Row]:
    """Without empty rows, the spaces around cells, and the empty cells at the end of each row."""
    for cells, line in rows:
        cells = [*map(str.strip, cells)]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield cells, line


def _rows(text: str, separator: str, keep_spaces: bool = False) -> Iterator[Row]:
    lines = chain.from_iterable(_pieces(text.rstrip("\x1a")))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=not keep_spaces, strict=True)
    try:
        yield from zip(reader, map(attrgetter("line_num"), repeat(reader)), strict=False)
    except csv.Error as error:
        fault = f"line {reader.line_num} of the CSV file: {error}; check its quotation marks"
        raise InvalidRequest(fault) from None


def _pieces(text: str) -> Iterator[io.StringIO]:
    """Whole lines, a few at a time: a StringIO copies its text, at four bytes a character."""
    start = 0
    while start < len(text) and (end := _LINE_END.search(text, start + _PIECE_LENGTH)):
        yield io.StringIO(text[start : end.end()], newline="")
        start = end.end()
