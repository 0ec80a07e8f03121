"""Whole commands on two cores against one. Only Linux lets a process choose its cores."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import data, tables
from benchmarks.acknowledger import acknowledging
from benchmarks.harness import Bench, Comparison, Cost, require


def run(bench: Bench) -> Iterator[Comparison]:
    if not hasattr(os, "sched_setaffinity") or len(os.sched_getaffinity(0)) < 2:
        return
    rows, stored_rows = bench.size(20_000_000), bench.size(2_000_000)
    large, tiny = (_job(bench.folder / str(count), count, tables.URL) for count in (rows, 10))
    stored, tiny_stored = (
        _job(bench.folder / f"stored-{count}", count, "sqlite:table") for count in (stored_rows, 10)
    )
    tables.export(stored), tables.export(tiny_stored)

    def export(job: Path) -> Cost:
        """Into a server that only acknowledges, because the emulator would take a core for itself."""
        with acknowledging() as counts:
            cost = tables.export(job)
        require(sum(counts) == (rows if job == large else 10), f"The server saw {sum(counts):,} rows.")
        return cost

    def check(job: Path) -> Cost:
        with acknowledging():
            return tables.slicebeam("check", job)

    for work, command, jobs in (
        (f"`export` of {rows:,} rows", export, (large, tiny)),
        (f"`check` of {rows:,} rows", check, (large, tiny)),
        (
            f"`verify` of {stored_rows:,} rows in SQLite",
            partial(tables.slicebeam, "verify"),
            (stored, tiny_stored),
        ),
    ):
        two, two_start, one, one_start = bench.in_turns(
            *(partial(_on_cores, cores, partial(command, job)) for cores in (2, 1) for job in jobs)
        )
        walls = two.wall_s - two_start.wall_s, one.wall_s - one_start.wall_s
        yield Comparison(f"{work} on two cores, start-up aside", "One core", "wall s", *walls, times_less=1.7)


def _on_cores(count: int, command: Callable[[], Cost]) -> Cost:
    """A child process takes the cores of the thread that starts it."""
    every = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(every)[:count])
    try:
        return command()
    finally:
        os.sched_setaffinity(0, every)


def _job(folder: Path, rows: int, table: str) -> Path:
    return tables.write_job(
        folder, {"source": data.write_result_files(folder / "input", data.trips(rows))}, table
    )
