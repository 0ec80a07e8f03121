"""Reading each source format into checked, typed batches, against the library that only parses it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import tensorflow as tf

from benchmarks import data
from benchmarks.harness import Bench, Comparison, require
from benchmarks.reading import cpu_ms, read_shards
from slicebeam._base.sizes import BATCH_ROWS
from slicebeam._columns.conversion import normalize_table
from slicebeam._columns.types import ValueType
from slicebeam.query._connectors.listing import list_inputs
from slicebeam.query._interface.source import Declared
from slicebeam.query._sources.opening import open_source

_SMALL_ROWS = 100
_FEATURES = {"id": tf.int64, "seconds": tf.int64, "fare": tf.float32, "zone": tf.string}


def run(bench: Bench) -> Iterator[Comparison]:
    bench = replace(bench, repeats=3 * bench.repeats)
    trips, path = data.trips(bench.size(1_000_000)), bench.folder / "trips"

    pyarrow.parquet.write_table(trips, path)
    yield compare(bench, "Parquet", path, trips, "pyarrow's reader", read_parquet)

    pyarrow.csv.write_csv(trips, path)
    yield compare(bench, "CSV", path, trips, "pyarrow's reader", partial(read_csv, schema=trips.schema))

    yield from compare_small_files(bench)

    # A tf.Example has no doubles and no bools.
    examples = trips.select(list(_FEATURES))[: bench.size(300_000)]
    write_examples(path, examples)
    yield compare(bench, "tf.Example", path, examples, "`tf.io.parse_example`", parse_examples)


def compare(
    bench: Bench, noun: str, path: Path, table: pa.Table, peer: str, read: Callable[[Path], Iterator[Any]]
) -> Comparison:
    """Both sides stream batches and keep none, which is also the peers' cheapest way."""
    readers = [partial(read_source, path, _types(table)), partial(read, path)]
    ours, theirs = _checked_cpu_ms(bench, noun, table, readers)
    work = f"Reading {len(table):,} rows of {noun}"
    return Comparison(work, peer, "CPU ms", ours, theirs, at_most=1.5)


def compare_small_files(bench: Bench) -> Iterator[Comparison]:
    """What each file costs, against our own reading of the same rows as Parquet."""
    count = bench.size(200)
    trips = data.trips(count * _SMALL_ROWS)
    writers = {"csv": pyarrow.csv.write_csv, "parquet": pyarrow.parquet.write_table}
    for suffix, write in writers.items():
        for number in range(count):
            write(trips.slice(number * _SMALL_ROWS, _SMALL_ROWS), bench.folder / f"{number:06}.{suffix}")
    for kind, types in (("declared", _types(trips)), ("undeclared", None)):
        readers = [partial(read_source, bench.folder / f"*.{suffix}", types) for suffix in writers]
        ours, theirs = (total / count for total in _checked_cpu_ms(bench, "A small file", trips, readers))
        work = f"Each CSV file of {_SMALL_ROWS} rows, {kind} types"
        yield Comparison(work, "The same as Parquet", "CPU ms", ours, theirs, at_most=1.5)


def _types(table: pa.Table) -> dict[str, ValueType]:
    return {name: ValueType.of(column) for name, column in normalize_table(table, "trips").items()}


def _checked_cpu_ms(
    bench: Bench, noun: str, table: pa.Table, readers: Sequence[Callable[[], Iterator[Any]]]
) -> list[float]:
    for reader in readers:
        found = pa.concat_tables(map(pa.table, reader())).cast(table.schema)
        require(found.equals(table), f"{noun} was read wrongly.")
    return cpu_ms(bench, readers)


def read_source(path: Path, types: Mapping[str, ValueType] | None) -> Iterator[dict[str, pa.Array]]:
    """As a job does: lists the files, tells their format, and reads them."""
    files = list_inputs(str(path))
    declared = [Declared(name, name, kind.name) for name, kind in types.items()] if types else None
    source = open_source(files, declared, aligned=True)
    return read_shards(source, files)


def read_parquet(path: Path) -> Iterator[pa.RecordBatch]:
    return pyarrow.parquet.ParquetFile(path).iter_batches(use_threads=False)


def read_csv(path: Path, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    options = pyarrow.csv.ReadOptions(use_threads=False)
    return iter(pyarrow.csv.open_csv(path, options, None, pyarrow.csv.ConvertOptions(column_types=schema)))


def write_examples(path: Path, table: pa.Table) -> None:
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in table.to_pylist():
            example = tf.train.Example()
            features = example.features.feature
            features["id"].int64_list.value.append(row["id"])
            features["seconds"].int64_list.value.append(row["seconds"])
            features["fare"].float_list.value.append(row["fare"])
            features["zone"].bytes_list.value.append(row["zone"].encode())
            writer.write(example.SerializeToString())


def parse_examples(path: Path) -> Iterator[dict[str, np.ndarray]]:
    features = {name: tf.io.FixedLenFeature([], dtype) for name, dtype in _FEATURES.items()}
    records = tf.data.TFRecordDataset(str(path)).batch(BATCH_ROWS)
    parsed = (tf.io.parse_example(batch, features) for batch in records)
    return ({name: batch[name].numpy() for name in features} for batch in parsed)
