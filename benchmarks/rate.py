"""The rate that reaches the table against `bigtable.max_rows_per_second`, over a whole export."""

import json
import statistics
import sys
import uuid
from pathlib import Path

import numpy as np

from benchmarks import data
from benchmarks.harness import ROOT, Bench, measure, print_table
from tests.support.emulator import running_emulator
from tests.support.proxy import Proxy, running_proxy

ROWS = 80_000
ROWS_PER_SECOND = 4_000
WORKERS = (1, 4)
TOLERANCE = 0.1


def export(proxy: Proxy, source: str, rows: int, workers: int, folder: Path) -> tuple[float, float]:
    """The mean rate from the first request to the last, and the most rows within any one second."""
    name = uuid.uuid4().hex
    job = {
        "queries": [{"source": source}],
        "output": name,
        "table": f"bigtable://benchmark/benchmark/t-{name}",
        "rows": [{"key": "trip#{id:010d}", "family": "f"}],
        "bigtable": {"max_rows_per_second": ROWS_PER_SECOND},
    }
    path = folder / "job.yaml"
    path.write_text(json.dumps(job))
    proxy.forget()
    measure(
        [sys.executable, ROOT / "run.py", "export", path, "--create-table", f"--direct_num_workers={workers}"]
    )

    times, sizes = np.array(sorted((call.time, len(call.keys)) for call in proxy.seen("MutateRows"))).T
    if sizes.sum() != rows or proxy.broken_rules:
        sys.exit(f"The proxy saw {sizes.sum():,.0f} of {rows:,} rows; broken rules: {proxy.broken_rules}.")
    before = np.append(0, np.cumsum(sizes))
    in_a_second = before[np.searchsorted(times, times + 1)] - before[:-1]
    return sizes[1:].sum() / (times[-1] - times[0]), in_a_second.max()


def run(bench: Bench) -> None:
    folder, rows, repeats = bench.folder, bench.size(ROWS), bench.repeats
    if rows < 2 * ROWS_PER_SECOND:
        sys.exit(f"Measuring a rate takes at least {2 * ROWS_PER_SECOND:,} rows.")
    source = data.write_result_files(folder / "input", data.trips(rows))
    rates = {}
    with running_emulator() as emulator, running_proxy(emulator) as proxy:
        for workers in WORKERS:
            means, peaks = zip(
                *(export(proxy, source, rows, workers, folder) for _ in range(repeats)), strict=True
            )
            rates[workers] = statistics.median(means), max(peaks)
    print_table(
        f"rate: {rows:,} rows under a ceiling of {ROWS_PER_SECOND:,} a second, median of {repeats}.",
        ["Workers", "Mean, rows/s", "Of the ceiling", "Busiest second, rows", "Of the ceiling"],
        [
            [
                str(workers),
                *(text for rate in both for text in (f"{rate:,.0f}", f"{rate / ROWS_PER_SECOND:.1%}")),
            ]
            for workers, both in rates.items()
        ],
    )
    if any(abs(rate / ROWS_PER_SECOND - 1) > TOLERANCE for both in rates.values() for rate in both):
        sys.exit(f"A rate is more than {TOLERANCE:.0%} from the ceiling.")
