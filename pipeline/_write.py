"""The stages that change the table: first every write, then what deletes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from slicebeam import _columns
from slicebeam.bigtable._table import Counts, Mutations
from slicebeam.checkpoint._chunks import VALID_SUFFIX
from slicebeam.pipeline import _progress
from slicebeam.pipeline._load import Part
from slicebeam.pipeline._run import Plan, Run
from slicebeam.transforms._sink import SinkFn
from slicebeam.transforms._stage import Tasks

# Requests stay in flight from one part of a lane to the next, and drain only at its end.
_LANE_PARTS = 8
# What one lane is trusted to carry. More lanes than workers would leave some of the ceiling unused.
_LANE_ROWS_PER_SECOND = 25_000


@dataclass(frozen=True)
class Lane:
    """Parts that one worker writes in turn. Workers share nothing, so each lane has its share of the ceiling."""

    parts: Sequence[Part]
    rows_per_second: float | None


def plan_lanes(parts: Sequence[Part], ceiling: float | None) -> list[Lane]:
    if ceiling is None:
        return [Lane(parts[start : start + _LANE_PARTS], None) for start in range(0, len(parts), _LANE_PARTS)]
    parts = [part for part in parts if part.rows]
    count, rows = (
        min(math.ceil(ceiling / _LANE_ROWS_PER_SECOND), len(parts)),
        sum(part.rows for part in parts),
    )
    # Shares follow the rows, so that all lanes end together.
    dealt = [parts[lane::count] for lane in range(count)]
    return [Lane(own, ceiling * (sum(part.rows for part in own) / rows)) for own in dealt]


class WriteRows(Tasks, SinkFn):
    _label = "Writing"

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.folder.scratch(f"stop-{self._label.lower()}"))
        self._plan, self._load = plan, plan.load
        self.url, self.settings = plan.table or "", plan.settings

    def plan(self, run: Run) -> list[Lane]:
        parts = [part for part in run.parts if self._takes(part)]
        _progress.start(self._plan, self._label, sum(part.rows for part in parts))
        return plan_lanes(parts, self.settings.max_rows_per_second)

    def work(self, task: Lane) -> Counts:
        return self.write((one for part in task.parts for one in self._tracked(part)), task.rows_per_second)

    def gather(self, run: Run, results: list[Counts]) -> Run:
        return replace(run, written=sum(results, Counts()))

    def _takes(self, part: Part) -> bool:
        return not self._load.layouts[part.entry].deletes

    def _changes(self, part: Part) -> Iterator[Mutations]:
        yield self._load.mutations(part)

    def _tracked(self, part: Part) -> Iterator[Mutations]:
        yield from self._changes(part)
        _progress.advance(self._plan, part.rows)


class DeleteRows(WriteRows):
    """Deletes whole rows, and repeats the nulls of event-time rows.

    A delete leaves no marker, so an older event of the same run that arrived after a null has revived its cell.
    """

    _label = "Deleting"

    def work(self, task: Lane) -> Counts:
        counts = super().work(task)
        # Each repeated null went as a row of one cell, and was counted when it was first written.
        return replace(counts, rows=counts.rows - counts.cells_deleted, cells_deleted=0)

    def gather(self, run: Run, results: list[Counts]) -> Run:
        return replace(run, deleted=sum(results, Counts()))

    def _takes(self, part: Part) -> bool:
        layout = self._load.layouts[part.entry]
        has_nulls = any(cell.output + VALID_SUFFIX in part.chunk.pieces for cell in layout.cells)
        return layout.deletes or (layout.time is not None and has_nulls)

    def _changes(self, part: Part) -> Iterator[Mutations]:
        mutations = self._load.mutations(part)
        if not mutations.cells:
            yield mutations
        for family, qualifier, values in mutations.cells:
            if values.null_count:
                nulls = ~_columns.validity(values)
                chosen = _columns.from_numpy(nulls)
                times = np.asarray(mutations.timestamps_ms)[nulls]
                yield Mutations(
                    mutations.keys.filter(chosen), [(family, qualifier, values.filter(chosen))], times
                )
