"""A model's inputs from a CSV file. Where a file can be read in two ways, it is refused."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

from kserve_v2.front.codecs.csv_columns import Column
from kserve_v2.front.codecs.csv_numbers import is_number, tidy
from kserve_v2.front.codecs.csv_table import Table, named_table, plain_name, trimmed, widest_table
from kserve_v2.front.codecs.csv_values import read_values
from kserve_v2.front.codecs.plain_inputs import from_columns
from kserve_v2.protocol.errors import InvalidRequest, listed, quoted
from kserve_v2.protocol.messages import Tensors
from kserve_v2.protocol.specs import Signature, TensorSpec


def from_csv(text: str, signature: Signature) -> Tensors:
    specs = signature.inputs
    if not signature.check_inputs and [s.json for s in specs if not s.optional] == [True]:
        specs = ()  # That input stands for a whole table, so every column is passed on.
    if len(specs) == 1 and len(specs[0].shape) == 2 and specs[0].shape[1] != 1:
        return from_columns({specs[0].name: _matrix(text, specs[0])}, signature, loosely=True)
    for spec in specs:
        if spec.shape not in ((-1,), (-1, 1)) and not spec.optional:
            raise InvalidRequest(
                f"input {quoted(spec.name)} has shape {list(spec.shape)}, so it is not a column "
                "of a CSV file; send JSON, or form fields"
            )
    if specs:
        needed = [spec.name for spec in specs if not spec.optional] or [specs[0].name]
        table = named_table(text, needed)
        places = _places(table, [spec.name for spec in specs])
        columns = [
            Column(s.name, places[s.name], s.datatype.kind) for s in specs if s.name in places
        ]
    else:
        table = widest_table(text)
        places = _places(table, list(filter(None, table.header)))
        columns = [Column(name, place, "") for name, place in places.items()]
    values = read_values(table, columns)
    return from_columns({c.name: v for c, v in zip(columns, values, strict=True)}, signature, True)


def _matrix(text: str, spec: TensorSpec) -> list[Any]:
    """The model knows no names, so the columns go in the file's order. A header is optional."""
    table = widest_table(text, max(spec.shape[1], 0))
    cells = [tidy(cell) for cell in table.header]
    if cells == [str(place) for place in range(len(cells))] and len(cells) > 1:
        table.refuse(
            f"the row {', '.join(cells[:4])}... may be a header or data; give the columns names"
        )
    if any(map(is_number, cells)):
        second = list(islice(trimmed(table.rows), 1))
        table.rows = chain([(table.header, second[0][1] - 1 if second else 1)], second, table.rows)
        table.header = [f"number {place + 1}" for place in range(len(cells))]
    columns = [Column(name, place, spec.datatype.kind) for place, name in enumerate(table.header)]
    return [list(row) for row in zip(*read_values(table, columns), strict=True)]


def _places(table: Table, names: Sequence[str]) -> dict[str, int]:
    """A name's own spelling wins over one that is only like it."""
    header = table.header
    alike: dict[str, list[int]] = {}
    for place, title in enumerate(header):
        alike.setdefault(plain_name(title), []).append(place)
    places, known = {}, set(names)
    for name in names:
        similar = alike.get(plain_name(name), [])
        found = [place for place in similar if header[place] == name]
        found = found or [place for place in similar if header[place] not in known]
        if len(found) > 1:
            titles = listed(header[place] for place in found)
            table.refuse(f"the CSV file has the columns {titles} for one input; keep one")
        if found:
            places[name] = found[0]
    if len(set(places.values())) < len(places):
        table.refuse(f"a column could be several of {listed(places)}; spell each exactly")
    return places
