"""WriteToBigtable: the rows of anyone's pipeline into a table."""

import bisect
import functools
import inspect
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.metrics import Metrics
from apache_beam.transforms.window import BoundedWindow
from apache_beam.typehints.decorators import IOTypeHints
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from slicebeam import _columns
from slicebeam._batch import Batch
from slicebeam.bigtable import _keywords
from slicebeam.bigtable._build_layout import build_layout
from slicebeam.bigtable._keys import KeyTemplate
from slicebeam.bigtable._layout import RowLayout
from slicebeam.bigtable._table import Settings, Writer
from slicebeam.bigtable._times import EventTime
from slicebeam.errors import JobError
from slicebeam.transforms._declared import Spelled, parse_types
from slicebeam.transforms._elements import Gatherer, Types
from slicebeam.transforms._sink import SinkFn

_PLACE = "WriteToBigtable"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class RejectedRow:
    """A row that Bigtable could not hold, and that was never sent. `key` is None if a field of it is null."""

    key: bytes | None
    reason: str
    values: dict[str, Any]


class WriteResult(NamedTuple):
    """`written` has a count of acknowledged rows for each bundle and window; `rejected` has RejectedRows."""

    written: beam.PCollection
    rejected: beam.PCollection


class WriteToBigtable(beam.PTransform):
    """Writes Arrow record batches or tables, `beam.Row`s, or dicts, and gives a `WriteResult`.

    The keywords are those of a job's `rows` entry and of its `bigtable` section. `timestamp` is "run", a
    datetime, or {"output": NAME, "unit": "s", "ms" or "us"}. `types` chooses the columns and their types, as
    in {"fare": "float"}; dicts need it.
    """

    def __init__(
        self,
        table: str,
        key: str,
        family: str | None = None,
        types: Spelled | None = None,
        *,
        cells: Mapping[str, str] | None = None,
        encoding: str = "binary",
        salt: int | None = None,
        timestamp: str | datetime | Mapping[str, str] = "run",
        delete: bool = False,
        create_table: bool = False,
        **bigtable: Any,
    ) -> None:
        super().__init__()
        self._types = parse_types(types, _PLACE)
        self._create_table = create_table
        with _placed():
            self._url = _keywords.absolute_url(table)
            self._settings = _keywords.parse_settings(bigtable, inspect.signature(WriteToBigtable).parameters)
            self._fixed_ms, event_time = _parse_timestamp(timestamp)
            if salt is not None and type(salt) is not int:
                raise JobError(f"salt is {salt!r}.\nGive a whole number of prefixes, such as 16.")
            self._lay_out = functools.partial(
                build_layout,
                key=key,
                family=family,
                cells=cells,
                encoding=encoding,
                salt=salt,
                time=event_time,
                delete=delete,
            )
            # What can be wrong already is said now, not by a worker.
            KeyTemplate(key, salt)
            if self._types is not None:
                self._lay_out(self._types)

    def default_type_hints(self) -> IOTypeHints:
        # Beam would read them from `expand`, and warn that a WriteResult is not a PCollection.
        return IOTypeHints.empty()

    def expand(self, rows: beam.PCollection) -> WriteResult:
        fixed_ms = _now_ms() if self._fixed_ms is None and rows.is_bounded else self._fixed_ms
        write = _WriteFn(self._url, self._settings, self._types, self._lay_out, fixed_ms, self._create_table)
        outcomes = rows | "Write" >> beam.ParDo(write)
        # Filters, because some runners deliver every tagged output to every consumer.
        return WriteResult(
            outcomes | "Written" >> beam.FlatMap(_only, int).with_output_types(int),
            outcomes | "Rejected" >> beam.FlatMap(_only, RejectedRow).with_output_types(RejectedRow),
        )


class _Element(NamedTuple):
    """An input whose rows are still in the gatherer, up to the row `end`."""

    end: int
    window: BoundedWindow
    timestamp: Timestamp


@dataclass
class _Tally:
    """The good rows of one window in this bundle, and their latest event time."""

    rows: int
    timestamp: Timestamp


