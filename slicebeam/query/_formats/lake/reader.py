"""The Parquet reader over a table's data files. A row keeps its number in its file, whatever was deleted before it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam._columns.batch import OnReject, Reject
from slicebeam._columns.types import Output
from slicebeam.query._formats.arrow_columns import leaf_types, with_stated_types
from slicebeam.query._formats.lake.data_file import entry_of
from slicebeam.query._formats.lake.file import open_data_file
from slicebeam.query._formats.parquet import reader as parquet
from slicebeam.query._interface.file_format import ColumnTypes, Format, OpenRequest, RawBatch
from slicebeam.query._interface.source import Span


@dataclass(frozen=True)
class LakeFormat(Format):
    stored: Format

    def split(self, span: Span, shard_bytes: int) -> list[Span]:
        return self.stored.split(span, shard_bytes)

    def read(self, span: Span, outputs: Sequence[Output], on_reject: OnReject) -> Iterator[RawBatch]:
        if not (deletes := entry_of(span.file).deletes):
            yield from self.stored.read(span, outputs, on_reject)
            return
        # Each is usually in order, which a stable sort is quick to see.
        deleted = np.sort(np.concatenate([one.rows() for one in deletes]), kind="stable")

        def unless_deleted(reject: Reject) -> None:
            if reject.place.row is None or _are_kept(np.array([reject.place.row]), deleted)[0]:
                on_reject(reject)

        for raw in self.stored.read(span, outputs, unless_deleted):
            yield raw.only(_are_kept(raw.numbers, deleted))


def open_format(request: OpenRequest) -> tuple[Format, ColumnTypes]:
    first = request.files[0]
    schema = entry_of(first).schema
    # Plain files know nothing of a column until one of them stores it.
    fills = not schema.is_plain or request.declared is not None or request.thorough
    stored, columns = parquet.open_format(request, partial(open_data_file, fills=fills))
    stated = leaf_types((pa.field(one.name, one.type) for one in schema.columns), first.path)
    return LakeFormat(replace(stored, open_file=open_data_file)), with_stated_types(columns, stated)


def _are_kept(rows: NDArray[np.int64], deleted: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Both are sorted."""
    if not len(rows):
        return np.ones(0, bool)
    first, stop = rows[0], rows[-1] + 1
    keep = np.ones(stop - first, bool)
    keep[deleted[slice(*np.searchsorted(deleted, [first, stop]))] - first] = False
    return keep if len(keep) == len(rows) else keep[rows - first]
