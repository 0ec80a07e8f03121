"""The export as a competent Beam user would write it: the baseline of the `export` benchmark.

It parses each record once, keeps it as NumPy columns through the shuffle, and saves with one
SaveSlices call. It checks neither types nor keys, and has no commit step.
"""

import argparse
import datetime
import struct
from collections.abc import Iterator

import apache_beam as beam
import numpy as np
from apache_beam.io.gcp.bigtableio import WriteToBigTable
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from google.cloud.bigtable.row import DirectRow

from slicebeam.protos.example_query_result_pb2 import ExampleQueryResult

Columns = dict[str, np.ndarray]

FIELDS = {
    "id": ("int64_values", np.int64),
    "seconds": ("int64_values", np.int64),
    "fare": ("float_values", np.float32),
    "miles": ("double_values", np.float64),
    "shared": ("bool_values", np.bool_),
    "zone": ("string_values", object),
}


def parse(record: bytes) -> Columns:
    vectors = ExampleQueryResult.FromString(record).vector_data.vectors
    return {
        name: np.array(getattr(vectors[name], field).value, dtype) for name, (field, dtype) in FIELDS.items()
    }


def to_rows(columns: Columns, timestamp: datetime.datetime) -> Iterator[DirectRow]:
    values = (columns[name].tolist() for name in FIELDS)
    for trip, seconds, fare, miles, shared, zone in zip(*values, strict=True):
        row = DirectRow(b"trip#%010d" % trip)
        row.set_cell("f", b"seconds", struct.pack(">q", seconds), timestamp)
        row.set_cell("f", b"fare", struct.pack(">f", fare), timestamp)
        row.set_cell("f", b"miles", struct.pack(">d", miles), timestamp)
        row.set_cell("f", b"shared", b"\xff" if shared else b"\x00", timestamp)
        row.set_cell("f", b"zone", zone.encode(), timestamp)
        yield row


def save(records: list[Columns], path: str) -> None:
    import tensorflow as tf

    # A PCollection has no order, but the ids ascend.
    records = sorted(records, key=lambda columns: columns["id"][0])
    tf.raw_ops.SaveSlices(
        filename=path,
        tensor_names=list(FIELDS),
        shapes_and_slices=[""] * len(FIELDS),
        data=[tf.constant(np.concatenate([columns[name] for columns in records])) for name in FIELDS],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("checkpoint")
    parser.add_argument("table", help="bigtable://PROJECT/INSTANCE/TABLE")
    parser.add_argument("timestamp", type=datetime.datetime.fromisoformat)
    arguments = parser.parse_args()

    # The runner that Slicebeam uses locally. DirectRunner would first try to download Prism.
    with beam.Pipeline(FnApiRunner()) as pipeline:
        records = pipeline | beam.io.ReadFromTFRecord(arguments.source) | beam.Map(parse)
        records | beam.combiners.ToList() | beam.Map(save, arguments.checkpoint)
        rows = records | beam.FlatMap(to_rows, arguments.timestamp)
        rows | WriteToBigTable(*arguments.table.removeprefix("bigtable://").split("/"))


if __name__ == "__main__":
    main()
