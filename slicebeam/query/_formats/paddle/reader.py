"""The `paddle` format: the shards of a CommonSparseTable or a MemorySparseTable. A span counts bytes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from slicebeam._base.paddle_names import COMMON_SHARD_NAME, MEMORY_SHARD_NAME
from slicebeam._base.text import listed
from slicebeam._columns.arrays import from_numpy, with_width
from slicebeam._columns.batch import OnReject, Place, Reject
from slicebeam._columns.types import Output, ValueType
from slicebeam._storage import filesystem
from slicebeam.errors import DataError
from slicebeam.query._formats.paddle import memory_table
from slicebeam.query._formats.paddle.save_files import meta_path
from slicebeam.query._interface.file_format import MAX_WIDTH, ColumnTypes, Format, OpenRequest, RawBatch
from slicebeam.query._interface.source import Span
from slicebeam.sparse._paddle import shard_files
from slicebeam.sparse._paddle.shard_files import (
    COPY_AGAIN,
    find_common_shards,
    find_memory_shards,
    parse_meta,
)
from slicebeam.sparse._paddle.text_lines import MEND_LINE, TextLines, parse_rows, read_blocks, read_lines

ID, EMBEDDING = "id", "embedding"
_PARAMETERS = "Param"


class _LineFormat(Format):
    def split(self, span: Span, shard_bytes: int) -> list[Span]:
        if span.file.size <= shard_bytes:
            return [span]
        with filesystem.open_read(span.file.path) as file:
            if file.read(2) == b"\x1f\x8b":
                return [span]
        spans, offset, line, rows = [span], 0, 0, 0
        for data in read_blocks(span.file.path):
            if offset - spans[-1].start >= shard_bytes:
                spans[-1:] = [replace(spans[-1], stop=offset), Span(span.file, offset, None, line)]
            offset, line, rows = (
                offset + len(data),
                line + data.count(b"\n"),
                rows + len(TextLines(data).numbers),
            )
        if len(spans) > 1:
            self._check_count(span.file.path, rows)
        return spans

    def _lines(self, span: Span, on_reject: OnReject) -> Iterator[TextLines]:
        """Yields each block's lines, and then rejects those that the caller marked as bad while parsing them."""
        rows = 0
        for lines in read_lines(span.file.path, span.start, span.stop, span.first_record):
            yield lines
            rows += len(lines.numbers)
            for number, cause in lines.faults():
                place = Place(span.file.path, row=number)
                on_reject(Reject(place, f"line {number + 1:,} has {cause}", MEND_LINE, is_malformed=True))
        if not span.start and span.stop is None:
            self._check_count(span.file.path, rows)

    def _check_count(self, path: str, rows: int) -> None:
        """Raises if the save records another number of rows for the file."""


class CommonFormat(_LineFormat):
    def read(self, span: Span, outputs: Sequence[Output], on_reject: OnReject) -> Iterator[RawBatch]:
        stored = _stored_shard(span.file.path)
        columns = _parameters(stored)
        for lines in self._lines(span, on_reject):
            rows = parse_rows(lines, stored.meta.shape.width)
            keep = rows.admitted
            yield _raw_batch(rows.ids[keep], rows.values[keep, columns], lines.numbers[lines.is_valid][keep])

    def _check_count(self, path: str, rows: int) -> None:
        _stored_shard(path).check_count(rows)


@dataclass(frozen=True)
class MemoryFormat(_LineFormat):
    layout: memory_table.LineLayout

    def read(self, span: Span, outputs: Sequence[Output], on_reject: OnReject) -> Iterator[RawBatch]:
        for lines in self._lines(span, on_reject):
            ids, embeddings = memory_table.parse(lines, self.layout)
            yield _raw_batch(ids, embeddings, lines.numbers[lines.is_valid])


def open_format(request: OpenRequest) -> tuple[Format, ColumnTypes]:
    paths = [file.path for file in request.files]
    tables = {path: table_of(path) for path in paths}
    if len(names := dict.fromkeys(name for _, name in tables.values())) > 1:
        raise DataError(
            f"{paths[0]}: the source holds several tables, whose ids would be mixed: {listed(names)}.\n"
            "Give each table's folder a query of its own."
        )
    reader: Format
    if COMMON_SHARD_NAME.search(paths[0]):
        saved_shards = [
            saved_shard
            for table in dict.fromkeys(tables.values())
            for saved_shard in find_common_shards(*table)
        ]
        widths = {
            (part := _parameters(saved_shard)).stop - part.start: saved_shard.meta_path
            for saved_shard in saved_shards
        }
        if len(widths) > 1:
            found = ", and ".join(f"{width} in {path}" for width, path in widths.items())
            raise DataError(f"{paths[0]}: the embedding's width is {found}.\nExport these saves apart.")
        reader, width = CommonFormat(), min(widths)
    else:
        for folder, _ in dict.fromkeys(tables.values()):
            find_memory_shards(folder)
        declared = [one.width for one in request.declared or () if one.column == EMBEDDING and one.width]
        layout = memory_table.find_layout(paths, min(declared[0], MAX_WIDTH) if declared else None)
        reader, width = MemoryFormat(layout), layout.width
    return reader, {ID: ValueType("uint64"), EMBEDDING: ValueType("float", width)}


def table_of(path: str) -> tuple[str, str]:
    """The folder of the shard's table, and the table's name. A MemorySparseTable has a number for a name."""
    folder = path[: path.rfind("/") + 1] or "./"
    if saved_shard := COMMON_SHARD_NAME.search(path):
        return folder, saved_shard["name"]
    if MEMORY_SHARD_NAME.search(path):
        name = folder.rstrip("/").rpartition("/")[2]
        return folder, name if len(name) == 3 and name.isdigit() else "000"
    raise DataError(
        f"{path}: this is not named like a shard of a Paddle save, NAME.block0.txt or part-000-00000.\n"
        "Give the table's own folder, such as NAME.shard or 000, with the names that Paddle gave its files."
    )


def table_facts(path: str) -> dict[str, object]:
    """What `inspect` tells about the table that a shard belongs to."""
    folder, name = table_of(path)
    if not COMMON_SHARD_NAME.search(path):
        return {"kind": "MemorySparseTable", "shards": len(find_memory_shards(folder)), "row": None}
    saved_shards = find_common_shards(folder, name)
    row = shard_files.describe(saved_shards[0].meta.shape)
    return {"kind": "CommonSparseTable", "shards": len(saved_shards), "row": row}


def _stored_shard(path: str) -> shard_files.CommonShard:
    meta = meta_path(path)
    return shard_files.CommonShard(path, meta, parse_meta(b"".join(read_blocks(meta)), meta))


def _parameters(saved_shard: shard_files.CommonShard) -> slice:
    """Where the embedding lies in a row, among the optimizer's state."""
    shape = saved_shard.meta.shape
    if _PARAMETERS not in shape.names:
        raise DataError(f'{saved_shard.meta_path}: row_names has no "{_PARAMETERS}".\n{COPY_AGAIN}')
    index = shape.names.index(_PARAMETERS)
    return slice(sum(shape.dims[:index]), sum(shape.dims[: index + 1]))


def _raw_batch(
    ids: NDArray[np.uint64], embeddings: NDArray[np.float32], numbers: NDArray[np.int64]
) -> RawBatch:
    embedding = with_width(from_numpy(embeddings.ravel()), embeddings.shape[1])
    return RawBatch({ID: from_numpy(ids), EMBEDDING: embedding}, numbers)
