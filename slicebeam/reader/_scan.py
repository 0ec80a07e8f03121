"""Reads ranges of rows, all from one run."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from slicebeam._base.sizes import chosen_sizes
from slicebeam._columns import arrays, byte_strings
from slicebeam.bigtable._layout.row_layout import RowLayout
from slicebeam.bigtable._table.reading import Cells, KeyRange, covering
from slicebeam.errors import UnavailableError
from slicebeam.reader._decoding.view import View
from slicebeam.reader._following.table import Connect, Follower
from slicebeam.reader._threads import interleaved

KEY = "_key"
# With more salts, one scan of all costs less than a call for each.
_MOST_SALTED_RANGES = 1_024


@dataclass(frozen=True)
class _Part:
    # The entries with one salt.
    layouts: Sequence[RowLayout]
    rows: KeyRange


@dataclass(frozen=True)
class Scan:
    view: View
    follower: Follower
    connect: Connect
    # Of keys without their salt.
    rows: KeyRange
    outputs: Sequence[str]
    sample: float

    @property
    def schema(self) -> pa.Schema:
        fields = [(KEY, pa.large_binary()), *(self.view.types[name].field(name) for name in self.outputs)]
        return pa.schema(fields, {"run_id": self.view.run_id})

    def batches(self, threads: int) -> Iterator[pa.RecordBatch]:
        parts = self._parts()
        if threads == 1:
            for part in parts:
                yield from self._read(part)
            return
        cuts = self.connect(self.view.table).sample_keys(chosen_sizes().key_range_bytes)
        smaller = (replace(part, rows=rows) for part in parts for rows in part.rows.split(cuts))
        yield from interleaved(list(map(self._read, smaller)), threads)

    def _parts(self) -> list[_Part]:
        parts = []
        for salt in dict.fromkeys(layout.key.salt for layout in self.view.layouts):
            layouts = [layout for layout in self.view.layouts if layout.key.salt == salt]
            ranges = covering(rows for layout in layouts for rows in self._ranges(layout))
            parts += [_Part(layouts, rows) for rows in ranges]
        return parts

    def _ranges(self, layout: RowLayout) -> list[KeyRange]:
        key, own = layout.key, layout.key_range(with_salt=False).within(self.rows)
        if own.is_empty:
            return []
        if key.salt is None:
            return [own]
        if key.salt > _MOST_SALTED_RANGES:
            return [layout.key_range()]
        prefixes = (b"%0*d#" % (key.salt_bytes - 1, number) for number in range(key.salt))
        return [
            KeyRange(one + own.start, one + own.end if own.end else KeyRange.of_prefix(one).end)
            for one in prefixes
        ]

    def _read(self, part: _Part) -> Iterator[pa.RecordBatch]:
        """A batch is given out only once the run is known to have been published still after it was read."""
        view, rows = self.view, part.rows
        while True:
            selection = replace(view.selection(part.layouts, self.outputs), sample=self.sample)
            with closing(self.connect(view.table).read(rows, selection)) as stream:
                # The end is checked too, as rows may have been deleted before the stream reached them.
                for cells in chain(stream, [None]):
                    if (latest := self._still_published(view)) is not view:
                        break
                    if cells is None:
                        return
                    rows = rows.after(cells.keys[-1].as_py())
                    if len(batch := self._batch(part, view.visible(cells))):
                        yield batch
            view = latest

    def _still_published(self, view: View) -> View:
        """A repair, or a revert of the next run, publishes the same rows again with a later timestamp."""
        latest = view if view.timestamp_ms is None else self.follower.latest(view, self.connect)
        if (latest.table, latest.name, latest.run_id) != (view.table, view.name, view.run_id):
            raise UnavailableError(
                f"{view.table}: run {latest.run_id} was published during a scan of run {view.run_id}, whose cells "
                "may now be deleted.\nScan again. For a long read, take that run's checkpoint."
            )
        return latest

    def _batch(self, part: _Part, cells: Cells) -> pa.RecordBatch:
        keys = pc.unique(cells.keys)
        # Another entry or job may use the same cells under other keys.
        entries = [
            (layout, arrays.with_validity(keys, layout.owns(keys, self.view.types)))
            for layout in part.layouts
        ]
        rows = self.view.decode(cells, entries, self.outputs)
        unsalted = pc.binary_replace_slice(keys, 0, part.layouts[0].key.salt_bytes, b"")
        is_wanted = rows.found & arrays.to_numpy(
            pc.greater_equal(unsalted, byte_strings.scalar(self.rows.start))
        )
        if self.rows.end:
            is_wanted &= arrays.to_numpy(pc.less(unsalted, byte_strings.scalar(self.rows.end)))
        batch = pa.RecordBatch.from_arrays([unsalted, *rows.columns.values()], schema=self.schema)
        return batch if is_wanted.all() else batch.filter(arrays.from_numpy(is_wanted))
