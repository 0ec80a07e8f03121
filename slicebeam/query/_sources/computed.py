"""The source of a query with `where` or `expr`: it filters the stored rows, computes columns, and then converts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam._base.sizes import BATCH_BYTES, BATCH_ROWS
from slicebeam._base.text import quote
from slicebeam._columns import arrays, casting
from slicebeam._columns.batch import Batch, Faults, OnReject, Place, Reject, decoded_bytes
from slicebeam._columns.types import Output
from slicebeam.errors import DataError
from slicebeam.query._expressions import engine
from slicebeam.query._expressions.evaluation import Evaluator, Expression
from slicebeam.query._expressions.inputs import Input, input_table
from slicebeam.query._formats import memory
from slicebeam.query._interface.source import Shard, Source, Span
from slicebeam.query._sources.converting import converted

# A query costs about as much as 50,000 rows do, so batches are run together: up to this many, or BATCH_BYTES.
_JOINED_ROWS, _JOINED_BATCHES = 20 * BATCH_ROWS, 500


@dataclass(frozen=True)
class ComputedSource:
    # Gives the other outputs and the expressions' inputs, unconverted and with origins.
    stored: Source
    outputs: tuple[Output, ...]
    # By output.
    expressions: Mapping[str, Expression]
    where: Expression | None = None
    # The same rows as `stored`, with only the inputs of `where`.
    where_inputs: Source | None = None
    lacks_uint64: bool = False
    # False if the launcher found no row, and so no types against which to judge the SQL.
    is_bound: bool = True

    def split(self, shard: Shard, shard_bytes: int) -> list[Shard]:
        return self.stored.split(shard, shard_bytes)

    def read(self, shard: Shard, on_reject: OnReject) -> Iterator[Batch]:
        unless_filtered = _UnlessFiltered(self, shard, on_reject)
        batches: Iterable[Batch] = self.stored.read(shard, unless_filtered.add)
        if not self.is_bound:
            for batch in (one for one in batches if one.rows):
                raise DataError(
                    f"{batch.place(0)}: the input had no rows when the run was planned, so its SQL has no types.\n"
                    "Run the job again once the input is complete."
                )
            return
        try:
            if self.where:
                batches = (_filtered(batch, holds) for batch, holds in self.judge(batches, on_reject))
            for batch, results in self._with_results(batches, list(self.expressions.values()), on_reject):
                columns = {**batch.columns, **dict(zip(self.expressions, results, strict=True))}
                whole = replace(batch, columns=columns)
                yield converted(whole, self.outputs, on_reject, self.lacks_uint64, computed=self.expressions)
        except MemoryError as error:
            memory.raise_at(Place(shard[0].file.path), error)
        if unless_filtered.filtered:
            columns = {output.name: pa.nulls(0, output.type.arrow) for output in self.outputs}
            files = tuple(span.file.path for span in shard)
            yield Batch(columns, files, np.empty((0, 3), np.int64), unless_filtered.filtered)

    def judge(self, batches: Iterable[Batch], on_reject: OnReject) -> Iterator[tuple[Batch, pa.Array]]:
        """The rows on which `where` does not fail, and whether it holds for each."""
        assert self.where
        return ((batch, holds) for batch, [holds] in self._with_results(batches, [self.where], on_reject))

    def _with_results(
        self, batches: Iterable[Batch], expressions: Sequence[Expression], on_reject: OnReject
    ) -> Iterator[tuple[Batch, list[pa.Array]]]:
        """Each batch without the rows on which an expression fails, and each expression's column for it."""
        if not expressions:
            yield from ((batch, []) for batch in batches)
            return
        inputs = {one.column: one for expression in expressions for one in expression.inputs}.values()
        with engine.new_cursor() as cursor:
            evaluator = Evaluator(cursor, expressions)
            for group in _groups(self._with_inputs(batch, inputs, on_reject) for batch in batches):
                yield from _evaluate(evaluator, group, on_reject)

    def _with_inputs(
        self, batch: Batch, inputs: Iterable[Input], on_reject: OnReject
    ) -> tuple[Batch, pa.Table]:
        """The rows whose inputs fit their types, and those inputs."""
        columns, faults = {}, Faults()
        for one in inputs:
            try:
                columns[one.column], misfits = one.convert(batch.columns[one.name], self.lacks_uint64)
            except casting.Mismatch as mismatch:
                raise DataError(
                    f"{batch.place(0).file}: column {quote(one.column)} {mismatch}, but the query's SQL took it "
                    f"for {one.type}, from other rows.\nStore it with one type, or export this file apart."
                ) from None
            for row, cause in misfits.items():
                faults.setdefault(row, (f"column {quote(one.column)} {cause}", "Correct the value."))
        fitting = batch.rejecting(faults, on_reject)
        return fitting, input_table(replace(batch, columns=columns).without(faults).columns, fitting.rows)


