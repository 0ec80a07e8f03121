"""The stage that writes the chunks' rows to the table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from slicebeam.bigtable._table import Counts, Mutations
from slicebeam.checkpoint._chunks import Chunk, read_chunk
from slicebeam.pipeline import _progress
from slicebeam.pipeline._run import Plan, Run
from slicebeam.transforms._sink import SinkFn
from slicebeam.transforms._stage import Tasks

# Requests stay in flight from one chunk of a lane to the next, and drain only at its end.
_LANE_CHUNKS = 8


@dataclass(frozen=True)
class Lane:
    """Chunks that one worker writes in turn, each for the `rows` entry with that number."""

    chunks: list[tuple[int, Chunk]]


class WriteRows(Tasks, SinkFn):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.folder.scratch("stop-write"))
        self._plan = plan
        self.url, self.settings = plan.table or "", plan.settings

    def plan(self, run: Run) -> list[Lane]:
        work = [
            (entry, chunk) for entry, rows in enumerate(self._plan.rows) for chunk in run.chunks(rows.query)
        ]
        _progress.start(self._plan, "Writing", sum(chunk.rows for _, chunk in work))
        return [Lane(work[start : start + _LANE_CHUNKS]) for start in range(0, len(work), _LANE_CHUNKS)]

    def work(self, task: Lane) -> Counts:
        return self.write(self._mutations(task))

    def gather(self, run: Run, results: list[Counts]) -> Run:
        return replace(run, written=sum(results, run.written))

    def _mutations(self, lane: Lane) -> Iterator[Mutations]:
        types = self._plan.types
        for entry, chunk in lane.chunks:
            layout = self._plan.rows[entry].layout
            columns = read_chunk(chunk, {name: types[name] for name in layout.outputs})
            yield layout.mutations(columns, self._plan.timestamp_ms)
            _progress.advance(self._plan, chunk.rows)
