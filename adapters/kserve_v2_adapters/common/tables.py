"""Turns tensors into the matrix, data frame or list of texts that a tabular model was fitted on."""

import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np

from kserve_v2 import Context, Datatype, InvalidRequest, TensorSpec
from kserve_v2_adapters.common.columns import Column, Kind, to_frame, widen
from kserve_v2_adapters.common.dates import SEND_ISO, may_be_epoch
from kserve_v2_adapters.common.tensors import (
    AnyShapeSpec,
    Array,
    Tensors,
    as_text,
    bad_input,
    bad_inputs,
    listed,
    quoted,
    summary,
)

SINGLE_INPUT = "input"  # for the metadata; callers may use any name


class Form(Enum):
    """What the model is handed."""

    MATRIX = auto()
    FRAME = auto()
    LIST = auto()  # of texts
    SERIES = auto()  # of texts


@dataclass(frozen=True)
class Table:
    """A model's input. It checks the tensors itself, so the model sets `check_inputs = False`."""

    form: Form
    columns: Sequence[Column]
    # If not, the columns are a guess: any others go through, and the model decides.
    certain: bool = True
    floats: type[np.floating[Any]] = np.float64
    may_want_names: bool = False  # whether a matrix is only a guess, which no sample bore out
    own_steps: Callable[[Any], Any] | None = None  # those before the step that named the columns

    def specs(self) -> list[TensorSpec]:
        if self.form is Form.FRAME:
            return [each.spec(not (each.used and self.certain)) for each in self.columns]
        if self.form is Form.MATRIX:
            datatype = Datatype.BYTES if self._has_text else Datatype.of(self.floats)
            width = len(self.columns) if self.certain else -1
            return [AnyShapeSpec(SINGLE_INPUT, datatype, [-1, width], optional=self.may_want_names)]
        return [AnyShapeSpec(SINGLE_INPUT, Datatype.BYTES, [-1])]

    def by_request(
        self, run: Callable[[Tensors], Tensors], inputs: Tensors, context: Context
    ) -> Tensors:
        """Runs a batch whole, unless one caller's rows could change how another's are read."""
        columns = ((self._column(name), values) for name, values in inputs.items())
        if (len(inputs) == 1 and self.form is not Form.FRAME) or not any(
            c.used and c.is_read_whole(values) for c, values in columns
        ):
            return run(inputs)
        if len(context.requests) == 1:
            return run(inputs)
        answers = [
            run({name: values[each.rows] for name, values in inputs.items()})
            for each in context.requests
        ]
        return {name: np.concatenate([each[name] for each in answers]) for name in answers[0]}

    def call(self, method: Callable[[Any], Any], inputs: Tensors) -> Any:
        """Run one of the model's methods, and blame the caller for values that it refuses."""
        features = self.features(inputs)
        if hasattr(features, "columns"):
            self._refuse_epochs(method, features)
        try:
            return method(features)
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            said = f"the model refused it: {summary(error, 200)}"
            if self.form is Form.FRAME and not self._is_matrix(inputs):
                suspects = [
                    (name, suspicion)
                    for name, values in inputs.items()
                    if (column := self._by_name.get(name))
                    and column.used
                    and (suspicion := column.suspicion(values.ravel()))
                ]
                if suspects:
                    faults = "; ".join(str(bad_input(*suspect)) for suspect in suspects[:5])
                    raise InvalidRequest(f"{faults}; {said}") from None
            if isinstance(error, ValueError | OverflowError) or not self.certain:
                raise bad_inputs(inputs, said) from None
            raise

    def _refuse_epochs(self, method: Callable[[Any], Any], frame: Any) -> None:
        """`pd.to_datetime` takes milliseconds for nanoseconds. Only a trial shows who calls it."""

        def answer(name: str, values: Any) -> Any:
            return trial(lambda: method(frame.assign(**{name: values})))

        for name in frame.columns if self._has_own_code else ():
            column = self._column(name)
            if column.used and not column.certain and may_be_epoch(sent := frame[name].to_numpy()):
                dates = np.where(
                    sent == sent, sent.astype("datetime64[ms]").astype(str), np.array(None)
                )
                as_dates = answer(name, dates)
                if as_dates not in (None, answer(name, sent)) and as_dates != answer(name, "x"):
                    raise bad_input(
                        name,
                        f"the model reads dates in it, but these are numbers; {SEND_ISO}. If it "
                        "does take numbers, say so under [options.columns] in model.toml",
                    )

    def _column(self, name: str) -> Column:
        known = self._by_name.get(name) if self.form is Form.FRAME else None
        return known or Column(name, certain=False)

    @property
    def has_dates(self) -> bool:
        return any(each.kind is Kind.DATE or each.is_parsed for each in self.columns)

    @cached_property
    def _has_own_code(self) -> bool:
        return not self.certain or any(each.used and not each.certain for each in self.columns)

    def features(self, inputs: Tensors) -> Any:
        """A fresh copy each time: an estimator may change what it is given."""
        for name, array in inputs.items():
            if not array.size:
                raise bad_input(name, f"shape {list(array.shape)} is empty; send at least one row")
        if self.form is Form.FRAME and not self._is_matrix(inputs):
            return self._frame(inputs)
        if len(inputs) != 1:
            if inputs and not self.certain:
                return self._frame(inputs)
            spec = self.specs()[0]
            raise InvalidRequest(
                f"the model takes one input, of any name, as {spec.datatype} {list(spec.shape)}; "
                f"got {listed(inputs)}"
            )
        [(name, array)] = inputs.items()
        if self.form in (Form.LIST, Form.SERIES):
            return self._texts(name, array)
        matrix = self._matrix(name, array)
        if self.form is Form.FRAME and matrix.shape[1] == len(self.columns):
            import pandas as pd

            return pd.DataFrame(matrix, columns=list(self._by_name), copy=False)
        return matrix

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @cached_property
    def _has_text(self) -> bool:
        return any(column.is_text and column.used for column in self.columns)

    @cached_property
    def _has_categories(self) -> bool:
        return any(column.categories for column in self.columns)

    def _is_matrix(self, inputs: Tensors) -> bool:
        """Whether a whole frame of numbers was sent as one tensor."""
        if len(inputs) != 1 or self._has_text:
            return False
        [(name, array)] = inputs.items()
        is_other = name not in self._by_name and (self.certain or array.ndim == 2)
        return is_other or (array.ndim == 2 and array.shape[1] > 1)

    def _frame(self, inputs: Tensors) -> Any:
        data: dict[str, Any] = self.column_values(inputs)
        for name, values in data.items():
            if (column := self._column(name)).is_categorical:
                data[name] = _categorical(column, values)
        frame = to_frame(data)
        return frame if self.certain else self._in_order(frame)

    def _in_order(self, frame: Any) -> Any:
        """In a later step's order, unless the steps before it read the columns by position."""
        order = list(dict.fromkeys([*filter(frame.__contains__, self._by_name), *frame]))
        if order == list(frame):
            return frame
        if not self.own_steps:
            return frame[order]
        with suppress(Exception):
            as_sent, moved = self.own_steps(frame.copy()), self.own_steps(frame[order].copy())
            if as_sent[list(moved)].equals(moved):
                return frame[order]
        return frame

    def column_values(self, inputs: Tensors) -> Tensors:
        """The checked and converted columns of a frame, in the model's order if it is known."""
        known = self._by_name if self.form is Form.FRAME else {}
        if self.certain or not inputs:
            for name in inputs:
                if name not in known:
                    raise bad_input(name, f"no such column; the model takes {listed(known)}")
            if missing := [name for name in known if known[name].used and name not in inputs]:
                raise bad_inputs(missing, "missing; send an input for each column, of shape [N]")
        if not inputs:
            raise InvalidRequest(f"the request has no inputs; the model takes {listed(known)}")
        first, rows = next((name, array.size) for name, array in inputs.items())
        data: dict[str, Any] = {}
        for name in known if self.certain else inputs:
            if name in inputs:
                values = _one_column(name, inputs[name])
                if len(values) != rows:
                    raise bad_input(
                        name, f"it has {len(values)} rows, but {quoted(first)} has {rows}"
                    )
                column = self._column(name)
                data[name] = column.convert(name, values) if column.used else values
            else:
                data[name] = np.full(rows, np.nan)
        for name, values in data.items():
            if values.dtype == np.float64 and self.floats is not np.float64:
                data[name] = widen(values, self.floats)
        return data

    def _matrix(self, name: str, array: Array) -> Array:
        width = len(self.columns)
        if array.ndim == 1 and width == 1 and self.certain:
            array = array[:, None]
        if array.ndim != 2 or (self.certain and array.shape[1] != width):
            wanted = width if self.certain else "columns"
            raise bad_input(
                name,
                f"the model takes a matrix of shape [N, {wanted}], got {list(array.shape)}; "
                f"one row is [1, {wanted}]",
            )
        if array.dtype.hasobject:
            return np.asarray(self._text_matrix(name, array))
        if any(column.needs_text for column in self.columns if self._has_text):
            raise bad_input(name, f"the model takes text as BYTES, got {Datatype.of(array.dtype)}")
        matrix = widen(array, self.floats)
        if self._has_categories and matrix.dtype == np.float64 and array.shape[1] == width:
            for index, column in enumerate(self.columns):
                if column.categories and column.kind is Kind.NUMBER:
                    matrix[:, index] = column.convert(name, array[:, index])
        return matrix

    def _text_matrix(self, name: str, array: Array) -> Any:
        if not self.certain:
            return Column(name, certain=False).convert(name, array)
        if not self._has_text:
            raise bad_input(name, "the model takes numbers, such as FP32 or FP64, got BYTES")
        matrix = array.copy()
        for index, column in enumerate(self.columns):
            if column.is_text:
                matrix[:, index] = column.convert(name, array[:, index])
            elif column.used:
                try:
                    matrix[:, index] = [float("nan" if c is None else c) for c in array[:, index]]
                except (ValueError, TypeError):
                    raise bad_input(name, f"column {index} must hold numbers") from None
        return matrix

    def _texts(self, name: str, array: Array) -> Any:
        if not array.dtype.hasobject:
            raise bad_input(name, f"the model takes text as BYTES, got {Datatype.of(array.dtype)}")
        texts = as_text(name, _one_column(name, array)).tolist()
        for row, text in enumerate(texts):
            if type(text) is not str:
                fault = "is missing" if text is None else "is not text"
                raise bad_input(name, f"row {row} {fault}, but the model takes a text in each row")
        if self.form is Form.LIST:
            return texts
        import pandas as pd

        return pd.Series(texts)


def trial(call: Callable[[], Any]) -> bytes | None:
    """What a model answers, in a form that can be compared. None if it refuses."""
    try:
        result = call()
    except Exception:
        return None
    return pickle.dumps(
        result.toarray() if hasattr(result, "toarray") else np.asarray(result).tolist()
    )


def _categorical(column: Column, values: Array) -> Any:
    """The categories of training, and then any new ones, for the model to judge."""
    import pandas as pd

    sent = values.tolist()
    if any(type(each) in (list, dict) for each in sent):
        raise bad_input(column.name, "a category cannot be a list or an object")
    categories = dict.fromkeys([*column.categories, *(each for each in sent if each == each)])
    for new in list(categories)[len(column.categories) :] if column.refuses_unknown else ():
        choices = listed(map(str, column.categories), 10)
        raise bad_input(column.name, f"{quoted(str(new))} is not one of its categories ({choices})")
    return pd.Categorical(sent, list(categories))


def _one_column(name: str, array: Array) -> Array:
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise bad_input(name, f"a column has the shape [N] or [N, 1], got {list(array.shape)}")
    return array.ravel()
