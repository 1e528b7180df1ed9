"""Finds out whether a model may be batched, by comparing merged and separate answers.

It never looks at the clock, so a model gets the same verdict on every start.
"""

import glob
import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from kserve_v2 import Datatype
from kserve_v2_adapters.common.tensors import Array, Tensors, quoted, summary

log = logging.getLogger("kserve_v2.adapters")

AUTOMATIC = -1  # a `max_batch_size` that nobody has set
SAMPLE_ROWS = 48

Run: TypeAlias = Callable[[Tensors], Tensors]
# Makes the inputs of one row. Its second argument counts the rows, so that styles can take turns.
Sampler: TypeAlias = Callable[[np.random.Generator, int], Tensors]

MOST_ROWS, _MOST_BATCH_ELEMENTS = 1024, 1 << 22
MOST_ROWS_OF_FREE_SIZE = 32  # Such a row may be far larger than the samples were.
_MOST_SAMPLE_BYTES = 64 << 20
_FEWEST_ROWS = 4
_FEWEST_ROWS_OF_LABELS = 16  # a label shows only the changes that are large enough to flip it
# A row is taken to cost one pass over the model's files. Past this many bytes, fewer rows will do.
_MOST_WORK_BYTES = 512 << 20
_HOPELESS_COST = 64  # in multiples of that
# Kernels add in another order for another batch size. Relative to a row's largest value.
_ROUNDING = {Datatype.FP64: 1e-6, Datatype.FP32: 2e-4, Datatype.FP16: 8e-3, Datatype.BF16: 3e-2}


class _RowsInteract(Exception):
    pass


class _CannotTell(Exception):
    pass


class Verdict(NamedTuple):
    limit: int  # rows; 0 if the model must not be batched
    reason: str = ""  # why not


def choose_batch_size(
    model: Path, run: Run, samplers: Iterable[Sampler], most_rows: int = MOST_ROWS
) -> int:
    """A limit if `run` treats each row on its own, or else 0. `model` names it in the log."""
    return announce(model, judge(run, samplers, most_rows, model))


def judge(
    run: Run, samplers: Iterable[Sampler], most_rows: int = MOST_ROWS, model: Path | None = None
) -> Verdict:
    """`run` returns every output. Each sampler is tried in turn, until one gives a verdict.

    `model` is its file or folder: a large one gets fewer samples.
    """
    reason = "no sample input could be made"
    row_cost = _size_of(model) / _MOST_WORK_BYTES if model else 0.0
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for attempt, sampler in enumerate(samplers):
            try:
                return Verdict(_prove_independent(run, sampler, most_rows, row_cost))
            except _RowsInteract as finding:
                return Verdict(0, str(finding))
            except _CannotTell as finding:
                reason = reason if attempt else str(finding)
                if (attempt + 1) * SAMPLE_ROWS * row_cost > _HOPELESS_COST:
                    break
    return Verdict(0, f"cannot tell whether its rows are independent: {reason}")


def announce(model: object, verdict: Verdict) -> int:
    """Log the verdict, and return its limit."""
    if not verdict.limit:
        return stay_off(model, verdict.reason)
    log.info("%s: batching is on, up to %d rows a call", model, verdict.limit)
    return verdict.limit


def stay_off(model: object, reason: str) -> int:
    log.info(
        "%s: batching is off (%s). If each row's answer depends on that row alone, "
        "turn it on with max_batch_size = 64 in model.toml",
        model,
        reason,
    )
    return 0


