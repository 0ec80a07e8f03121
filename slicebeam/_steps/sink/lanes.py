"""Divides a stage's changes into parts, which are recorded once they are sent, and the parts among tasks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from slicebeam._output.changes import Change

# Requests stay in flight from one change of a lane to the next, and drain only at its end.
_LANE_CHANGES = 8
# The assumed throughput of one lane. Lanes split the rate limit, so a lane with no worker wastes its share.
_LANE_ROWS_PER_SECOND = 25_000
# Each worker that is killed loses the part that it was in. So a small run has small parts.
_WANTED_PARTS = 32


@dataclass(frozen=True)
class Part:
    # The stage's id, and the numbers of the first and the last change among all of the run's.
    name: str
    changes: Sequence[Change]

    @property
    def rows(self) -> int:
        return sum(change.rows for change in self.changes)


@dataclass(frozen=True)
class Lane:
    """Parts that one worker sends in turn. Workers share nothing, so each lane has its share of the rate limit."""

    parts: Sequence[Part]
    rows_per_second: float | None


def plan_parts(stage_id: str, numbered: Sequence[tuple[int, Change]]) -> list[Part]:
    size = min(math.ceil(len(numbered) / _WANTED_PARTS), _LANE_CHANGES) or 1
    groups = (numbered[start : start + size] for start in range(0, len(numbered), size))
    return [Part(f"{stage_id}-{own[0][0]}-{own[-1][0]}", [change for _, change in own]) for own in groups]


def plan_lanes(parts: Sequence[Part], ceiling: float | None, has_one_writer: bool = False) -> list[Lane]:
    if not parts:
        return []
    if has_one_writer:
        # A SQLite file takes one writer at a time, and a writer that sees all rows can put them in order.
        return [Lane(parts, ceiling)]
    if ceiling is None:
        size = _LANE_CHANGES // len(parts[0].changes)
        return [Lane(parts[start : start + size], None) for start in range(0, len(parts), size)]
    count = min(math.ceil(ceiling / _LANE_ROWS_PER_SECOND), len(parts))
    rows = sum(part.rows for part in parts)
    # Shares follow the rows, so that all lanes end together.
    dealt = [parts[lane::count] for lane in range(count)]
    return [Lane(own, ceiling * (sum(part.rows for part in own) / rows)) for own in dealt]
