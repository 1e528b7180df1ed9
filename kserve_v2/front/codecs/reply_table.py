"""Writes a reply as CSV, with a row for each row that was sent."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from kserve_v2.front.codecs.json_writer import values_in
from kserve_v2.protocol.datatypes import Array, object_array
from kserve_v2.protocol.errors import InvalidRequest, quoted
from kserve_v2.protocol.messages import Tensors, TensorTypes
from kserve_v2.protocol.specs import Signature

CSV = b"content-type: text/csv; charset=utf-8\r\n"
_MOST_COLUMNS = 16_384  # as in a spreadsheet
_PIECE_VALUES = 1 << 13
# What a spreadsheet would run. A signed number, or a sign alone, is harmless.
_FORMULA = re.compile(r"(?![+-][\d.]*\Z)[=+\-@\t\r]")


def write_csv(
    outputs: Tensors, sent: TensorTypes, signature: Signature, bare: bool = False
) -> bytes | Iterator[bytes]:
    """Whatever can go wrong does so here, before the first piece is sent.

    A `bare` table is for a program: it has no header, and its lines end as on Unix.
    """
    end = "\n" if bare else "\r\n"
    arrays = _with_rows(outputs, sent, signature)
    width = sum(math.prod(array.shape[1:]) for array in arrays.values())
    if not 0 < width <= _MOST_COLUMNS:
        raise _no_table(f"it would have {width} columns, and may have 1 to {_MOST_COLUMNS}")
    header = [
        _as_text(column)
        for name, array in arrays.items()
        for column in _column_names(name, array.shape[1:], signature.columns_of(name, array.shape))
    ]
    rows, values = len(next(iter(arrays.values()))), sum(map(values_in, arrays.values()))
    blocks = [_decoded(name, array) for name, array in arrays.items()]
    step = max(_PIECE_VALUES * rows // max(values, 1), 1)
    pieces = chain(
        [] if bare else [_lines([header], end)],
        (
            _lines(np.hstack([_cells(each[start : start + step]) for each in blocks]).tolist(), end)
            for start in range(0, rows, step)
        ),
    )
    return b"".join(pieces) if values <= _PIECE_VALUES else pieces


def _with_rows(outputs: Tensors, sent: TensorTypes, signature: Signature) -> Tensors:
    rows = max((shape[0] for _, _, shape in sent if shape), default=1)
    misfit = next((name for name, array in outputs.items() if array.shape[:1] != (rows,)), None)
    if misfit is None:
        return outputs
    takes_one_item = signature.inputs and all(each.shape[:1] != (-1,) for each in signature.inputs)
    if rows == 1 or takes_one_item:
        return {
            n: array if array.shape[:1] == (1,) else array[None] for n, array in outputs.items()
        }
    raise _no_table(
        f"{rows} rows were sent, but output {quoted(misfit)} has the shape "
        f"{list(outputs[misfit].shape)}"
    )


def _column_names(name: str, shape: tuple[int, ...], last: Sequence[str]) -> Iterator[str]:
    if math.prod(shape) == 1 and not last:
        yield name
        return
    for index in np.ndindex(shape):
        parts = (*index[:-1], last[index[-1]]) if last and index else index
        yield "_".join(map(str, (name, *parts)))


def _decoded(name: str, array: Array) -> Array:
    if not array.dtype.hasobject:
        return array
    try:
        return object_array([each and each.decode() for each in array.flat], array.shape)
    except UnicodeDecodeError:
        raise _no_table(f"output {quoted(name)} is not UTF-8 text") from None


def _cells(array: Array) -> Array:
    """A missing value is an empty cell."""
    array = array.reshape(len(array), -1)
    if array.dtype.hasobject:
        return object_array([_as_text(each or "") for each in array.flat], array.shape)
    if array.dtype.kind not in "fV":
        return array.astype(object)
    array = array.astype(np.float32) if array.itemsize == 2 else array
    return np.where(np.isnan(array), "", array.astype(str)).astype(object)


def _as_text(text: str) -> str:
    return "'" + text if _FORMULA.match(text) else text


def _lines(rows: Iterable[Iterable[object]], end: str) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator=end).writerows(rows)
    return text.getvalue().encode()


def _no_table(cause: str) -> InvalidRequest:
    return InvalidRequest(
        f"the reply cannot be a CSV table: {cause}; choose other outputs with ?outputs=, "
        "or accept application/json",
        406,
    )
