"""Trains a model and ships it as a base; then learns from each new day, and ships only what changed."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from train import DIM, Flights, feature_id, learn, read_flights, train

from slicebeam.sparse import SparseTable

HERE = Path(__file__).parent
PROGRAM = shutil.which("slicebeam", path=Path(sys.executable).parent) or "slicebeam"


def slicebeam(*arguments: str) -> None:
    print(f"\n$ slicebeam {' '.join(arguments)}", flush=True)
    subprocess.run([PROGRAM, *arguments], cwd=HERE, check=True)


def write_embeddings(table: SparseTable, flights: Flights, day: int) -> None:
    """The present embeddings of the ids in these flights, as the job's next input."""
    ids = np.unique(flights.ids)
    vectors = table.pull(ids, training=False)
    is_admitted = vectors.any(axis=1)
    column = pa.FixedSizeListArray.from_arrays(vectors[is_admitted].ravel(), DIM)
    pq.write_table(pa.table({"id": ids[is_admitted], "vector": column}), HERE / f"data/day-{day:03d}.parquet")


def main(days: int, nights: int) -> None:
    for name in ("data", "out"):  # Each demonstration starts afresh.
        shutil.rmtree(HERE / name, ignore_errors=True)
    (HERE / "data").mkdir()
    flights = read_flights()
    past = flights[flights.days <= days]
    table = train(past)
    write_embeddings(table, past, days)
    slicebeam("export", "job.yaml", "--save", "base")

    for day in range(days + 1, days + nights + 1):
        today = flights[flights.days == day]
        learn(table, today)
        write_embeddings(table, today, day)
        slicebeam("export", "job.yaml")

    united = feature_id("carrier:UA")
    slicebeam("get", "job.yaml", f"id={united}")
    print(f"\nThe trainer has for carrier:UA {table.pull(np.array([united], np.uint64), training=False)[0]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=90, help="the days that the base is trained on")
    parser.add_argument("--nights", type=int, default=3, help="the number of deltas")
    main(**vars(parser.parse_args()))
