"""A sparse step cannot be reverted, so entries that could spoil its rows are refused beforehand."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from slicebeam._base.text import quote
from slicebeam._columns.types import NUMPY_TYPES, ValueType
from slicebeam._steps.entries import RowEntry, shared_cells
from slicebeam._steps.operators.sparse.table import SparseSpec
from slicebeam.bigtable._layout.key_overlap import could_collide
from slicebeam.bigtable._layout.key_template import KeyTemplate
from slicebeam.bigtable._layout.row_layout import RowLayout
from slicebeam.errors import JobError


def check_entry(sparse: SparseSpec, entry: RowEntry, entries: Sequence[RowEntry]) -> None:
    if not isinstance(entry.layout.key, KeyTemplate):
        raise JobError('the rows of a sparse table need a key template.\nGive this entry a "key".')
    _check_largest_id(sparse, entry.layout)
    for other in _rivals(entry, entries):
        if other.query != sparse.query and _key_form(other.layout) == _key_form(entry.layout):
            raise JobError("\n".join(_spoils(other.layout, "would")))


def overlap_warnings(
    sparse: SparseSpec, rows: Sequence[RowEntry], types: Mapping[str, ValueType]
) -> Iterator[str]:
    """Two different templates make the same key only for certain values, which the job may never have."""
    for entry in rows:
        for other in _rivals(entry, rows) if entry.query == sparse.query else ():
            one, two = entry.layout.key, other.layout.key
            if (
                isinstance(one, KeyTemplate)
                and isinstance(two, KeyTemplate)
                and could_collide(one, two, types)
            ):
                cause, remedy = _spoils(other.layout, "could, for some values,")
                yield f"sparse: {cause} {remedy}"


def _check_largest_id(sparse: SparseSpec, layout: RowLayout) -> None:
    largest = np.array([np.iinfo(NUMPY_TYPES[sparse.id_type.name]).max], np.uint64)
    columns = next(sparse.batches(largest, np.zeros((1, sparse.width or 1), np.float32), largest)).columns
    for fault in layout.faults(columns, layout.keys(columns)):
        raise JobError(f"for id {largest[0]}, {fault.reason}.\n{fault.remedy}")


def _rivals(own: RowEntry, rows: Sequence[RowEntry]) -> list[RowEntry]:
    """The entries that could touch its cells. The duplicate check would not notice, since it sees only one run."""
    return [
        other for other in rows if other is not own and (other.layout.deletes or shared_cells(own, other))
    ]


def _key_form(layout: RowLayout) -> tuple[str, int | None]:
    return re.sub(r"\{[^{}]*\}", "{}", layout.key.text), layout.key.salt


def _spoils(rival: RowLayout, surely: str) -> tuple[str, str]:
    return (
        f"the entry with the key {quote(rival.key.text)} {surely} {'delete' if rival.deletes else 'write'} cells "
        "of the sparse table, which would then differ from the stored one.",
        f"Give it another key prefix{'' if rival.deletes else ', family or qualifier'}.",
    )
