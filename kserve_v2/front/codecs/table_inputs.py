"""A table as tensors: one for each column, typed as pandas would type it.

A missing value is NaN among numbers, and None in a BYTES tensor. Where pandas would make a column
of objects, the BYTES tensor holds those: text as bytes, and any other JSON value as it is.
"""

from collections.abc import Collection
from typing import Any, TypeAlias

from kserve_v2.front.codecs.plain_inputs import from_columns
from kserve_v2.protocol.errors import InvalidRequest, listed, quoted
from kserve_v2.protocol.messages import Tensors
from kserve_v2.protocol.specs import Signature, TensorSpec
from kserve_v2.protocol.tasks import task_of

# Each is a list of JSON values, or an array of the input's own datatype.
Columns: TypeAlias = dict[str, Any]
NAMELESS = "input"  # the one input of a model that knows no column names


def from_table(columns: Columns, signature: Signature) -> Tensors:
    if not columns or not len(next(iter(columns.values()))):
        raise InvalidRequest("there are no rows; send at least one")
    if (names := named_columns(columns, signature)) is not None:
        if not names:
            known = listed(signature.inputs_by_name)
            raise InvalidRequest(f"the model takes the columns {known}; got {listed(columns)}")
        columns = {name: columns[key] for key, name in names.items()}
    elif (spec := nameless_input(signature)) and spec.name not in columns:
        if len(spec.shape) == 1 and len(columns) == 1:
            columns = dict(zip([spec.name], columns.values(), strict=True))
        elif len(spec.shape) == 2 and spec.shape[1] != -1:
            columns = {spec.name: list(map(list, zip(*columns.values(), strict=True)))}
    return from_columns(columns, signature, loosely=True, by_column=True)


def nameless_input(signature: Signature) -> TensorSpec | None:
    """The input that takes a column of any name. A text model may have optional ones beside it."""
    specs = signature.inputs
    if len(specs) > 1 and not (signature.check_inputs or signature.takes_table):
        specs = tuple(spec for spec in specs if not spec.optional)
        if len(specs) == 1 and task_of(signature):
            return specs[0]
    return specs[0] if len(specs) == 1 and specs[0].name == NAMELESS else None


def is_open(signature: Signature) -> bool:
    """Whether the model's columns are unknown or a guess, so that it gets all that were sent."""
    return signature.takes_table and all(spec.optional for spec in signature.inputs)


def named_columns(keys: Collection[str], signature: Signature) -> dict[str, str] | None:
    """The model's column for each key that it uses. None if it takes any keys."""
    known = signature.inputs_by_name
    if not known or is_open(signature) or nameless_input(signature):
        return None
    names = {}
    for key in keys:
        # LightGBM keeps the spaces of a column's name as underscores.
        if (name := key if key in known else key.replace(" ", "_")) in known:
            if name != key and name in keys:
                raise InvalidRequest(f"{quoted(key)} repeats the column {quoted(name)}; send one")
            names[key] = name
    return names
