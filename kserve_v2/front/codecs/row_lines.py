"""Bodies with a row on each line and no header: CSV, and JSON Lines."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from kserve_v2.front.codecs.csv_inputs import from_csv, is_data
from kserve_v2.front.codecs.csv_table import plain_name, trimmed
from kserve_v2.front.codecs.json_text import MAX_CONTAINERS, parse_document
from kserve_v2.front.codecs.json_writer import nested, write_json
from kserve_v2.front.codecs.plain_inputs import UNNAMED, is_record
from kserve_v2.front.codecs.table_inputs import is_open
from kserve_v2.protocol.errors import InvalidRequest, listed, quoted
from kserve_v2.protocol.messages import Tensors
from kserve_v2.protocol.specs import Signature, TensorSpec

_ANY_MATRIX = Signature("", (TensorSpec(UNNAMED, "FP64", [-1, -1]),), ())


class Lines(NamedTuple):
    rows: int
    without_rows: list[int]  # the places of a header and of empty lines, from 0


def read_csv_lines(text: str, signature: Signature) -> tuple[Tensors, Lines]:
    """The columns are in the model's order, unless the first row turns out to name them."""
    _check_length(text.count("\n"))
    signature = signature if signature.inputs else _ANY_MATRIX
    specs, head = signature.inputs, text.lstrip()[: 1 << 16].splitlines()[:100]
    width = specs[0].shape[1] if len(specs) == 1 and len(specs[0].shape) == 2 else len(specs)
    separator = "," if width == 1 else max(",;\t|", key=lambda each: _rank(head, each, width))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True)
    rows, empty, first = 0, list[int](), list[str]()
    try:
        for place, cells in enumerate(reader):
            if not any(trimmed([(cells, 0)])):
                empty.append(place)
                continue
            if not first:
                first = cells
                if has_header := _is_header(cells, signature):
                    empty.append(place)
                width = len(cells) if has_header or width < 0 else width
            if len(cells) != width:
                order = f": {listed(signature.inputs_by_name)}" if len(specs) > 1 else ""
                raise InvalidRequest(
                    f"line {reader.line_num} has {len(cells)} values, but needs {width}{order}"
                )
            rows += 1
    except csv.Error as error:
        raise InvalidRequest(f"line {reader.line_num}: {error}; check its quotes") from None
    if not first:
        raise InvalidRequest("there are no rows; send at least one")
    gains_header = not has_header and not (is_open(signature) and len(specs) < width)
    if gains_header:
        names = (
            [spec.name for spec in specs]
            if len(specs) == width
            else map("c{}".format, range(width))
        )
        csv.writer(header := io.StringIO(), delimiter=separator).writerow(names)
        text = header.getvalue() + text
    try:
        inputs = from_csv(text, signature, skipped := list[int]())
    except InvalidRequest as error:  # The caller counts lines without the header that it gained.
        fault = re.sub(r"(?<=\bline )\d+", lambda n: str(int(n[0]) - gains_header), str(error))
        raise InvalidRequest(fault, error.status) from None
    if skipped or {len(each) for each in inputs.values()} != {rows - has_header}:
        raise InvalidRequest("a line is neither a row of values nor a header; remove it")
    return inputs, Lines(rows - has_header, empty)


def _rank(lines: list[str], separator: str, width: int) -> tuple[int, bool]:
    widths = [len(cells) for cells in csv.reader(lines, delimiter=separator)]
    return widths.count(width), widths[:1] > [1]


def _is_header(cells: list[str], signature: Signature) -> bool:
    needed = {plain_name(spec.name) for spec in signature.inputs if not spec.optional}
    if needed and needed <= set(map(plain_name, cells)):
        return True
    takes_text = any(spec.datatype.kind == "bytes" or spec.untyped for spec in signature.inputs)
    return not takes_text and not is_data(cells)


def read_json_lines(body: bytes, signature: Signature) -> tuple[list[Any], Lines]:
    _check_length(body.count(b"\n"))
    rows, empty = [], []
    for place, line in enumerate(body.splitlines()):
        if not line.strip():
            empty.append(place)
            continue
        try:
            row = parse_document(line)
        except InvalidRequest as error:
            raise InvalidRequest(f"line {place + 1}: {error}", error.status) from None
        is_wrapped = is_record(row) and row.keys() == {"features"} - signature.inputs_by_name.keys()
        rows.append(row["features"] if row and is_wrapped else row)
    if not rows:
        raise InvalidRequest("there are no rows; send at least one")
    return rows, Lines(len(rows), empty)


def _check_length(lines: int) -> None:
    if lines > MAX_CONTAINERS:
        raise InvalidRequest(f"the body has more than {MAX_CONTAINERS} lines; send fewer", 413)


def write_json_lines(outputs: Tensors, rows: int, spelling: str) -> Iterator[bytes]:
    """A line holds the row of the only output, or an object with the row of each."""
    for name, array in outputs.items():
        if array.shape[:1] != (rows,):
            raise InvalidRequest(
                f"the reply cannot be JSON Lines: {rows} rows were sent, but output "
                f"{quoted(name)} has the shape {list(array.shape)}; accept application/json",
                406,
            )

    def line(index: int) -> bytes:
        row = {name: nested(name, array[index, ...]) for name, array in outputs.items()}
        text = write_json(next(iter(row.values())) if len(row) == 1 else row, spelling)
        return (text if isinstance(text, bytes) else b"".join(text)) + b"\n"

    step = 1024
    return (b"".join(map(line, range(at, min(at + step, rows)))) for at in range(0, rows, step))


def lined_up(reply: bytes, sent: Lines) -> bytes:
    """With an empty line for each that held no row."""
    answers, empty = reply.split(b"\n")[:-1], set(sent.without_rows)
    if len(answers) != sent.rows:
        raise InvalidRequest(
            f"{sent.rows} rows were sent, but the reply has {len(answers)} lines; send one row "
            "on each line, and accept application/jsonlines if an answer may hold a line break",
            406,
        )
    rest, places = iter(answers), range(sent.rows + len(empty))
    return b"".join(b"\n" if place in empty else next(rest) + b"\n" for place in places)
