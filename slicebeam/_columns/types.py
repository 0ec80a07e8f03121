"""The types of outputs, and how Arrow and NumPy hold them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

# Strings have 64-bit offsets throughout, so that no join of columns can overflow.
ARROW_TYPES: dict[str, pa.DataType] = {
    "int32": pa.int32(),
    "int64": pa.int64(),
    "uint64": pa.uint64(),
    "bool": pa.bool_(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.large_string(),
    "bytes": pa.large_binary(),
    # Canonical JSON text. A column alone does not tell it from a string.
    "json": pa.large_string(),
}
NUMPY_TYPES: dict[str, np.dtype[Any]] = {
    "int32": np.dtype(np.int32),
    "int64": np.dtype(np.int64),
    "uint64": np.dtype(np.uint64),
    "bool": np.dtype(bool),
    "float": np.dtype(np.float32),
    "double": np.dtype(np.float64),
}
TYPE_NAMES = {arrow: name for name, arrow in ARROW_TYPES.items() if name != "json"}
# Columns that every source has.
FILE_COLUMN, ROW_COLUMN = "_file", "_row"
# In an Arrow field's metadata. It tells a list from vectors of one length, and JSON from a string.
_SHAPE_KEY = b"slicebeam.type"


@dataclass(frozen=True)
class ValueType:
    """What one row of a column holds: a value; with `width`, that many; or as a list, any number."""

    name: str
    width: int | None = None
    is_list: bool = False

    def __str__(self) -> str:
        return self.name if self.is_scalar else f"{self.name}[{self.width or ''}]"

    @property
    def is_scalar(self) -> bool:
        return self.width is None and not self.is_list

    @property
    def is_text(self) -> bool:
        return self.name in ("string", "bytes", "json")

    @property
    def is_integer(self) -> bool:
        return self.name in ("int32", "int64", "uint64")

    @property
    def is_float(self) -> bool:
        return self.name in ("float", "double")

    @property
    def arrow(self) -> pa.DataType:
        value = ARROW_TYPES[self.name]
        if self.is_list:
            return pa.large_list(value)
        return value if self.width is None else pa.list_(value, self.width)

    def field(self, name: str) -> pa.Field:
        """A field from which `marked_in` gives this type back, where the Arrow type alone would not."""
        is_ambiguous = self.is_list or self.name == "json"
        return pa.field(name, self.arrow, metadata={_SHAPE_KEY: self.name} if is_ambiguous else None)

    @classmethod
    def marked_in(cls, field: pa.Field) -> "ValueType | None":
        name = (field.metadata or {}).get(_SHAPE_KEY, b"").decode(errors="replace")
        kind = cls(name, is_list=name != "json")
        return kind if name in ARROW_TYPES and kind.arrow == field.type else None

    @classmethod
    def of(cls, column: pa.Array) -> "ValueType":
        """The type of a column that is already in one of our Arrow types."""
        if pa.types.is_fixed_size_list(column.type):
            return cls(TYPE_NAMES[column.type.value_type], column.type.list_size)
        if pa.types.is_large_list(column.type):
            return cls(TYPE_NAMES[column.type.value_type], is_list=True)
        return cls(TYPE_NAMES[column.type])


def has_lists_or_json(types: Iterable[ValueType]) -> bool:
    """A stored file with such a type takes a later format version, so that no older release misreads it."""
    return any(kind.is_list or kind.name == "json" for kind in types)


@dataclass(frozen=True)
class Output:
    """A tensor called `name`, taken from the source's `column`."""

    name: str
    column: str
    type: ValueType
    required: bool = False
    # Whether it is null where a file, or a record of results, lacks its column.
    optional: bool = False
