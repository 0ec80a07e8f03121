"""The CPU that more rows and more columns add to a whole export, start-up aside."""

import shutil
import statistics
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import pyarrow as pa

from benchmarks import data
from benchmarks.acknowledger import acknowledging
from benchmarks.harness import ROOT, Bench, Comparison, first_release, measure, require
from benchmarks.scale import JOB
from slicebeam import query

FEW_ROWS = 10
# Runs the command for each job in one process, and notes its CPU time after each. Imports vary by more than a
# narrow export takes. With one core there is no pool, whose start-up would count as work.
_EXPORT_EACH = """
import contextlib, os, runpy, sys, time
code, times, *jobs = sys.argv[1:]
sys.path.insert(0, code)
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
for job in jobs:
    sys.argv[1:] = ["export", job]
    with contextlib.suppress(SystemExit):
        runpy.run_path(f"{code}/run.py", run_name="__main__")
    with open(times, "a") as file:
        print(time.process_time(), file=file)
"""


def run(bench: Bench) -> Iterator[Comparison]:
    rows, columns, released = bench.size(3_000_000), bench.size(2_000), first_release(bench.folder)
    tables = {
        "first": data.trips(FEW_ROWS),
        "small": data.trips(FEW_ROWS),
        "long": data.trips(FEW_ROWS + rows),
        "wide": data.features(FEW_ROWS, columns),
        "wider": data.features(FEW_ROWS, 10 * columns),
    }
    for name, table in tables.items():
        query.write_results(bench.folder / name / "data" / "0.tfrecord", table)
        (bench.folder / name / "job.yaml").write_text(JOB)
    turns = [
        _further_cpu_s(bench.folder, ROOT, tables, ["long", "wide", "wider"])
        + _further_cpu_s(bench.folder, released, tables, ["long"])
        for _ in range(bench.repeats)
    ]
    long, wide, wider, first = map(statistics.median, zip(*turns, strict=True))
    each_row = (1e6 * cpu_s / rows for cpu_s in (long, first))
    yield Comparison("Export, each further row", "The first release", "CPU µs", *each_row, at_most=0.5)
    yield Comparison(
        f"Export of {10 * columns:,} columns", f"{columns:,} columns", "CPU s", wider, wide, at_most=11
    )


def _further_cpu_s(folder: Path, code: Path, tables: dict[str, pa.Table], names: list[str]) -> list[float]:
    """What the export of each of these tables takes beyond that of a small one."""
    names, times = ["first", "small", *names], folder / "times"
    jobs = [folder / name / "job.yaml" for name in names]
    with acknowledging() as counts:
        measure([sys.executable, "-c", _EXPORT_EACH, code, times, *jobs])
    require(sum(counts) == sum(len(tables[name]) for name in names), "The server did not get every row once.")
    ends = list(map(float, times.read_text().split()))
    small, *others = (end - start for start, end in pairwise(ends))
    times.unlink()
    for name in names:
        shutil.rmtree(folder / name / "out")
    return [cpu_s - small for cpu_s in others]
