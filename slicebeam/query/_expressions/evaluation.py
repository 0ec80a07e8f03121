"""Runs expressions over many rows at once, and tells on which rows they fail."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam._base.text import quote
from slicebeam._columns import arrays
from slicebeam.query._expressions import engine
from slicebeam.query._expressions.inputs import Input

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Cursor

# Takes a row's index, the cause and the remedy.
OnFailure = Callable[[int, str, str], None]

# Asking DuckDB why a row failed costs a query, and only the first reject's remedy is ever shown.
_EXPLAINED_ROWS = 4
_REMEDY = (
    "Correct the value, wrap the part that fails in TRY(...) to get a null, or allow it with max_rejected."
)


@dataclass(frozen=True)
class Expression:
    """One that `binding` has accepted."""

    # What a reject calls it.
    subject: str
    sql: str
    inputs: tuple[Input, ...]
    # Of its result.
    type: pa.DataType


def guarded(sql: str) -> str:
    """A struct that is null where the expression fails, which tells a failure from a result of null."""
    return f"TRY({{'value': {sql}}})"


class Evaluator:
    def __init__(self, cursor: "Cursor", expressions: Sequence[Expression]) -> None:
        self._cursor, self._expressions = cursor, expressions
        self._explained = 0
        duckdb = engine.library()
        self._no_memory = duckdb.OutOfMemoryException
        self._row_errors = duckdb.DataError, duckdb.ProgrammingError, duckdb.NotSupportedError

    def evaluate(self, rows: pa.Table, on_failure: OnFailure) -> tuple[list[pa.Array], NDArray[np.bool_]]:
        """Returns each expression's column, and True for each row on which none failed."""
        parts, is_sound = [], np.ones(len(rows), bool)
        for start, results in self._parts(rows, 0, self._expressions):
            valid = np.array([arrays.validity(result) for result in results])
            for row in np.flatnonzero(~valid.all(axis=0)).tolist():
                failed = self._expressions[int(valid[:, row].argmin())]
                on_failure(start + row, *self._explain(failed, rows, start + row))
                is_sound[start + row] = False
            parts.append([result.flatten()[0] for result in results])
        columns = [one[0] if len(one) == 1 else pa.concat_arrays(one) for one in zip(*parts, strict=True)]
        return [_as(one, column) for one, column in zip(self._expressions, columns, strict=True)], is_sound

    def _parts(
        self, rows: pa.Table, start: int, expressions: Sequence[Expression]
    ) -> Iterator[tuple[int, list[pa.Array]]]:
        """Yields the results of consecutive rows. TRY lets a few errors pass, whose rows are found by halving."""
        try:
            results = self._select(rows, ", ".join(guarded(one.sql) for one in expressions))
        except self._row_errors:
            results = None
        if results is not None:
            yield start, [one.chunk(0) if one.num_chunks == 1 else one.combine_chunks() for one in results]
        elif half := len(rows) // 2:
            yield from self._parts(rows[:half], start, expressions)
            yield from self._parts(rows[half:], start + half, expressions)
        elif len(expressions) > 1:
            yield start, [next(self._parts(rows, start, [one]))[1][0] for one in expressions]
        else:
            empty = self._select(rows[:0], guarded(expressions[0].sql))[0]
            yield start, [pa.nulls(1, empty.type)]

    def _select(self, rows: pa.Table, sql: str) -> list[pa.ChunkedArray]:
        try:
            return self._cursor.from_arrow(rows).project(sql).to_arrow_table().columns
        except self._no_memory as error:
            raise MemoryError from error

    def _explain(self, expression: Expression, rows: pa.Table, row: int) -> tuple[str, str]:
        values = [f"{quote(one.column)} is {_shown(rows[one.column][row])}" for one in expression.inputs]
        cause = f"{expression.subject} fails" + (f" when {' and '.join(values)}" if values else "")
        if self._explained < _EXPLAINED_ROWS:
            self._explained += 1
            try:
                self._select(rows[row : row + 1], expression.sql)
            except self._row_errors as error:
                return cause, f"DuckDB says: {engine.complaint(error)}. {_REMEDY}"
        return cause, _REMEDY


def _as(expression: Expression, column: pa.Array) -> pa.Array:
    """DuckDB hands over JSON as plain text."""
    return expression.type.wrap_array(column) if isinstance(expression.type, pa.JsonType) else column


def _shown(value: pa.Scalar) -> str:
    with suppress(OverflowError, ValueError):
        plain = value.as_py()
        if plain is None or isinstance(plain, int | float):
            return "null" if plain is None else str(plain).lower()
        return quote(plain if isinstance(plain, bytes) else str(plain))
    return "a time beyond the year 9999"
