"""Chooses one type for a column that different files store with different types."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import reduce

from slicebeam._base.text import quote
from slicebeam._columns.types import ValueType
from slicebeam.query._interface.file_format import Unusable

ONLY_NULLS = Unusable("holds only nulls, of no type", needs_type=True)
# In each chain, a type can hold the values of those before it, though it may still refuse a single value.
_WIDER = (
    ("int32", "int64", "uint64"),
    ("float", "double"),
    ("int32", "int64", "double"),
    ("string", "bytes"),
)
_LONG_FORMS = {"int32": "int64", "float": "double"}


@dataclass(frozen=True)
class StoredColumn:
    """A column as one file stores it."""

    file: str
    type: ValueType | Unusable
    has_values: bool


def common_type(stored: Collection[StoredColumn]) -> ValueType | Unusable:
    """Returns the widest type. Files with no value in the column are ignored, as writers guess its type there."""
    if any(isinstance(one.type, ValueType) and one.type.is_list for one in stored):
        stored = [replace(one, type=_without_width(one.type)) for one in stored]
    types = [one.type for one in stored]
    filled = [one for one in stored if one.has_values and one.type != ONLY_NULLS]
    if not filled:
        usable = [kind for kind in types if isinstance(kind, ValueType)]
        if not usable:
            return next((kind for kind in types if kind != ONLY_NULLS), ONLY_NULLS)
        return reduce(lambda one, other: _wider(one, other) or one, usable)
    common, file = filled[0].type, filled[0].file
    for one in filled:
        if isinstance(common, Unusable) or isinstance(one.type, Unusable):
            return common if isinstance(common, Unusable) else one.type
        if (wider := _wider(common, one.type)) is None:
            return Unusable(
                f"is {common} in one file and {one.type} in another ({quote(file)} and {quote(one.file)})"
            )
        common, file = wider, file if wider == common else one.file
    if isinstance(common, Unusable):
        return common
    # A schema that has grown to 64 bits counts even while it is empty, so that cells keep their size.
    grown = replace(common, name=_LONG_FORMS.get(common.name, common.name))
    return grown if grown in types else common


def _without_width(kind: ValueType | Unusable) -> ValueType | Unusable:
    return ValueType(kind.name, is_list=True) if isinstance(kind, ValueType) and kind.width else kind


def _wider(one: ValueType, other: ValueType) -> ValueType | None:
    if one == other:
        return one
    for chain in _WIDER:
        if replace(one, name=other.name) == other and one.name in chain and other.name in chain:
            return replace(one, name=max(one.name, other.name, key=chain.index))
    return None
