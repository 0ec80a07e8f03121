"""Reading each source format into checked, typed batches, against the library that only parses it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import tensorflow as tf

from benchmarks import data
from benchmarks.harness import Bench, Comparison, measure_call, require
from slicebeam._batch import BATCH_ROWS, Batch, refuse
from slicebeam._columns import ValueType
from slicebeam._convert import normalize_table
from slicebeam.query._listing import group_inputs, list_inputs
from slicebeam.query._open import open_source
from slicebeam.query._source import Declared

_FEATURES = {"id": tf.int64, "seconds": tf.int64, "fare": tf.float32, "zone": tf.string}


def run(bench: Bench) -> Iterator[Comparison]:
    bench = replace(bench, repeats=3 * bench.repeats)
    trips, path = data.trips(bench.size(1_000_000)), bench.folder / "trips"

    pyarrow.parquet.write_table(trips, path)
    yield compare(bench, "Parquet", path, trips, "pyarrow", pyarrow.parquet.read_table)

    pyarrow.csv.write_csv(trips, path)
    types = pyarrow.csv.ConvertOptions(column_types=trips.schema)
    yield compare(
        bench, "CSV", path, trips, "pyarrow", lambda path: pyarrow.csv.read_csv(path, None, None, types)
    )

    # A tf.Example has no doubles and no bools.
    examples = trips.select(list(_FEATURES))[: bench.size(300_000)]
    write_examples(path, examples)
    yield compare(bench, "tf.Example", path, examples, "`tf.io.parse_example`", parse_examples)


def compare(
    bench: Bench, noun: str, path: Path, table: pa.Table, peer: str, read: Callable[[Path], Any]
) -> Comparison:
    wanted = normalize_table(table, noun)
    declared = [Declared(name, name, ValueType.of(column).name) for name, column in wanted.items()]
    for parts in ([batch.columns for batch in read_source(path, declared)], read(path)):
        require(as_columns(parts) == wanted, f"{noun} was read wrongly.")
    costs = bench.in_turns(
        lambda: measure_call(lambda: list(read_source(path, declared))),
        lambda: measure_call(lambda: read(path)),
    )
    work = f"Reading {len(table):,} rows of {noun}"
    return Comparison(work, peer, "CPU ms", *(cost.cpu_s * 1000 for cost in costs), at_most=1.5)


def read_source(path: Path, declared: Sequence[Declared]) -> Iterator[Batch]:
    """As a job does: lists the files, tells their format, splits them and reads the shards."""
    files = list_inputs(str(path))
    source = open_source(files, declared, aligned=True)
    for group in group_inputs(files):
        for shard in source.split(group):
            yield from source.read(shard, refuse)


def as_columns(parts: pa.Table | list[dict[str, Any]]) -> dict[str, pa.Array]:
    table = parts if isinstance(parts, pa.Table) else pa.concat_tables(map(pa.table, parts))
    return dict(
        normalize_table(table.set_column(len(table.schema) - 1, "zone", table["zone"].cast("string")), "")
    )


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


def parse_examples(path: Path) -> list[dict[str, np.ndarray]]:
    features = {name: tf.io.FixedLenFeature([], dtype) for name, dtype in _FEATURES.items()}
    records = tf.data.TFRecordDataset(str(path)).batch(BATCH_ROWS)
    parsed = (tf.io.parse_example(batch, features) for batch in records)
    return [{name: batch[name].numpy() for name in features} for batch in parsed]
