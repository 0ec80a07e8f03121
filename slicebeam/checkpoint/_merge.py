"""The MergeAppendedSlices op: makes the chunks of a file one V1 checkpoint, copying values undecoded."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import BinaryIO

from slicebeam._storage import filesystem
from slicebeam.checkpoint._formats import appended_file
from slicebeam.checkpoint._formats.catalog import ListedTensor, read_catalog
from slicebeam.checkpoint._formats.slice_writer import encode_metadata, slice_key
from slicebeam.checkpoint._formats.table_reader import SSTableReader, TableFile
from slicebeam.checkpoint._formats.table_writer import SSTableWriter


def merge_appended_slices(
    filename: filesystem.StrPath | bytes, output: filesystem.StrPath | bytes | None = None
) -> None:
    """Replaces the file with a checkpoint of all its chunks, or writes that to `output`.

    The input stays as it was if this fails. An empty or already merged file is not rewritten.
    """
    path = os.fsdecode(filename)
    target = path if output is None else os.fsdecode(output)
    is_local = not filesystem.is_remote(path) and not filesystem.is_remote(target)
    in_place = target == path or (is_local and os.path.realpath(target) == os.path.realpath(path))
    with appended_file.locked(path, os.O_RDONLY) as stream:
        file = TableFile(stream, path)
        size = appended_file.intact_size(file)
        tables = appended_file.read_tables(file, size)
        tensors = list(read_catalog(tables, path).values())
        if in_place and (not tables or appended_file.is_merged(file, size)):
            _verify(tables, tensors)
            with filesystem.explained(path):
                if size < file.size:
                    os.truncate(path, size)
                appended_file.remove_marker(path)
        elif in_place and is_local:
            with appended_file.replacing(stream, path) as merged:
                _write_merged(merged, tables, tensors)
        else:
            with filesystem.publish(target) as merged:
                _write_merged(merged, tables, tensors)


def _write_merged(stream: BinaryIO, tables: Sequence[SSTableReader], tensors: Sequence[ListedTensor]) -> None:
    writer = SSTableWriter(stream)
    # TensorFlow restores many slices far faster if they are listed in order.
    metadata = encode_metadata(
        (one.name, one.dtype, one.shape, sorted(one.slices) if len(set(one.tables)) > 1 else one.slices)
        for one in tensors
    )
    writer.add(b"", len(metadata), [metadata])
    holders = {
        slice_key(tensor.name, extents): table
        for tensor in tensors
        for extents, table in zip(tensor.slices, tensor.tables, strict=True)
    }
    for key in sorted(holders):
        if block := holders[key].own_block(key):
            writer.add_block(key, block)
            continue
        value = holders[key].value(key)[0]
        writer.add(key, len(value), [value])
        del value  # Or two entries would be in memory while the next is read.
    _verify(tables, tensors)
    writer.finish()


def _verify(tables: Iterable[SSTableReader], tensors: Iterable[ListedTensor]) -> None:
    listed = Counter(table for tensor in tensors for table in tensor.tables)
    for table in tables:
        if table.verify() != 1 + listed[table]:
            raise table.file.damaged(table.start, "the table's entries are not those that its metadata lists")
