"""Slicebeam's transforms around a Map of your own.

python examples/own_pipeline.py FOLDER
"""

import sys
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc

from slicebeam import query
from slicebeam.transforms import AppendSlices, MergeAppendedSlices, ReadExampleQueries


def add_fare_per_km(trips: pa.RecordBatch) -> pa.RecordBatch:
    moved = trips.filter(pc.greater(trips["km"], 0))
    return moved.append_column("fare_per_km", pc.divide(moved["fare"], moved["km"]))


def main(folder: Path) -> None:
    trips = {"trip_id": ["a", "b", "c"], "fare": [9.0, 4.0, 30.0], "km": [3.0, 0.0, 12.0]}
    query.write_results(folder / "trips.tfrecord", trips)

    # Beam's default runner would first try to download Prism.
    with beam.Pipeline(runner="FnApiRunner") as pipeline:
        _ = (
            pipeline
            | ReadExampleQueries(folder / "trips.tfrecord")
            | beam.Map(add_fare_per_km)
            | AppendSlices(folder / "shards", types={"trip_id": "string", "fare_per_km": "float"})
            | MergeAppendedSlices(folder / "trips.ckpt")
            | beam.Map(print)
        )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
