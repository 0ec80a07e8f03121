"""Whole commands against each other: SQLite, `verify`, and start-up."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks import data, tables
from benchmarks.harness import Bench, Comparison, measure, median


def run(bench: Bench) -> Iterator[Comparison]:
    yield start_up(replace(bench, repeats=3 * bench.repeats))
    yield from tables_and_verify(bench)


def start_up(bench: Bench) -> Comparison:
    job = _job(bench.folder / "ten", 10, "sqlite:out/table.sqlite")
    tables.export(job)  # Compiles the bytecode.
    costs = bench.in_turns(
        lambda: tables.export(job), lambda: measure([sys.executable, "-c", "import apache_beam"])
    )
    tables.slicebeam("verify", job)
    return Comparison("Export of 10 rows", "`import apache_beam`", "wall s", *(cost.wall_s for cost in costs))


def tables_and_verify(bench: Bench) -> Iterator[Comparison]:
    """A `verify` that finds a difference ends the benchmark, so both tables equal their checkpoints."""
    rows = bench.size(1_000_000)
    job = _job(bench.folder / "emulator", rows)
    local = _job(bench.folder / "sqlite", rows, "sqlite:out/table.sqlite")
    turns = []
    for _ in range(bench.repeats):
        with tables.empty_table():
            remote = [tables.export(job), tables.slicebeam("verify", job)]
        turns.append([*remote, tables.export(local), tables.slicebeam("verify", local)])
    peer, *costs = (median(own).wall_s for own in zip(*turns, strict=True))
    works = [
        "`verify` of {} rows on the emulator",
        "Export of {} rows to SQLite",
        "`verify` of {} rows in SQLite",
    ]
    for work, wall_s in zip(works, costs, strict=True):
        yield Comparison(
            work.format(f"{rows:,}"), "Export to the emulator", "wall s", wall_s, peer, at_most=3
        )


def _job(folder: Path, rows: int, table: str = tables.URL) -> Path:
    return tables.write_job(
        folder, {"source": data.write_result_files(folder / "input", data.trips(rows))}, table
    )