def row_limit(row: Tensors, answer: Tensors, most_rows: int = MOST_ROWS) -> int:
    """One that suits the size of a row and of its answer."""
    elements = max(sum(array.size for array in each.values()) for each in (row, answer))
    return max(2, min(most_rows, _MOST_BATCH_ELEMENTS // max(elements, 1)))


def _size_of(model: Path) -> int:
    """A file's weights may lie beside it, under a longer name."""
    files = model.rglob("*") if model.is_dir() else model.parent.glob(f"{glob.escape(model.name)}*")
    return sum(file.stat().st_size for file in files if file.is_file())


def _prove_independent(run: Run, sampler: Sampler, most_rows: int, row_cost: float) -> int:
    """Raises unless the samples show it. Returns a limit that suits the size of a row."""
    rng = np.random.default_rng(0)
    rows, answers, refused = _run_alone(run, sampler, rng, row_cost)
    alone = _merge(answers)
    slack = {name: _slack(array) for name, array in alone.items()}
    limit = row_limit(rows[0], answers[0], most_rows)
    for group in (each[:most_rows] for each in _groups(len(rows), limit, rng)):
        try:
            merged = run(_merge([rows[index] for index in group]))
        except Exception as error:
            raise _RowsInteract(f"rows that run alone fail together: {summary(error)}") from None
        for name, array in alone.items():
            if not _same(array[group], merged[name], slack[name][group]):
                raise _RowsInteract(f"output {quoted(name)} changes when requests are merged")
    for row in refused[:8]:
        # Filling a gap from the other rows, for one, shows in no other way.
        if runs(run, _merge([*rows[:2], row, *rows[2:4]])):
            raise _RowsInteract("a row that fails alone runs when requests are merged")
    if doubt := _doubt(answers):
        raise _CannotTell(doubt)
    return limit


def _run_alone(
    run: Run, sampler: Sampler, rng: np.random.Generator, row_cost: float
) -> tuple[list[Tensors], list[Tensors], list[Tensors]]:
    """The rows that ran, their answers, and the rows that were refused."""
    rows: list[Tensors] = []
    answers: list[Tensors] = []
    refused: list[Tensors] = []
    complaint, held = "they are too large", 0
    for turn in range(SAMPLE_ROWS):
        row = sampler(rng, turn)
        try:
            answer = {name: array.copy() for name, array in run(_merge([row])).items()}
        except Exception as error:
            refused.append(row)
            complaint = summary(error, 160)
        else:
            _check_one_row(answer, answers[0] if answers else answer)
            rows.append(row)
            answers.append(answer)
            held += sum(array.nbytes for array in (*row.values(), *answer.values()))
        cost = max((turn + 1) * row_cost, held / _MOST_SAMPLE_BYTES)
        # A big model gets fewer samples, but only once those that it had would be enough.
        enough = (cost > 1 and len(rows) >= 8) or (cost > 3 and len(rows) >= _FEWEST_ROWS)
        hopeless = cost > _HOPELESS_COST and turn >= _FEWEST_ROWS
        if (enough and not _doubt(answers)) or hopeless or held > 4 * _MOST_SAMPLE_BYTES:
            break
    if len(rows) < _FEWEST_ROWS:
        raise _CannotTell(f"too few sample inputs ran: {complaint}")
    return rows, answers, refused


def _check_one_row(answer: Tensors, first: Tensors) -> None:
    for name, array in answer.items():
        if array.shape[:1] != (1,):
            raise _RowsInteract(f"output {quoted(name)} does not have a row for each input row")
        if array.shape != first[name].shape:
            raise _RowsInteract(f"the shape of output {quoted(name)} depends on the values sent")


def _doubt(answers: Sequence[Tensors]) -> str:
    """Why agreement between these answers would prove nothing, if so."""
    alone = _merge(answers)
    floats = [name for name, array in alone.items() if _is_float(array)]
    constant = [name for name, array in alone.items() if not _varies(array)]
    # A label may well stay put, provided that the scores beside it move.
    for name in constant:
        if name in floats or not floats:
            return f"output {quoted(name)} is the same for every sample"
    if not floats and len(answers) < _FEWEST_ROWS_OF_LABELS:
        return "too few sample inputs ran"
    return ""


def _groups(count: int, limit: int, rng: np.random.Generator) -> Iterator[list[int]]:
    """Batches of several sizes and orders. A big model has few samples, and gets few batches."""
    yield list(range(count))
    yield [1, 1, 0]  # a repeated row
    for size in (2, 5, 3, 16, count)[: max(1, count // 8)]:
        order = rng.permutation(count).tolist()
        yield from [order[start : start + size] for start in range(0, count, size)][:8]
    if count < limit:  # Rows may reach each other only over a distance.
        yield rng.integers(count, size=min(limit, count * count // 8 + 1)).tolist()


def _merge(parts: Sequence[Tensors]) -> Tensors:
    """Always a copy: a model may write to its inputs."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def runs(run: Run, inputs: Tensors) -> bool:
    try:
        run(inputs)
    except Exception:
        return False
    return True


def _is_float(array: Array) -> bool:
    return Datatype.of(array.dtype).kind == "float"


def _slack(array: Array) -> Array:
    """How far rounding may move the values of each row."""
    shape = (len(array),) + (1,) * (array.ndim - 1)
    if not _is_float(array):
        return np.zeros(shape)
    sizes = np.abs(array.astype(np.float64).reshape(len(array), -1))
    largest = np.where(np.isfinite(sizes), sizes, 0).max(axis=1, initial=0)
    # A row near zero is often the difference of larger numbers, and carries their rounding.
    floor = max(float(np.median(largest)), min(float(largest.max()), 1) / 500)
    slack: Array = np.maximum(largest, floor) * _ROUNDING[Datatype.of(array.dtype)]
    return slack.reshape(shape)


def _same(expected: Array, actual: Array, slack: Array) -> bool:
    if expected.shape != actual.shape or expected.dtype != actual.dtype:
        return False
    if not _is_float(expected):
        return bool((expected == actual).all())
    left, right = expected.astype(np.float64), actual.astype(np.float64)
    close = (np.abs(left - right) <= slack) | (left == right) | (np.isnan(left) & np.isnan(right))
    return bool(close.all())


def _varies(array: Array) -> bool:
    if not _is_float(array):
        return bool((array != array[:1]).any())
    values = array.astype(np.float64)
    values[~np.isfinite(values)] = np.nan
    spread = np.fmax.reduce(values) - np.fmin.reduce(values)
    return bool((spread > _slack(array).min()).any())
