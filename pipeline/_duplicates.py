"""Compares the keys of one partition of the hashes, by their real bytes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam import _columns
from slicebeam.pipeline._key_files import Segment, join_records, read_buckets
from slicebeam.pipeline._run import Rows, rival_entries


class KeySource(NamedTuple):
    path: str
    segment: Segment
    # The number, within its query, of the shard's first row.
    first_row: int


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
    # Key records.
    superseded: NDArray[Any]
    erased: NDArray[Any]


def compare_keys(entries: Sequence[Rows], sources: Sequence[KeySource], buckets: range) -> Findings:
    records, keys = _suspects(sources, buckets)
    ids = _columns.to_numpy(keys.dictionary_encode().indices) if len(keys) else np.empty(0, np.int32)
    order = np.lexsort((records["row"], records["time"], records["entry"], ids))
    records, ids = records.take(order), ids[order]
    entry, time = records["entry"], records["time"]
    same_series = (ids[1:] == ids[:-1]) & (entry[1:] == entry[:-1])
    repeated = np.zeros(len(ids), bool)
    repeated[:-1] = same_series & (time[1:] == time[:-1])
    policies = np.array([rows.duplicates for rows in entries])
    superseded = repeated & (policies == "last")[entry]

    def clash(earlier: NDArray[np.intp], later: NDArray[np.intp]) -> Iterator[Clash]:
        if len(later):
            first = np.lexsort((records["row"][later], entry[later]))[0]
            one, other = ((int(entry[at]), int(records["row"][at])) for at in (later[first], earlier[first]))
            yield Clash(one, other, keys[int(order[later[first]])].as_py(), len(later))

    refused = np.flatnonzero(repeated & (policies == "error")[entry])
    clashes = list(clash(refused, refused + 1))
    for pair in rival_entries(entries):
        ones, others = (np.flatnonzero(entry == number) for number in pair)
        _, in_ones, in_others = np.intersect1d(ids[ones], ids[others], return_indices=True)
        clashes += clash(ones[in_ones], others[in_others])
    deletes = np.array([rows.layout.deletes for rows in entries])[entry]
    erased = ~deletes & np.isin(ids, ids[deletes])
    erased |= _before_a_null(records["has_null"] & ~superseded, same_series)
    return Findings(clashes, records[superseded], records[erased])


def _suspects(sources: Sequence[KeySource], buckets: range) -> tuple[NDArray[Any], pa.Array]:
    """The records whose hash is not theirs alone, with rows counted within the query, and their keys."""
    parts = [read_buckets(source.path, source.segment, buckets) for source in sources]
    hashes = np.sort(np.concatenate([records["hash"] for records, _ in parts]))
    # A table of the low bits lets through few others, and is far quicker than a search.
    is_shared = np.zeros(1 << 22, bool)
    is_shared[hashes[1:][hashes[1:] == hashes[:-1]] % len(is_shared)] = True
    found, keys = [], []
    for (records, own_keys), source in zip(parts, sources, strict=True):
        chosen = np.flatnonzero(is_shared[records["hash"] % len(is_shared)])
        found.append(records.take(chosen))
        found[-1]["row"] += source.first_row
        keys.append(own_keys.take(_columns.from_numpy(chosen)))
    return join_records(found), pa.concat_arrays(keys)


def _before_a_null(has_null: NDArray[np.bool_], same_series: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The rows that a later row of the same key and entry follows with a null."""
    if not has_null.any():
        return has_null
    series = np.concatenate([[0], np.cumsum(~same_series)])
    last_null = np.full(series[-1] + 1, -1)
    np.maximum.at(last_null, series[has_null], np.flatnonzero(has_null))
    return np.arange(len(series)) < last_null[series]
