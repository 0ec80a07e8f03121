"""The job's `csv` keys, which settle what a file does not tell."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    separator: str | None = None
    encoding: str | None = None
    quotes: bool = True
    header_line: int | None = None
    names: Sequence[str] | None = None
    skip_rows: int = 0
    total_row: str | None = None
    decimal: str | None = None
    dates: str | None = None
    nulls: Sequence[str] = ("",)
    leading_zeros: str = "keep"