class _WriteFn(SinkFn):
    """One writer serves bundle after bundle, so that the rate limit holds across small ones."""

    _writer: Writer | None = None
    _layout: RowLayout | None = None
    _ended_cleanly = False
    _bundle_ms = 0

    def __init__(
        self,
        url: str,
        settings: Settings,
        types: Types | None,
        lay_out: Callable[[Types], RowLayout],
        fixed_ms: int | None,
        create_table: bool,
    ) -> None:
        super().__init__()
        self.url, self.settings = url, settings
        self._types, self._lay_out = types, lay_out
        self._fixed_ms, self._create_table = fixed_ms, create_table

    def start_bundle(self) -> None:
        if not self._ended_cleanly:
            self.teardown()
            self._gatherer = Gatherer(self._types, _PLACE)
        self._ended_cleanly = False
        self._held: list[_Element] = []
        self._tallies: dict[BoundedWindow, _Tally] = {}
        # A later bundle must win even if the clock has stepped back.
        self._bundle_ms = max(_now_ms(), self._bundle_ms + 1) if self._fixed_ms is None else self._fixed_ms

    def process(
        self, element: Any, window: Any = beam.DoFn.WindowParam, timestamp: Any = beam.DoFn.TimestampParam
    ) -> Iterator[Any]:
        batches = self._gatherer.add(element)
        rows = element.num_rows if isinstance(element, pa.RecordBatch | pa.Table) else 1
        if rows:
            self._held.append(_Element(rows + (self._held[-1].end if self._held else 0), window, timestamp))
            tally = self._tallies.setdefault(window, _Tally(0, timestamp))
            tally.rows, tally.timestamp = tally.rows + rows, max(tally.timestamp, timestamp)
        if batches:
            yield from self._send(batches)

    def finish_bundle(self) -> Iterator[WindowedValue]:
        yield from self._send(self._gatherer.flush())
        if self._writer is not None:
            # This returns only when the server has acknowledged every row that the tallies count.
            counts = self._writer.flush()
            _count("rows_deleted" if self._layout and self._layout.deletes else "rows_written", counts.rows)
            _count("cells_deleted", counts.cells_deleted)
            _count("rows_retried", counts.retried)
        self._ended_cleanly = True
        for window, tally in self._tallies.items():
            yield WindowedValue(tally.rows, tally.timestamp, (window,))

    def teardown(self) -> None:
        if self._writer is not None:
            self._writer.close()
        self._writer = self._layout = None
        super().teardown()

    def _send(self, batches: Sequence[Batch]) -> Iterator[WindowedValue]:
        """Starts writing all that the gatherer held, and gives each reject in its own element's window."""
        held, self._held = self._held, []
        start = 0
        for batch in batches:
            layout, writer = self._connected()
            columns, keys = batch.columns, layout.keys(batch.columns)
            if faults := layout.faults(columns, keys):
                _count("rows_rejected", len(faults))
                good = np.ones(batch.rows, bool)
                for fault in faults:
                    good[fault.index] = False
                    element = held[bisect.bisect(held, start + fault.index, key=lambda each: each.end)]
                    self._tallies[element.window].rows -= 1
                    values = {name: column[fault.index].as_py() for name, column in columns.items()}
                    rejected = RejectedRow(keys[fault.index].as_py(), fault.reason, values)
                    yield WindowedValue(rejected, element.timestamp, (element.window,))
                columns = {name: column.filter(_columns.from_numpy(good)) for name, column in columns.items()}
            if len(faults) < batch.rows:
                writer.write(layout.mutations(columns, self._bundle_ms))
            start += batch.rows

    def _connected(self) -> tuple[RowLayout, Writer]:
        if self._layout is None or self._writer is None:
            assert self._gatherer.types is not None
            with _placed():
                self._layout = self._lay_out(self._gatherer.types)
            _keywords.prepare(self.table(), self._layout.families, self._create_table)
            self._writer = self.table().writer(self.settings.max_rows_per_second)
        return self._layout, self._writer


def _parse_timestamp(given: object) -> tuple[int | None, EventTime | None]:
    """One time for every cell, in milliseconds, or the output that holds each row's, or neither."""
    if isinstance(given, datetime):
        moment = given if given.tzinfo else given.replace(tzinfo=UTC)
        if moment < _EPOCH:
            raise JobError(f"timestamp {given} is before 1970, where Bigtable's start.\nUse a later time.")
        return (moment - _EPOCH) // timedelta(milliseconds=1), None
    if isinstance(given, Mapping) and set(given) == {"output", "unit"}:
        return None, EventTime(str(given["output"]), str(given["unit"]))
    if given != "run":
        raise JobError(
            f'timestamp is {given!r}.\nGive "run", a datetime, or a dict such as {{"output": "at", "unit": "ms"}}.'
        )
    return None, None


@contextmanager
def _placed() -> Iterator[None]:
    try:
        yield
    except JobError as error:
        raise JobError(f"{_PLACE}: {error}") from error


def _only(outcome: Any, kind: type) -> list[Any]:
    return [outcome] if isinstance(outcome, kind) else []


def _count(name: str, amount: int) -> None:
    Metrics.counter("slicebeam", name).inc(amount)


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
