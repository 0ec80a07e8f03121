"""Parses the cells of one column of one CSV file.

A cell's meaning never depends on which block it is read in. Where the cell alone is ambiguous, as 1,234 or
01/02/2024 is, the other cells decide, counted from the start of the file.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slicebeam._base.text import quote
from slicebeam._columns import arrays, byte_strings
from slicebeam._columns.time_columns import warn_of_nanoseconds
from slicebeam._columns.types import ARROW_TYPES, NUMPY_TYPES
from slicebeam.query._formats.csv.rows import CsvFile
from slicebeam.query._formats.csv.votes import (
    Votes,
    are_plain_numbers,
    commonest,
    decimal_votes,
    have_plain_points,
    order_votes,
    time_votes,
)
from slicebeam.query._formats.text import numbers, times
from slicebeam.query._formats.text.spelling import (
    ARROW_FALSE,
    ARROW_TRUE,
    FALSE,
    SHORT_FALSE,
    SHORT_TRUE,
    TRUE,
    Mask,
    among,
    matches,
    only,
    text_column,
)

# These mean null, in upper or lower case, in every column that is not text.
_NULLS = ("", "na", "n/a", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none", "nil", "\\n", "-")
_KINDS = {"int32": "int64", "float": "double", "bytes": "string"}
_PHONE_NUMBER = r"\+\d{7,}"
_UNFIT = 'Correct the value, or under "outputs" give the column a type that holds it or leave it out.'


@dataclass(frozen=True)
class Parsed:
    values: pa.Array
    # `unfit` marks the cells that could not be parsed. `unclear` marks those of them that have two readings.
    unfit: Mask
    unclear: Mask


class ColumnParser:
    def __init__(self, table: CsvFile, index: int) -> None:
        self._table, self._index, self._options = table, index, table.options

    def kind(self, type_name: str) -> str:
        """Returns the kind of value to parse for an output of this type. `casting` narrows it afterwards."""
        if type_name == "int64" and self._holds_times:
            return "time"
        return _KINDS.get(type_name, type_name)

    def arrow_type(self, type_name: str) -> pa.DataType | None:
        """Returns the type in which Arrow's CSV reader may parse the column itself, or None if it must stay text."""
        kind = _KINDS.get(type_name, type_name)
        if kind == "bool":
            return pa.bool_() if set(self._cells) <= {*ARROW_TRUE, *ARROW_FALSE, ""} else None
        if kind == "double":
            return pa.float64() if self._early_mark == "." else None
        is_integer = kind in ("int64", "uint64") and (
            are_plain_numbers(self._cells) or commonest(time_votes(self._sample)) == "number"
        )
        return ARROW_TYPES[kind] if is_integer else None

    def parse(self, texts: pa.Array, kind: str, guessing: bool = False) -> Parsed:
        """Parses the cells as this kind. When `guessing` a type, only unambiguous spellings are accepted."""
        unfit, unclear = np.zeros(len(texts), bool), np.zeros(len(texts), bool)
        if words := [word for word in self._options.nulls if word]:
            texts = only(texts, ~among(texts, words))
        if kind == "string":
            return Parsed(texts, unfit, unclear)
        quick = self._parse_fast(texts, kind)
        if quick.null_count == texts.null_count:
            return Parsed(quick, unfit, unclear)
        valid = arrays.validity(quick).copy()
        rows = np.flatnonzero(arrays.validity(texts) & ~valid)
        # Each spelling is worked out once.
        rest = texts.take(arrays.from_numpy(rows)).dictionary_encode()
        spellings, which = without_nulls(rest.dictionary), arrays.to_numpy(rest.indices)
        if spellings.null_count == len(spellings):
            return Parsed(quick, unfit, unclear)
        found, fits, doubts = self._parse_slow(spellings, kind, guessing)
        values = arrays.to_numpy(quick).copy()
        values[rows], valid[rows], unclear[rows] = found[which], fits[which], doubts[which]
        unfit[rows] = (arrays.validity(spellings) & ~fits)[which]
        return Parsed(arrays.with_validity(arrays.from_numpy(values), valid), unfit, unclear)

    def explain(self, text: str, kind: str, type_name: str) -> tuple[str, str]:
        """Returns why a cell is unfit, worded to follow the column's name, and the remedy."""
        held, cell = f"holds {quote(text)}", text_column([text.strip()])
        if kind == "time":
            return f"{held}, which is not a date as its other values are", _UNFIT
        is_padded = self._options.leading_zeros == "keep" and matches(cell, r"[-+]?0\d+")[0]
        if is_padded and kind != "bool":
            return (
                f"{held}, whose leading zeros {type_name} would lose",
                'Make the output a string, or set leading_zeros: drop under "csv".',
            )
        return f"{held}, which {type_name} cannot hold" + ("" if kind == "bool" else " exactly"), _UNFIT

    def _parse_fast(self, texts: pa.Array, kind: str) -> pa.Array:
        """Parses with Arrow's casts the cells for which they agree with `_parse_slow`. Other rows are null."""
        if kind == "time":
            found = times.iso_times(texts)
            found = times.iso_times(without_nulls(texts)) if found is None else found
            return pa.nulls(len(texts), pa.int64()) if found is None else found
        if kind != "bool" and (kind != "double" or self._reads_points(texts)):
            plain = numbers.plain_rows(texts)
            with suppress(pa.ArrowInvalid):
                candidates = texts if plain.all() else arrays.with_validity(texts, plain)
                candidates[:16].cast(ARROW_TYPES[kind])  # A cast that fails is slow.
                values = candidates.cast(ARROW_TYPES[kind])
                if kind == "double":
                    return only(values, np.abs(arrays.to_numpy(values)) < numbers.EXACT_BELOW)
                return values
        zeros = arrays.from_numpy(np.zeros(len(texts), NUMPY_TYPES[kind]))
        return arrays.with_validity(zeros, np.zeros(len(texts), bool))

    def _parse_slow(self, texts: pa.Array, kind: str, guessing: bool) -> tuple[NDArray[Any], Mask, Mask]:
        """Parses any spelling. Returns the values, which rows have one, and which rows are ambiguous."""
        if kind == "time":
            if not guessing and matches(texts, times.WITH_NANOSECONDS).any():
                name = self._table.layout.names[self._index]
                warn_of_nanoseconds(f"{self._table.text.path}: column {quote(name)}", name)
            return times.parse_times(texts, lambda: self._date_order)
        if kind == "bool":
            lower = pc.ascii_lower(texts)
            true = among(lower, TRUE if guessing else TRUE + SHORT_TRUE)
            false = among(lower, FALSE if guessing else FALSE + SHORT_FALSE)
            return true, true | false, np.zeros(len(texts), bool)
        if self._options.leading_zeros == "keep":
            texts = only(texts, ~matches(texts, numbers.ZERO_PADDED))
        if guessing:
            texts = only(texts, ~matches(texts, _PHONE_NUMBER))
        plain, unclear = numbers.plain_numbers(texts, lambda: self._decimal)
        if kind == "double":
            return *numbers.to_doubles(plain, refuse_large=guessing), unclear
        return *numbers.to_integers(plain, kind, only_digits=guessing), unclear

    def _reads_points(self, texts: pa.Array) -> bool:
        has_point = (np.frombuffer(byte_strings.data(texts), np.uint8) == ord(".")).any()
        return not has_point or self._decimal == "."

    @cached_property
    def _decimal(self) -> str | None:
        """The decimal mark, or None if it is unknown.

        Without other evidence, 1.234 in a comma-separated file has a decimal point, and "1,234" stays ambiguous.
        """
        mark = self._early_mark or self._majority(decimal_votes)
        if mark or self._table.layout.separator != "," or self._answers_in_all_columns(decimal_votes):
            return mark
        return (
            None if self._majority(lambda texts: {",": int(matches(texts, r".*\d,\d{3}\D?").sum())}) else "."
        )

    @cached_property
    def _early_mark(self) -> str | None:
        """The decimal mark according to the job or the first rows, without reading further."""
        if self._options.decimal or have_plain_points(self._cells):
            return self._options.decimal or "."
        if told := commonest(decimal_votes(self._sample)):
            return told
        others = self._answers_in_all_columns(decimal_votes)
        # Between commas, a neighbour's "1,5" may be a list, which must not turn 1.234 into 1234.
        return others.pop() if len(others) == 1 and others != {self._table.layout.separator} else None

    @cached_property
    def _date_order(self) -> str | None:
        if told := self._options.dates or self._majority(order_votes):
            return told
        others = self._answers_in_all_columns(order_votes)
        return others.pop() if len(others) == 1 else None

    @cached_property
    def _holds_times(self) -> bool:
        return not are_plain_numbers(self._cells) and self._majority(time_votes) == "time"

    def _majority(self, votes: Votes) -> str | None:
        """Returns the commonest answer in the sample, or else in the first block that gives any answer."""
        later = (
            pc.utf8_trim_whitespace(rows.columns[self._index]) for rows in self._table.rows([self._index])
        )
        return next(filter(None, (commonest(votes(texts)) for texts in chain([self._sample], later))), None)

    @cached_property
    def _cells(self) -> list[str]:
        return [row[self._index].strip() for row in self._table.layout.sample]

    @cached_property
    def _sample(self) -> pa.Array:
        return text_column(self._cells)

    def _answers_in_all_columns(self, votes: Votes) -> set[str]:
        """The answers in the first rows of every column."""
        if votes not in self._table.answers:
            cells = text_column({cell.strip() for row in self._table.layout.sample for cell in row})
            self._table.answers[votes] = {answer for answer, count in votes(cells).items() if count}
        return set(self._table.answers[votes])


def doubt(text: str, kind: str) -> tuple[str, str]:
    """Returns why a cell is ambiguous, worded to follow its column's name, and the option that settles it."""
    if kind == "time":
        ways, keys = "the day or the month may come first", "dates: day_first or dates: month_first"
    else:
        ways, keys = "the mark may start the decimals or group thousands", 'decimal: "." or decimal: ","'
    return f"holds {quote(text)}, in which {ways}", f"set {keys}"


def without_nulls(texts: pa.Array) -> pa.Array:
    """Trims the cells, and makes null those that spell a null, such as N/A."""
    trimmed = pc.utf8_trim_whitespace(texts)
    return only(trimmed, ~among(pc.ascii_lower(trimmed), _NULLS))
