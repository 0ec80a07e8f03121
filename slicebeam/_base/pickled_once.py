"""Keeps a wide job's plan cheap to send. Beam pickles and unpickles it about a hundred times as it builds a graph."""

import pickle
import zlib
from dataclasses import fields
from functools import cached_property, lru_cache
from typing import Any


class PickledOnce:
    """For a frozen dataclass of plain data that grows with the columns. Its copies in a process are one object."""

    @cached_property
    def _pickled(self) -> bytes:
        values = {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]
        return zlib.compress(pickle.dumps((type(self), values), pickle.HIGHEST_PROTOCOL), 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._pickled,)


@lru_cache(maxsize=32)
def _unpickled(pickled: bytes) -> PickledOnce:
    kind, values = pickle.loads(zlib.decompress(pickled))
    copy = object.__new__(kind)
    vars(copy).update(values, _pickled=pickled)
    return copy
