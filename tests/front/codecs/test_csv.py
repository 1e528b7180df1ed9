"""Seeded properties of the CSV reader. Blocks are made small, so that short files span many."""

import csv
import io
import math
import random

import pytest

from kserve_v2.front.codecs import csv_columns, csv_table
from kserve_v2.front.codecs.csv_inputs import from_csv
from kserve_v2.front.codecs.csv_numbers import Block, read_number, tidy
from kserve_v2.protocol.errors import InvalidRequest
from kserve_v2.protocol.specs import Signature, TensorSpec

TYPES = {"town": "BYTES", "id": "INT64", "price": "FP64", "sold": "BOOL"}
HOUSES = Signature("", tuple(TensorSpec(name, kind, [-1]) for name, kind in TYPES.items()), ())
HEADER = "town,id,price,sold\n"
AWKWARD = ["", "NA", "-0", "-0.0", ".0", "3.0", "1.5.0", "1e3", "1E-400", "1e400", "1e00005", "1_0"]
AWKWARD += ["9007199254740993.0", "1.00000000000000000001", "0." + "1" * 420, "1\n2", "[1]", "true"]
AWKWARD += [str(number) for number in (-(2**63) - 1, 2**64 - 1, 2**64, 2**64 + 1)]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(csv_columns, "_BLOCK_ROWS", 4)
    monkeypatch.setattr(csv_table, "_PIECE_LENGTH", 16)


@pytest.mark.parametrize("mark", ".,")
def test_cells_read_in_bulk_equal_cells_read_one_by_one(mark):
    choose = random.Random(0)
    spellings = [
        lambda: choose.choice(AWKWARD),
        lambda: "".join(choose.choices("0011239.,e-+", k=choose.randint(1, 7))),
        lambda: repr(choose.gauss(0, 1) * 10 ** choose.randint(-8, 22)),
        lambda: f"{choose.uniform(-9, 2000):.{choose.randint(0, 3)}f}",
    ]
    for _ in range(1500):
        own_mark = choose.choice(".,")
        cells = [choose.choice(spellings)().replace(".", own_mark) for _ in range(3)]
        expected = [read_number(tidy(cell), mark) for cell in cells]
        assert repr(Block(cells).read(mark, read_number)) == repr(expected), cells


def test_a_table_comes_back_however_it_was_saved():
    for seed in range(150):
        choose = random.Random(seed)
        houses = [
            (
                choose.choice(["Oslo", "a,b;c", 'say "hi"', "two\nlines", "", "12"]),
                choose.choice([choose.randint(-9, 99), choose.getrandbits(63)]),
                choose.choice([math.nan, 7.0, round(choose.uniform(0, 9999), 2)]),
                choose.random() < 0.5,
            )
            for _ in range(choose.randint(1, 30))
        ]
        separator, file = choose.choice(",;\t|"), io.StringIO()
        marks = {ord("."): ",", ord(","): "."} if choose.random() < 0.5 else {}
        spelling = choose.choice(["{:.2f}", "{:,.2f}", "€{:.2f}", " {} "])
        quoting = choose.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        writer = csv.writer(file, delimiter=separator, quoting=quoting)
        writer.writerows([["Houses"], [], ["Town", "ID", "Price", "Sold"]])
        for town, number, price, sold in houses:
            cell = choose.choice(["", "NA"]) if math.isnan(price) else spelling.format(price)
            writer.writerow([town, number, cell.translate(marks), sold] + [""] * (seed % 2))
            if choose.random() < 0.1:
                writer.writerow(choose.choice([[], [" "] * 4, ["Town", "ID", "Price", "Sold"]]))
        tensors = from_csv(file.getvalue(), HOUSES)
        found = list(zip(*(tensors[name].tolist() for name in TYPES), strict=True))
        assert repr(found) == repr([(town.encode(), *rest) for town, *rest in houses]), seed


@pytest.mark.parametrize("above", range(10))
@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ("x,1,cheap,no", '"cheap" is not a number'),
        ('x,1,"1,000",no', '"1,000" is ambiguous'),
        ("x,1,2,no,5", "has 5 cells"),
    ],
)
def test_a_fault_names_its_line_in_any_block(above, row, fault):
    text = HEADER + '"a\nb",1,2.125,no\n\n' * above + row + "\nx,1,2,no" * 3
    with pytest.raises(InvalidRequest, match=f"^line {2 + 3 * above} of .*{fault}"):
        from_csv(text, HOUSES)


@pytest.mark.parametrize("count", range(1, 11))
def test_a_total_is_held_against_all_the_rows_above_it(count):
    text = HEADER + "x,1,2.5,no\n" * count + "Total,,{},\n" + "\n" * count
    assert from_csv(text.format(2.5 * count), HOUSES)["price"].tolist() == [2.5] * count
    with pytest.raises(InvalidRequest, match=f"line {count + 2} .* may be a row or a note"):
        from_csv(text.format(2.5 * count + 1), HOUSES)
