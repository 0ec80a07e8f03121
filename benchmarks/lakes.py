"""Reading Delta and Iceberg tables, log included, against their own libraries; and memory at ten times the rows."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from benchmarks import data
from benchmarks.harness import Bench, Comparison, measure_with_memory, require
from benchmarks.reading import Read, cpu_ms, exhaust, read_shards
from slicebeam.query._connectors.registry import connect
from slicebeam.query._interface.connector import SourceSpec

_FILES = 4


def run(bench: Bench) -> Iterator[Comparison]:
    bench = replace(bench, repeats=3 * bench.repeats)
    part = data.trips(bench.size(250_000))
    for noun, write in {"Delta": write_delta, "Iceberg": write_iceberg}.items():
        for has_deletes in (False, True):
            root = bench.folder / f"{noun}-{has_deletes}/table"
            peer, read = write(root, part, _FILES, has_deletes)
            work = f"Reading {_FILES * len(part):,} rows of {noun}" + ", with deletes" * has_deletes
            yield compare(bench, work, root, peer, read)
        write(large := bench.folder / f"{noun}-large/table", part, 10 * _FILES, True)
        peaks = [measure_with_memory([sys.executable, "-m", __name__, one])[1] for one in (large, root)]
        work = f"Peak memory, {10 * _FILES * len(part):,} rows of {noun}"
        yield Comparison(work, "a tenth of the rows", "MiB", *peaks, at_most=1.2)


def compare(bench: Bench, work: str, root: Path, peer: str, read: Read) -> Comparison:
    """Both sides load the log, then stream batches and keep none."""
    readers = [partial(read_table, root), read]
    ours, theirs = (pa.concat_tables(map(pa.table, reader())) for reader in readers)
    require(ours.sort_by("id").equals(theirs.cast(ours.schema).sort_by("id")), f"{work}: the rows differ.")
    return Comparison(work, peer, "CPU ms", *cpu_ms(bench, readers), at_most=1.5)


def read_table(root: Path | str) -> Iterator[dict[str, pa.Array]]:
    """As a job does: pins the version, finds the types, and reads the files."""
    connector = connect(SourceSpec(str(root), "/"))
    source = connector.open(None, aligned=True)
    return read_shards(source, connector.files)


# The writers import their libraries themselves, so that the process whose memory is measured has only one.
def write_delta(root: Path, part: pa.Table, files: int, has_deletes: bool) -> tuple[str, Read]:
    """Returns the library's cheapest reader for the table. Only its DataFusion engine takes deletion vectors."""
    from deltalake import DeltaTable, write_deltalake

    from tests.support.lakes import add_deletion_vector

    for _ in range(files):
        write_deltalake(root, part, mode="append")
    if not has_deletes:
        return "deltalake's dataset", lambda: DeltaTable(root).to_pyarrow_dataset().to_batches()
    for file in range(files):
        add_deletion_vector(root, range(0, len(part), 10), file=file)
    return "deltalake's scan", lambda: pa.RecordBatchReader.from_stream(DeltaTable(root).scan())


def write_iceberg(root: Path, part: pa.Table, files: int, has_deletes: bool) -> tuple[str, Read]:
    from pyiceberg.table import StaticTable

    from tests.support.lakes import add_position_deletes, data_files, new_iceberg

    table = new_iceberg(root, part.schema)
    for _ in range(files):
        table.append(part)
    if has_deletes:
        add_position_deletes(table, {file.file_path: range(0, len(part), 10) for file in data_files(table)})
    path = table.metadata_location
    return "pyiceberg's scan", lambda: StaticTable.from_metadata(path).scan().to_arrow_batch_reader()


if __name__ == "__main__":
    exhaust(partial(read_table, sys.argv[1]))
