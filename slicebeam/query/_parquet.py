"""The `parquet` format. A span counts row groups, and only the columns in use are read."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from slicebeam import _cast, _columns, _files
from slicebeam._batch import BATCH_BYTES, BATCH_ROWS, OnReject
from slicebeam._columns import Output, ValueType
from slicebeam._text import printable
from slicebeam.errors import DataError
from slicebeam.query import _partitions, _source
from slicebeam.query._format import MAX_NESTING, Block, Columns, Format, Request, Unusable, in_every_file
from slicebeam.query._source import InputFile, Span

_READING = {"buffer_size": 1 << 20, "pre_buffer": False, "page_checksum_verification": True}
_ONLY_NULLS = Unusable("holds only nulls, of no type")
# Each holds the values of those before it, though a later type may still refuse a single value.
_WIDER = (
    ("int32", "int64", "uint64"),
    ("float", "double"),
    ("int32", "int64", "double"),
    ("string", "bytes"),
)


class ParquetFormat(Format):
    def split(self, span: Span) -> list[Span]:
        if span.file.size <= _source.SHARD_BYTES // 4:
            return [span]
        spans, rows, size = [span], 0, 0
        with _opened(span.file) as file:
            for number in range(file.num_row_groups):
                if size >= _source.SHARD_BYTES:
                    spans[-1:] = [replace(spans[-1], stop=number), Span(span.file, number, None, rows)]
                    size = 0
                group = file.metadata.row_group(number)
                rows, size = rows + group.num_rows, size + group.total_byte_size
        return spans

    def read(self, span: Span, outputs: Sequence[Output], on_reject: OnReject) -> Iterator[Block]:
        folders, row = _partitions.partitions(span.file), span.first_record
        with _files.open_read(span.file.path) as stream, _parsed(stream, span.file) as file:
            stored = _leaf_types(file.schema_arrow, span.file)
            names = list(dict.fromkeys(output.column for output in outputs if output.column in stored))
            groups = range(span.start, file.num_row_groups if span.stop is None else span.stop)
            has_vectors = any(
                pa.types.is_fixed_size_list(stored[name]) and not _holds_durations(stored[name])
                for name in names
            )
            for rows, columns in _batches(
                _with_plain_lists(file, stream) if has_vectors else file, names, groups
            ):
                # Only Arrow's schema tells a duration's unit.
                columns |= {
                    name: columns[name].cast(stored[name]) for name in names if _holds_durations(stored[name])
                }
                for output in outputs:
                    if output.column not in stored and output.column in folders:
                        columns[output.column] = _partitions.partition_column(
                            folders[output.column], output.type, rows
                        )
                yield Block(columns, np.arange(row, row + rows))
                row += rows


def open_format(request: Request) -> tuple[Format, Columns]:
    wanted = {output.column: output for output in request.declared or ()}
    is_typed = bool(wanted) and all(output.type for output in wanted.values())
    columns: dict[str, ValueType | Unusable] = {}
    held: dict[frozenset[str], str] = {}
    for input_file in request.files:
        with _opened(input_file) as file:
            stored = _leaf_types(file.schema_arrow, input_file)
            if file.metadata.num_rows and request.thorough:
                held.setdefault(frozenset([*stored, *_partitions.partitions(input_file)]), input_file.name)
            for name, arrow in stored.items():
                known = columns.get(name, _ONLY_NULLS)
                widths: Iterable[int | None]
                # Only data tells a list's width, so it is looked for once.
                if wanted and (name not in wanted or wanted[name].width):
                    widths = [wanted[name].width if name in wanted else 1]
                elif isinstance(known, ValueType) and known.width and not request.thorough:
                    widths = [known.width]
                else:
                    widths = _widths(file, name, request.thorough)
                columns[name] = _combine(known, _column_type(arrow, widths))
        in_files = wanted.keys() - _partitions.partitions(input_file)
        if is_typed and all(columns.get(name, _ONLY_NULLS) != _ONLY_NULLS for name in in_files):
            break
    return ParquetFormat(), in_every_file({**_partitions.partition_types(request.files), **columns}, held)


@contextmanager
def _opened(input_file: InputFile) -> Iterator[pq.ParquetFile]:
    with _files.open_read(input_file.path) as stream, _parsed(stream, input_file) as file:
        yield file


@contextmanager
def _parsed(stream: BinaryIO, input_file: InputFile) -> Iterator[pq.ParquetFile]:
    try:
        yield pq.ParquetFile(stream, **_READING)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise _files.explain(error, input_file.path) from error
        raise DataError(
            f"{input_file.path}: this is not a sound Parquet file ({printable(str(error)[:300].strip())}).\n"
            "Write or copy it again, or keep it out of the source with a glob."
        ) from error


def _with_plain_lists(file: pq.ParquetFile, stream: BinaryIO) -> pq.ParquetFile:
    """The file without the schema that Arrow left in it, by which Arrow cannot read back a null fixed-size list."""
    footer = io.BytesIO()
    file.metadata.write_metadata_file(footer)
    hidden = io.BytesIO(footer.getvalue().replace(b"ARROW:schema", b"ARROW:hidden"))
    return pq.ParquetFile(stream, metadata=pq.read_metadata(hidden), **_READING)


def _holds_durations(arrow: pa.DataType) -> bool:
    return pa.types.is_duration(arrow) or (
        isinstance(arrow, _cast.LISTS) and _holds_durations(arrow.value_type)
    )


def _leaf_types(
    fields: Iterable[pa.Field], file: InputFile, above: tuple[str, ...] = ()
) -> dict[str, pa.DataType]:
    """Every column, with a struct's fields under dotted names."""
    if len(above) >= MAX_NESTING:
        raise DataError(
            f"{file.path}: structs nest more than {MAX_NESTING} deep.\nWrite it with fewer levels."
        )
    types: dict[str, pa.DataType] = {}
    for field in fields:
        path = (*above, field.name)
        own = (
            _leaf_types(field.type, file, path)
            if pa.types.is_struct(field.type)
            else {".".join(path): field.type}
        )
        # Two columns of one name get a type that no output takes.
        types |= {name: pa.struct([]) if name in types else arrow for name, arrow in own.items()}
    return types


