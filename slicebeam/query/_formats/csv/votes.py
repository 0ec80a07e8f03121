"""What a column's cells say about their own spelling: which decimal mark, which order of dates, times or numbers."""

import re
from collections.abc import Callable, Sequence

import pyarrow as pa

from slicebeam.query._formats.text import numbers, times
from slicebeam.query._formats.text.spelling import matches

# Counts the cells that support each answer to a question, such as which decimal mark the file uses.
Votes = Callable[[pa.Array], dict[str, int]]

_PLAIN = re.compile(r"(?:-?[0-9]++(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?)?")
# A group of thousands would have three digits.
_FRACTION = re.compile(r"\.(?![0-9]{3}(?![0-9]))")


def are_plain_numbers(cells: Sequence[str]) -> bool:
    """If so, `time_votes` has only votes for "number".

    Arrow compiles a pattern anew at each call, which takes longer than reading a small file. This spares it that.
    """
    return any(cells) and all(map(_PLAIN.fullmatch, cells))


def have_plain_points(cells: Sequence[str]) -> bool:
    """If so, `decimal_votes` has only votes for the point."""
    return are_plain_numbers(cells) and any(map(_FRACTION.search, cells))


def commonest(votes: dict[str, int]) -> str | None:
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def decimal_votes(texts: pa.Array) -> dict[str, int]:
    texts = numbers.with_plain_signs(texts)
    point, comma = (matches(texts, r"\+?" + numbers.NUMBERS[mark]) for mark in ".,")
    return {".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())}


def order_votes(texts: pa.Array) -> dict[str, int]:
    return {order: int(matches(texts, pattern).sum()) for order, pattern in times.ORDERS.items()}


def time_votes(texts: pa.Array) -> dict[str, int]:
    is_time = matches(texts, times.SHAPE) & ~matches(texts, r"\d{1,3}(?:\.\d{3})+")
    return {"number": int((matches(texts, r"[-+(]?\d.*") & ~is_time).sum()), "time": int(is_time.sum())}
