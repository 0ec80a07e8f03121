"""Decides when mutations go into a SQLite file, so that the time for scattered keys grows only with their number.

A transaction writes each page that it touches twice, and scattered keys touch a page each. So they wait until there
are enough to repay a pass over the whole file, and then go in by key. The file about doubles with each such pass.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from threading import Event

import pyarrow.compute as pc

from slicebeam.bigtable._sqlite.backlog import Backlog, Shape
from slicebeam.bigtable._table.interface import Counts, Mutations, Receipt

# A pass over such a file costs less than one batch's inserts.
_SMALL_FILE_BYTES = 4 << 20
# A row takes about twice as many bytes in the file as in the backlog.
_FILE_PER_BACKLOG = 2


class SqliteWriter:
    def __init__(self, path: str, apply: Callable[[Mutations], None]) -> None:
        self._path, self._apply = path, apply
        self._counts, self._waiting = Counts(), Counts()
        self._last_keys: dict[Shape, bytes] = {}
        self._backlog, self._applied = Backlog(os.path.dirname(path)), Event()

    def write(self, mutations: Mutations) -> Receipt:
        counts = Counts(len(mutations.keys), mutations.cells_deleted)
        if not counts.rows:
            return lambda: counts
        file_bytes, shape, applied = self._file_bytes(), Shape.of(mutations), self._applied
        first, last = (key.as_py() for key in pc.min_max(mutations.keys).values())
        # Batches that ascend make one pass between them.
        ascends = first >= self._last_keys.get(shape, b"")
        self._last_keys[shape] = last
        if shape not in self._backlog and (ascends or file_bytes < _SMALL_FILE_BYTES):
            self._apply(mutations)
            self._counts += counts
            return lambda: counts
        try:
            self._backlog.add(mutations)
        except BaseException:
            self.close()  # The backlog may have lost rows, so none of it may be acknowledged.
            raise
        self._waiting += counts
        if self._backlog.bytes * _FILE_PER_BACKLOG >= file_bytes:
            self._apply_backlog()
        return lambda: counts if applied.is_set() else None

    def flush(self) -> Counts:
        self._apply_backlog()
        counts, self._counts = self._counts, Counts()
        return counts

    def close(self) -> None:
        self._backlog.close()
        self._backlog, self._applied, self._waiting = Backlog(os.path.dirname(self._path)), Event(), Counts()

    def _apply_backlog(self) -> None:
        try:
            for mutations in self._backlog.in_order():
                self._apply(mutations)
            self._counts += self._waiting
            self._applied.set()
        finally:
            self.close()

    def _file_bytes(self) -> int:
        # The transaction says what is wrong with the file.
        with suppress(OSError):
            return os.path.getsize(self._path)
        return 0