def _batches(
    file: pq.ParquetFile, names: list[str], groups: range
) -> Iterator[tuple[int, dict[str, pa.Array]]]:
    for number in groups:
        group = file.metadata.row_group(number)
        rows = min(max(group.num_rows * BATCH_BYTES // max(group.total_byte_size, 1), 1), BATCH_ROWS)
        for batch in file.iter_batches(rows, [number], names, use_threads=False) if group.num_rows else ():
            yield batch.num_rows, dict(_leaves(batch.schema, batch.columns))


def _leaves(
    fields: Iterable[pa.Field], columns: Iterable[pa.Array], above: str = ""
) -> Iterator[tuple[str, pa.Array]]:
    for field, column in zip(fields, columns, strict=True):
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, column.flatten(), f"{above}{field.name}.")
        else:
            yield above + field.name, column


def _widths(file: pq.ParquetFile, name: str, thorough: bool) -> Iterator[int]:
    """The lengths of a list column's rows: all that occur, or else the commonest among the first."""
    for _, columns in _batches(file, [name], range(file.num_row_groups)):
        lists = getattr(columns[name], "storage", columns[name])
        lengths = _columns.to_numpy(pc.list_value_length(lists).drop_null())
        if len(lengths) and not thorough:
            yield int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
            return
        yield from np.unique(lengths).tolist()


def _column_type(arrow: pa.DataType, widths: Iterable[int | None]) -> ValueType | Unusable:
    arrow = getattr(arrow, "storage_type", arrow)
    is_list = isinstance(arrow, _cast.LISTS)
    value = arrow.value_type if is_list else arrow
    if pa.types.is_null(value):
        return _ONLY_NULLS
    if value == pa.struct([]):
        return Unusable("shares its name with another column")
    if (name := _cast.own_type(value)) is None:
        return Unusable(f"has the type {arrow}, which no output can hold")
    if not is_list:
        return ValueType(name)
    found = {arrow.list_size} if pa.types.is_fixed_size_list(arrow) else set(widths)
    if len(found) > 1:
        return Unusable("holds lists of different lengths")
    width = next(iter(found), None)
    return (
        ValueType(name, width) if width else _ONLY_NULLS if width is None else Unusable("holds empty lists")
    )


def _combine(one: ValueType | Unusable, other: ValueType | Unusable) -> ValueType | Unusable:
    """The type of a column that two files store differently."""
    if _ONLY_NULLS in (one, other) or one == other:
        return other if one == _ONLY_NULLS else one
    if isinstance(one, Unusable) or isinstance(other, Unusable):
        return one if isinstance(one, Unusable) else other
    for chain in _WIDER:
        if one.width == other.width and one.name in chain and other.name in chain:
            return ValueType(max(one.name, other.name, key=chain.index), one.width)
    return Unusable(f"is {one} in one file and {other} in another")
