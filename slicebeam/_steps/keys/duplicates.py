"""Compares the keys of one partition of the hashes, by their real bytes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slicebeam._columns import arrays
from slicebeam._steps.entries import RowEntry, rival_entries
from slicebeam._steps.exchange.records import Records


@dataclass(frozen=True, order=True)
class Clash:
    """Two rows that may not both be written, each as (entry, row of its query), and how many more there are."""

    later: tuple[int, int]
    earlier: tuple[int, int]
    key: bytes
    count: int


@dataclass(frozen=True)
class Findings:
    clashes: list[Clash]
    # The fields of key records.
    superseded: NDArray[Any]
    erased: NDArray[Any]


class KeyComparison:
    """Takes a partition's key records in input order, with rows counted within their query.

    All rows with one key fall into one partition, which may then be far larger than expected. So whenever too
    much is held, the rows that a later row repeats are settled and dropped.
    """

    def __init__(self, entries: Sequence[RowEntry], dtype: np.dtype[Any], expected_bytes: int) -> None:
        self._entries, self._dtype = entries, dtype
        self._held: list[Records] = []
        self._size, self._limit = 0, 2 * expected_bytes
        self._dropped = np.empty(0, np.intp)

    def compare(self, batches: Iterable[Records]) -> Iterator[Findings]:
        for batch in batches:
            self._held.append(batch)
            self._size += batch.nbytes
            if self._size > self._limit:
                ordered = _OrderedKeys(self._entries, Records.concat(self._dtype, self._held))
                yield Findings(list(ordered.repeats()), ordered.records[ordered.superseded], batch.fields[:0])
                self._held = [ordered.without_repeats()]
                self._size = self._held[0].nbytes
                self._limit = max(self._limit, 2 * self._size)
        held = Records.concat(self._dtype, self._held)
        suspects = _may_repeat(held["hash"])
        ordered = _OrderedKeys(self._entries, held.take(suspects))
        self._held, self._dropped = [held], suspects[ordered.order[ordered.superseded]]
        clashes = [*ordered.repeats(), *ordered.rivals()]
        # A runner may run a task twice at once. If a deleted row were written, the later twin could revive it.
        deleted = ordered.deleted()
        unsent, erased = ordered.superseded | deleted, ordered.followed_by_null() | deleted
        yield Findings(clashes, ordered.records[unsent], ordered.records[erased])

    def kept(self) -> Records:
        """After `compare`: the records that no later one supersedes."""
        (held,) = self._held
        is_kept = np.ones(len(held), bool)
        is_kept[self._dropped] = False
        return held.where(is_kept)


class _OrderedKeys:
    """Key records sorted by key, entry, event time and row, so that rows which repeat each other are neighbours."""

    def __init__(self, entries: Sequence[RowEntry], given: Records) -> None:
        records, keys = given.fields, given.strings.dictionary_encode()
        ids = arrays.to_numpy(keys.indices)
        self.order = order = np.lexsort((records["row"], records["time"], records["entry"], ids))
        self.records, self._ids, self._keys = records.take(order), ids[order], keys.dictionary
        self._entries, self._entry, time = entries, self.records["entry"], self.records["time"]
        self._same_series = (self._ids[1:] == self._ids[:-1]) & (self._entry[1:] == self._entry[:-1])
        repeated = np.zeros(len(ids), bool)
        policies = np.array([rows.duplicates for rows in entries], str)
        # Under "latest", a row's time is its rank, and does not make it another version.
        is_ranked = (policies == "latest")[self._entry]
        repeated[:-1] = self._same_series & ((time[1:] == time[:-1]) | is_ranked[1:])
        self.superseded = repeated & ((policies == "last")[self._entry] | is_ranked)
        self._refused = repeated & (policies == "error")[self._entry]

    def without_repeats(self) -> Records:
        kept = ~(self.superseded | self._refused)
        return Records(self.records[kept], self._keys.take(arrays.from_numpy(self._ids[kept])))

    def repeats(self) -> Iterator[Clash]:
        """Within one entry that allows no duplicates."""
        refused = np.flatnonzero(self._refused)
        return self._clash(refused, refused + 1)

    def rivals(self) -> Iterator[Clash]:
        """Between two entries that write the same cell."""
        for pair in rival_entries(self._entries):
            ones, others = (np.flatnonzero(self._entry == number) for number in pair)
            _, in_ones, in_others = np.intersect1d(self._ids[ones], self._ids[others], return_indices=True)
            yield from self._clash(ones[in_ones], others[in_others])

    def deleted(self) -> NDArray[np.bool_]:
        """The rows to write whose key another entry deletes."""
        deletes = np.array([rows.layout.deletes for rows in self._entries], bool)[self._entry]
        return ~deletes & np.isin(self._ids, self._ids[deletes])

    def followed_by_null(self) -> NDArray[np.bool_]:
        return _followed_by_null(self.records["has_null"] & ~self.superseded, self._same_series)

    def _clash(self, earlier: NDArray[np.intp], later: NDArray[np.intp]) -> Iterator[Clash]:
        if len(later):
            rows = self.records["row"]
            first = np.lexsort((rows[later], self._entry[later]))[0]
            one, other = ((int(self._entry[at]), int(rows[at])) for at in (later[first], earlier[first]))
            yield Clash(one, other, self._keys[int(self._ids[later[first]])].as_py(), len(later))


def _may_repeat(hashes: NDArray[np.uint32]) -> NDArray[np.intp]:
    """The indices of the hashes that may occur twice."""
    ordered = np.sort(hashes)
    # A table of the low bits lets through few others, and is far quicker than a search.
    is_shared = np.zeros(1 << 22, bool)
    is_shared[ordered[1:][ordered[1:] == ordered[:-1]] % len(is_shared)] = True
    return np.flatnonzero(is_shared[hashes % len(is_shared)])


def _followed_by_null(has_null: NDArray[np.bool_], same_series: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """True where a later row with the same key and entry has a null."""
    if not has_null.any():
        return has_null
    series = np.concatenate([[0], np.cumsum(~same_series)])
    last_null = np.full(series[-1] + 1, -1)
    np.maximum.at(last_null, series[has_null], np.flatnonzero(has_null))
    return np.arange(len(series)) < last_null[series]
