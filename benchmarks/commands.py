"""Whole commands against each other: SQLite, `verify`, and start-up."""

import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import data, tables
from benchmarks.harness import Bench, Comparison, Cost, measure, measure_call, median, require

_LOCAL = "sqlite:out/table.sqlite"


def run(bench: Bench) -> Iterator[Comparison]:
    """A `verify` that finds a difference ends the benchmark, so the tables equal their checkpoints."""
    yield start_up(replace(bench, repeats=3 * bench.repeats))
    yield from sqlite(bench)
    yield from shuffled(bench)
    yield from emulator(bench)


def start_up(bench: Bench) -> Comparison:
    job = _job(bench.folder / "ten", 10, _LOCAL)
    tables.export(job)  # Compiles the bytecode.
    costs = bench.in_turns(
        lambda: tables.export(job), lambda: measure([sys.executable, "-c", "import apache_beam"])
    )
    tables.slicebeam("verify", job)
    return Comparison("Export of 10 rows", "`import apache_beam`", "wall s", *(cost.wall_s for cost in costs))


def sqlite(bench: Bench) -> Iterator[Comparison]:
    rows = bench.size(1_000_000)
    job = _job(bench.folder / "sqlite", rows, _LOCAL)
    export, peer, verify = bench.in_turns(
        lambda: tables.export(job),
        lambda: _executemany(job.parent / "out", 5 * rows),
        lambda: tables.slicebeam("verify", job),
    )
    yield from _lines(f"Export of {rows:,} rows to SQLite", "`executemany` of its ready cells", export, peer)
    yield from _lines(f"`verify` of {rows:,} rows in SQLite", "Their export", verify, export)


def shuffled(bench: Bench) -> Iterator[Comparison]:
    """Start-up is taken off both sizes, since it would hide a cost that grows faster than the rows."""
    sizes = 10, bench.size(1_000_000), bench.size(4_000_000)
    ten, small, large = (
        _job(bench.folder / f"shuffled-{n}", rows, _LOCAL, True) for n, rows in enumerate(sizes)
    )
    start, *exports, verify = bench.in_turns(
        lambda: tables.export(ten),
        lambda: tables.export(small),
        lambda: tables.export(large),
        lambda: tables.slicebeam("verify", small),
    )
    tables.slicebeam("verify", large)
    few, many = (
        Cost(*((whole - fixed) / rows * 1e6 for whole, fixed in zip(cost, start, strict=True)))
        for cost, rows in zip(exports, sizes[1:], strict=True)
    )
    yield from _lines(
        f"Each of {sizes[2]:,} shuffled rows to SQLite", f"Each of {sizes[1]:,}", many, few, "µs"
    )
    yield from _lines(f"`verify` of {sizes[1]:,} shuffled rows in SQLite", "Their export", verify, exports[0])


def emulator(bench: Bench) -> Iterator[Comparison]:
    rows = bench.size(1_000_000)
    job = _job(bench.folder / "emulator", rows)
    turns = []
    for _ in range(bench.repeats):
        with tables.empty_table():
            turns.append([tables.export(job), tables.slicebeam("verify", job)])
    export, verify = map(median, zip(*turns, strict=True))
    yield from _lines(f"`verify` of {rows:,} rows on the emulator", "Their export", verify, export)


def _lines(work: str, peer: str, ours: Cost, theirs: Cost, unit: str = "s") -> Iterator[Comparison]:
    yield Comparison(work, peer, f"wall {unit}", ours.wall_s, theirs.wall_s, at_most=1.25)
    yield Comparison("The same", peer, f"CPU {unit}", ours.cpu_s, theirs.cpu_s)


def _executemany(folder: Path, cells: int) -> Cost:
    """Copies the table's cells in key order, in one transaction. Fetching them as tuples is not timed."""
    with (
        closing(sqlite3.connect(folder / "table.sqlite")) as source,
        closing(sqlite3.connect(folder / "peer.sqlite")) as peer,
    ):
        peer.execute(*source.execute("SELECT sql FROM sqlite_master WHERE name = 'cells'").fetchone())
        insert = partial(peer.executemany, "INSERT OR REPLACE INTO cells VALUES (?, ?, ?, ?, ?)")
        batches = iter(partial(source.execute("SELECT * FROM cells").fetchmany, 50_000), [])
        costs = [*(measure_call(partial(insert, batch)) for batch in batches), measure_call(peer.commit)]
        require(peer.total_changes == cells, f"The table has {peer.total_changes:,} cells of {cells:,}.")
    return Cost(*map(sum, zip(*costs, strict=True)))


def _job(folder: Path, rows: int, table: str = tables.URL, is_shuffled: bool = False) -> Path:
    trips = data.trips(rows)
    if is_shuffled:
        trips = trips.take(np.random.default_rng(0).permutation(rows))
    return tables.write_job(folder, {"source": data.write_result_files(folder / "input", trips)}, table)
