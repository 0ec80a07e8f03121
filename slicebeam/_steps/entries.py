"""A job's `rows` entries as workers see them, and which of them could get in each other's way."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from slicebeam.bigtable._layout.row_layout import RowLayout


@dataclass(frozen=True)
class RowEntry:
    # The number of the query whose outputs it lays out.
    query: int
    layout: RowLayout
    # The job's policy, or "latest" where the layout ranks the rows.
    duplicates: str


def shared_cells(one: RowEntry, other: RowEntry) -> set[str]:
    return set(map(str, one.layout.cells)) & set(map(str, other.layout.cells))


def rival_entries(entries: Sequence[RowEntry]) -> list[tuple[int, int]]:
    """The pairs of entries that would write the same cell if they made the same key."""
    pairs = combinations(range(len(entries)), 2)
    return [(one, other) for one, other in pairs if shared_cells(entries[one], entries[other])]


def compared_entries(entries: Sequence[RowEntry]) -> set[int]:
    """The entries whose keys must be compared across shards."""
    deletes = any(entry.layout.deletes for entry in entries)
    checked = {number for number, entry in enumerate(entries) if deletes or entry.duplicates != "unchecked"}
    return checked.union(*rival_entries(entries))
