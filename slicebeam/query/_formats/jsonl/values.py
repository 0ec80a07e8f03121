"""What the values at one place in JSON records have been, and so which type holds them."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slicebeam._columns import arrays
from slicebeam._columns.types import ValueType
from slicebeam.query._formats.arrow_columns import common_width
from slicebeam.query._formats.common_type import ONLY_NULLS
from slicebeam.query._formats.jsonl import by_line
from slicebeam.query._interface.file_format import (
    MAX_NESTING,
    OpenRequest,
    Unusable,
)

# An inner object with more keys than this is a map, and is taken whole.
_MOST_KEYS = 1_000
_KINDS = {
    **dict.fromkeys([int, float, by_line.NotFinite], "number"),
    str: "string",
    bool: "bool",
    list: "list",
    dict: "object",
}


class Values:
    """What has been seen at one place in the records."""

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self.kinds: Counter[str] = Counter()
        self.least = self.most = 0
        self.has_fractions = False
        # Of the objects here, until they turn out to be maps; and of the lists.
        self.fields: dict[str, Values] | None = {} if depth < MAX_NESTING else None
        self.items: Values | None = None
        self.lengths: Counter[int] = Counter()

    @property
    def kind(self) -> str | None:
        """The commonest. Values of another kind become rejects, and do not cost the column its type."""
        return max(self.kinds, key=self.kinds.__getitem__, default=None)

    def see(self, values: list[Any]) -> None:
        by_type: dict[type, list[Any]] = {
            own: [one for one in values if type(one) is own]
            for own in dict.fromkeys(map(type, values))
            if own in _KINDS
        }
        for own, found in by_type.items():
            self.kinds[_KINDS[own]] += len(found)
        if integers := by_type.get(int):
            self.least, self.most = min(self.least, min(integers)), max(self.most, max(integers))
        self.has_fractions |= float in by_type or by_line.NotFinite in by_type
        if (lists := by_type.get(list)) and self.depth < MAX_NESTING:
            self.lengths.update(map(len, lists))
            self.items = self.items or Values(self.depth + 1)
            self.items.see([item for one in lists for item in one])
        if dict in by_type and self.fields is not None:
            by_key: dict[str, list[Any]] = {}
            for one in by_type[dict]:
                for key, value in one.items():
                    by_key.setdefault(key, []).append(value)
            for key, found in by_key.items():
                self.fields.setdefault(key, Values(self.depth + 1)).see(found)
            if self.depth and len(self.fields) > _MOST_KEYS:
                self.fields = None

    def arrow(self) -> pa.DataType:
        """The type in which Arrow parses a block only if that tells nothing new but counts."""
        if self.kind == "object":
            return pa.struct([(key, one.arrow()) for key, one in (self.fields or {}).items()])
        if self.kind == "list":
            return pa.list_(self.items.arrow() if self.items else pa.null())
        if self.kind == "number":
            return pa.float64() if self.has_fractions else pa.int64() if self.most < 2**63 else pa.uint64()
        return {"string": pa.string(), "bool": pa.bool_(), None: pa.null()}[self.kind]

    def count(self, column: pa.Array) -> None:
        """Sees a column of the type `arrow()`."""
        if (kind := self.kind) is None:
            return
        self.kinds[kind] += len(column) - column.null_count
        if pa.types.is_int64(column.type):
            self.least = min(self.least, pc.min(column).as_py() or 0)
        elif kind == "object":
            for one, inner in zip((self.fields or {}).values(), column.flatten(), strict=True):
                one.count(inner)
        elif kind == "list" and self.items:
            lengths, counts = np.unique(
                arrays.to_numpy(column.value_lengths().drop_null()), return_counts=True
            )
            self.lengths.update(dict(zip(lengths.tolist(), counts.tolist(), strict=True)))
            self.items.count(column.flatten())

    def columns(self, above: str = "") -> Iterator[tuple[str, "Values"]]:
        """Everything within the objects here, by dotted name."""
        for key, one in (self.fields or {}).items():
            yield above + key, one
            if one.kind == "object":
                yield from one.columns(f"{above}{key}.")

    def type(self, request: OpenRequest) -> ValueType | Unusable:
        if self.kind == "object" or (
            self.kind == "list" and (not self.items or self.items.kind in ("list", "object"))
        ):
            return ValueType("json")
        if self.kind == "list" and self.items:
            item = self.items.type(request)
            width = common_width(self.lengths, request)
            name = item.name if isinstance(item, ValueType) else ""
            return ValueType(name, width or None, is_list=not width)
        if self.kind != "number":
            return ValueType(self.kind) if self.kind else ONLY_NULLS
        if self.has_fractions:
            return ValueType("double")
        if self.least >= -(2**63) and self.most < 2**63:
            return ValueType("int64")
        # As digits, no integer is rounded.
        return ValueType("uint64" if self.least >= 0 and self.most < 2**64 else "string")
