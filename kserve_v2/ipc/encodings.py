"""How a message's plain values become bytes. Neither way lets a worker make the server import."""

import io
import marshal
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple


class Encoding(NamedTuple):
    dumps: Callable[[Any, int], bytes]  # It takes the value and `version`.
    loads: Callable[[Any], Any]
    version: int


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"a message may hold only plain values, not {module}.{name}")


def _dumps_portably(value: Any, protocol: int) -> bytes:
    # By way of marshal, so that both encodings take the same values and give the same back.
    return pickle.dumps(marshal.loads(marshal.dumps(value, 2)), protocol)


# For one interpreter at both ends. Version 2 keeps no table of references, so it is the quickest.
NATIVE = Encoding(marshal.dumps, marshal.loads, 2)
# For any two: marshal's format may change between Pythons, and a pickle protocol's never does.
PORTABLE = Encoding(_dumps_portably, lambda data: _PlainUnpickler(io.BytesIO(data)).load(), 5)
PORTABLE_MARK = pickle.PROTO  # Each of its messages starts so, and no native one does.
