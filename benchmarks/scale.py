"""Time and peak memory of the whole export, at one size and at ten times that."""

import shutil
import statistics
import sys

import pyarrow.compute as pc

from benchmarks import data
from benchmarks.acknowledger import acknowledging
from benchmarks.harness import ROOT, Bench, measure_with_memory, print_table
from slicebeam import query

ROWS = 2_000_000
JOB = """
queries: [{source: data}]
output: out
table: bigtable://p/i/t
rows: [{key: "trip#{id}", family: f}]
"""


def run(bench: Bench) -> None:
    folder, rows, repeats = bench.folder, bench.size(ROWS), bench.repeats
    trips, job, costs = data.trips(rows), folder / "job.yaml", []
    job.write_text(JOB)
    for part in range(10):
        shifted = trips.set_column(0, "id", pc.add(trips["id"], part * rows))
        query.write_results(folder / "data" / f"{part}.tfrecord", shifted)
        if part not in (0, 9):
            continue
        measured = []
        for _ in range(repeats):
            with acknowledging() as counts:
                cost, peak_mib = measure_with_memory([sys.executable, ROOT / "run.py", "export", job])
                measured.append((*cost, peak_mib))
            if sum(counts) != (part + 1) * rows:
                sys.exit(f"The server saw {sum(counts):,} rows of {(part + 1) * rows:,}.")
            shutil.rmtree(folder / "out")
        costs.append(list(map(statistics.median, zip(*measured, strict=True))))
    lines = [
        [f"{size:,}", *(f"{one:,.1f}" for one in cost)]
        for size, cost in zip([rows, 10 * rows], costs, strict=True)
    ]
    ratios = [f"{large / small:.2f}" for small, large in zip(*costs, strict=True)]
    print_table(
        f"scale: median of {repeats}.",
        ["Rows", "CPU, s", "Wall, s", "Peak, MiB"],
        [*lines, ["Ratio", *ratios]],
    )
