"""The export as a competent Beam user would write it: the peer of the `pipelines` benchmark.

It parses each record once, keeps it as NumPy columns through the shuffle, and saves with one
SaveSlices call. It checks neither types nor keys, and has no commit step.
"""

import argparse
import datetime
import json
import struct
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.io.gcp.bigtableio import WriteToBigTable
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from google.cloud.bigtable.row import DirectRow

from slicebeam.protos.example_query_result_pb2 import ExampleQueryResult

Columns = dict[str, np.ndarray]
# By name: the type, and the width of a vector. The row key is made of "id".
Schema = dict[str, Any]

NUMPY_TYPES = {
    "int64": np.int64,
    "float": np.float32,
    "double": np.float64,
    "bool": np.bool_,
    "string": object,
}
ENCODERS: dict[str, Callable[[Any], bytes]] = {
    "int64": partial(struct.pack, ">q"),
    "float": partial(struct.pack, ">f"),
    "double": partial(struct.pack, ">d"),
    "bool": (b"\x00", b"\xff").__getitem__,
    "string": str.encode,
}


def parse(record: bytes, schema: Schema) -> Columns:
    vectors = ExampleQueryResult.FromString(record).vector_data.vectors
    columns = {}
    for name, (kind, width) in schema.items():
        values = np.array(getattr(vectors[name], f"{kind}_values").value, NUMPY_TYPES[kind])
        columns[name] = values.reshape(-1, width) if width else values
    return columns


def to_cells(column: np.ndarray, kind: str) -> Iterator[bytes]:
    if column.ndim == 2:
        return map(np.ndarray.tobytes, column.byteswap())
    return map(ENCODERS[kind], column.tolist())


def to_rows(columns: Columns, schema: Schema, timestamp: datetime.datetime) -> Iterator[DirectRow]:
    cells = {
        name.encode(): to_cells(columns[name], kind) for name, (kind, _) in schema.items() if name != "id"
    }
    for number, *values in zip(columns["id"].tolist(), *cells.values(), strict=True):
        row = DirectRow(b"trip#%010d" % number)
        for qualifier, value in zip(cells, values, strict=True):
            row.set_cell("f", qualifier, value, timestamp)
        yield row


def save(records: list[Columns], path: str) -> None:
    import tensorflow as tf

    # A PCollection has no order, but the ids ascend.
    records = sorted(records, key=lambda columns: columns["id"][0])
    tf.raw_ops.SaveSlices(
        filename=path,
        tensor_names=list(records[0]),
        shapes_and_slices=[""] * len(records[0]),
        data=[tf.constant(np.concatenate([columns[name] for columns in records])) for name in records[0]],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("schema", type=Path, help="a JSON file")
    parser.add_argument("checkpoint")
    parser.add_argument("table", help="bigtable://PROJECT/INSTANCE/TABLE")
    parser.add_argument("timestamp", type=datetime.datetime.fromisoformat)
    arguments = parser.parse_args()
    schema = json.loads(arguments.schema.read_text())

    # The runner that Slicebeam uses locally. DirectRunner would first try to download Prism.
    with beam.Pipeline(FnApiRunner()) as pipeline:
        records = pipeline | beam.io.ReadFromTFRecord(arguments.source) | beam.Map(parse, schema)
        records | beam.combiners.ToList() | beam.Map(save, arguments.checkpoint)
        rows = records | beam.FlatMap(to_rows, schema, arguments.timestamp)
        rows | WriteToBigTable(*arguments.table.removeprefix("bigtable://").split("/"))


if __name__ == "__main__":
    main()