class _UnlessFiltered:
    """Passes on the rejects of a reader, but for the rows that `where` leaves out.

    A reader gives nothing of a row with one bad value, so its span is read again for the condition's columns alone.
    """

    def __init__(self, source: ComputedSource, shard: Shard, on_reject: OnReject) -> None:
        self._source, self._on_reject = source, on_reject
        # A database may give other rows, or another order, when it is asked again.
        self._spans = {span.file.path: span for span in shard if span.file.is_file}
        self._path: str | None = None
        self._rows = np.empty(0, np.int64)
        self.filtered = 0

    def add(self, reject: Reject) -> None:
        place = reject.place
        if self._source.where_inputs and not reject.whole_record and place.file in self._spans:
            if place.file != self._path:
                self._path, self._rows = place.file, self._filtered_rows(self._spans[place.file])
            if place.number is not None and self._is_filtered(place.number):
                self.filtered += 1
                return
        self._on_reject(reject)

    def _is_filtered(self, row: int) -> bool:
        at = np.searchsorted(self._rows, row)
        return bool(at < len(self._rows) and self._rows[at] == row)

    def _filtered_rows(self, span: Span) -> NDArray[np.int64]:
        assert self._source.where_inputs
        rows = [np.empty(0, np.int64)]
        batches = self._source.where_inputs.read((span,), lambda _: None)
        for batch, holds in self._source.judge(batches, lambda _: None):
            assert batch.origins is not None
            rows.append(batch.origins[~arrays.to_numpy(holds), 1:].max(axis=1))
        return np.concatenate(rows)


def _filtered(batch: Batch, holds: pa.Array) -> Batch:
    kept = batch.only(arrays.to_numpy(holds))
    return replace(kept, filtered=batch.rows - kept.rows)


def _groups(batches: Iterable[tuple[Batch, pa.Table]]) -> Iterator[list[tuple[Batch, pa.Table]]]:
    held: list[tuple[Batch, pa.Table]] = []
    rows = size = 0
    for batch, inputs in batches:
        held.append((batch, inputs))
        rows, size = rows + batch.rows, size + sum(map(decoded_bytes, batch.columns.values()))
        if rows >= _JOINED_ROWS or size >= BATCH_BYTES or len(held) >= _JOINED_BATCHES:
            yield held
            held, rows, size = [], 0, 0
    if held:
        yield held


def _evaluate(
    evaluator: Evaluator, group: Sequence[tuple[Batch, pa.Table]], on_reject: OnReject
) -> Iterator[tuple[Batch, list[pa.Array]]]:
    starts = [0, *accumulate(batch.rows for batch, _ in group)]

    def reject(row: int, cause: str, remedy: str) -> None:
        number = int(np.searchsorted(starts, row, side="right")) - 1
        on_reject(Reject(group[number][0].place(row - starts[number]), cause, remedy))

    results, is_sound = evaluator.evaluate(pa.concat_tables(inputs for _, inputs in group), reject)
    for (batch, _), start, stop in zip(group, starts, starts[1:], strict=False):
        own, sound = [result[start:stop] for result in results], is_sound[start:stop]
        yield batch.only(sound), own if sound.all() else [one.filter(arrays.from_numpy(sound)) for one in own]
