"""Finds the few outputs that tell all rows apart, in one pass over the input."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slicebeam._columns import byte_strings
from slicebeam._columns.types import ValueType
from slicebeam.bigtable._table.limits import KEY_BYTES
from slicebeam.pipeline._cli.drafting.row_hashes import RowHashes, combined
from slicebeam.pipeline._cli.hot_keys import is_id, is_time

SEPARATOR = "#"
_MOST_FIELDS, _MOST_CANDIDATES = 4, 24
# Any combination then fits a key, with room for a salt.
_FIELD_BYTES = KEY_BYTES // _MOST_FIELDS - 8
# Longer text is prose, and makes a poor key.
_SHORT_BYTES = 64
# A combination is tried on a few rows first. Rows that disprove one join them, and so weed out its like.
_FIRST_ROWS, _LEARNED_PAIRS, _MOST_FULL_TRIALS = 2_048, 256, 64


@dataclass
class _Candidate:
    number: int
    name: str
    kind: ValueType
    is_time: bool = True
    longest: int = 0
    has_empty: bool = False
    has_separator: bool = False

    @property
    def rank(self) -> tuple[int, int]:
        """The lowest is the likeliest to identify a row by design, and not by chance."""
        if is_id(self.name):
            return 0, len(self.name) > len("uuid")
        if self.longest > _SHORT_BYTES:
            return 3, 0
        return 1 if self.kind.is_text or self.is_time else 2, self.is_time


class KeySearch:
    def __init__(self, types: Mapping[str, ValueType], hashes: RowHashes) -> None:
        fitting = [
            _Candidate(number, name, kind)
            for number, (name, kind) in enumerate(types.items())
            if kind.is_scalar and kind.name not in ("float", "double", "json")
        ]
        self._candidates = sorted(fitting, key=lambda one: not is_id(one.name))
        self._hashes = hashes
        self._rows = 0

    def add(self, columns: Mapping[str, pa.Array]) -> None:
        self._candidates = [one for one in self._candidates if _note(one, columns[one.name])]
        if not self._rows and len(self._candidates) > _MOST_CANDIDATES:
            self._candidates.sort(key=lambda one: (not is_id(one.name), -len(columns[one.name].unique())))
            del self._candidates[_MOST_CANDIDATES:]
        for one in self._candidates:
            self._hashes.append(one.number, columns[one.name])
        self._rows += len(next(iter(columns.values())))

    def fields(self) -> list[str]:
        """The outputs of a unique key, in the key's order, or none."""
        if not self._rows or not self._candidates or self._repeated(self._candidates) is not None:
            return []
        rows, trials = np.arange(min(self._rows, _FIRST_ROWS)), 0
        sample = {one.number: self._hashes.at(one.number, rows) for one in self._candidates}
        for chosen in self._combinations():
            hashes = np.sort(combined([sample[one.number] for one in chosen]))
            if (hashes[1:] == hashes[:-1]).any():
                continue
            if (repeated := self._repeated(chosen)) is None:
                # A time in front would send all new rows to one tablet.
                chosen.sort(key=lambda one: (one.is_time, one.rank[0], one.number))
                return [one.name for one in chosen]
            if (trials := trials + 1) == _MOST_FULL_TRIALS:
                break
            rows = np.union1d(rows, repeated)
            sample = {number: self._hashes.at(number, rows) for number in sample}
        return []

    def _repeated(self, chosen: Sequence[_Candidate]) -> np.ndarray | None:
        pairs = next(self._hashes.repeats([one.number for one in chosen]), None)
        return None if pairs is None else pairs[:_LEARNED_PAIRS]

    def _combinations(self) -> Iterator[list[_Candidate]]:
        ranked = sorted(self._candidates, key=lambda one: (one.rank, one.number))
        yield from ([one] for one in ranked if not one.has_empty)
        for size in range(2, _MOST_FIELDS + 1):
            for chosen in sorted(combinations(ranked, size), key=lambda all_: sum(o.rank[0] for o in all_)):
                # With two, "a#b" and "c" would make the same key as "a" and "b#c".
                if sum(one.has_separator for one in chosen) < 2:
                    yield list(chosen)


def _note(candidate: _Candidate, values: pa.Array) -> bool:
    """Whether it can still be part of a key."""
    if values.null_count:
        return False
    candidate.is_time = candidate.is_time and is_time(candidate.name, values)
    if candidate.kind.is_text:
        sizes = byte_strings.sizes(values)
        candidate.longest = max(candidate.longest, int(sizes.max()))
        candidate.has_empty |= not sizes.all()
        candidate.has_separator |= pc.any(pc.match_substring(values, SEPARATOR)).as_py()
    return candidate.longest <= _FIELD_BYTES
