"""The short way from columns of numbers to a matrix."""

from collections.abc import Mapping, Sequence

import numpy as np

from kserve_v2_adapters.common.tensors import Array


def stack_numbers(inputs: Mapping[str, Array], names: Sequence[str]) -> Array | None:
    """None unless the inputs are just these columns, of one shape: a `Table` judges the rest."""
    if not names or len(inputs) != len(names) or inputs.keys() != set(names):
        return None
    columns = [inputs[name] for name in names]
    shape = columns[0].shape
    if not shape or not shape[0] or shape[1:] not in ((), (1,)):
        return None
    if any(each.shape != shape or each.dtype.kind not in "biuf" for each in columns):
        return None
    return np.array(columns, np.float64).reshape(len(names), -1).T
