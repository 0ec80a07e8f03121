"""How row keys spread over tablets while they are written, and whether one tablet would take them all."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slicebeam._base.text import quote
from slicebeam._columns.types import ValueType
from slicebeam.bigtable._layout.row_layout import RowKey

SAMPLED_KEYS = 4_096
_RANGES, _MOST_STRETCHES, _STRETCH_KEYS = 8, 32, 16
# Fewer keys than this may be in order by chance.
_FEWEST_KEYS = 32

_ID_WORDS = {"id", "uid", "uuid", "guid", "key", "pk", "sku"}
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "day", "year", "at", "created", "updated"}
# The years 1990 to 2100: in ms, us and ns, which little else resembles; and as seconds, 20240131 or a year.
_EPOCH_COUNTS = [(631_152_000 * 1000**power, 4_102_444_800 * 1000**power) for power in (1, 2, 3)]
_CALENDAR_NUMBERS = [(631_152_000, 4_102_444_800), (1990_01_01, 2100_01_01), (1990, 2100)]


@dataclass(frozen=True)
class Spread:
    """The keys cut into equal ranges, as tablets would be, and the input into equal stretches."""

    first_keys: list[bytes]
    # By range, then by stretch: the share of the stretch's keys that lie in the range.
    shares: list[list[float]]


def spread(keys: Sequence[bytes]) -> Spread | None:
    """`keys` is a sample in input order. None if there are too few to tell."""
    stretches = min(len(keys) // (_RANGES * _STRETCH_KEYS) * _RANGES, _MOST_STRETCHES)
    if not stretches:
        return None
    sample = np.array(keys, object)
    firsts = np.unique(np.sort(sample)[np.arange(_RANGES) * len(keys) // _RANGES])
    ranges = np.searchsorted(firsts, sample, side="right") - 1
    shares = [np.bincount(one, minlength=len(firsts)) / len(one) for one in np.array_split(ranges, stretches)]
    return Spread(firsts.tolist(), np.transpose(shares).round(3).tolist())


def hot_spot(key: RowKey, keys: Sequence[bytes], first_field: pa.Array) -> str | None:
    """Why these keys, a sample in input order, would be written to one tablet at a time."""
    if key.is_scattered:
        return None
    if is_time(key.fields[0], first_field):
        return f"the key starts with the time {quote(key.fields[0])}"
    if len(keys) < _FEWEST_KEYS:
        return None
    if np.mean([one < other for one, other in pairwise(keys)]) >= 0.9:
        return "the keys ascend"
    if np.mean([one > other for one, other in pairwise(keys)]) >= 0.9:
        return "the keys descend"
    found = spread(keys)
    if found and np.max(found.shares, axis=0).mean() >= 0.75:
        return "neighbouring rows have neighbouring keys"
    return None


def is_id(name: str) -> bool:
    return not _ID_WORDS.isdisjoint(_words(name)[-1:])


def is_time(name: str, values: pa.Array) -> bool:
    """A guess: by now, a stored timestamp is a plain integer."""
    kind = ValueType.of(values)
    if values.null_count == len(values):
        return False
    if kind.is_text:
        return bool(pc.all(pc.match_substring_regex(values, r"^(19|20)\d\d[-/][01]\d[-/][0-3]\d")).as_py())
    if not kind.is_integer or is_id(name):
        return False
    low, high = pc.min(values).as_py(), pc.max(values).as_py()
    spans = _EPOCH_COUNTS + ([] if _TIME_WORDS.isdisjoint(_words(name)) else _CALENDAR_NUMBERS)
    return any(start <= low and high < stop for start, stop in spans)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
