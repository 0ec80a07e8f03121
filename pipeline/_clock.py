"""A run's timestamp, which every cell that it writes carries."""

import time
from datetime import UTC, datetime, timedelta

from slicebeam._text import quote
from slicebeam.errors import JobError
from slicebeam.pipeline._state import State

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def parse_as_of(given: str | datetime) -> datetime:
    """The moment in UTC. One without an offset is in UTC already."""
    try:
        moment = given if isinstance(given, datetime) else datetime.fromisoformat(given)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise JobError(
            f"--as-of {quote(str(given))} is not a time.\n"
            "Use ISO 8601, such as 2024-05-01 or 2024-05-01T06:00:00+02:00."
        ) from None
    if moment < _EPOCH:
        raise JobError(
            f"--as-of {given} is before 1970, where Bigtable's timestamps start.\nUse a later time."
        )
    return moment


def run_timestamp(as_of: datetime | None, state: State) -> int:
    if as_of is not None:
        return (as_of - _EPOCH) // _MILLISECOND
    # A later run must win even if the clock has stepped back.
    return max(time.time_ns() // 1_000_000, state.latest.timestamp_ms + 1 if state.latest else 0)
