"""`slicebeam export` against a handwritten Beam pipeline, on the same files and the same emulator."""

import json
import os
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks import data
from benchmarks.harness import ROOT, Cost, measure, median, print_table
from tests.support.emulator import create_table, read_cells, running_emulator

ROWS = 300_000
WARM_UP_ROWS = 10
CELLS_PER_ROW = 5
AS_OF = "2026-01-01T00:00:00Z"


class Run(NamedTuple):
    cost: Cost
    table: str
    checkpoint: Path


def slicebeam(source: str, table: str, folder: Path) -> Run:
    job = {
        "queries": [{"source": source}],
        "output": "out",
        "table": table,
        "rows": [{"key": "trip#{id:010d}", "family": "f"}],
    }
    (folder / "job.yaml").write_text(json.dumps(job))
    command = [sys.executable, ROOT / "run.py", "export", folder / "job.yaml", "--as-of", AS_OF]
    return Run(measure(command), table, folder / "out")


def handwritten(source: str, table: str, folder: Path) -> Run:
    checkpoint = folder / "data.ckpt"
    command = [sys.executable, "-m", "benchmarks.handwritten", source, checkpoint, table, AS_OF]
    return Run(measure(command), table, checkpoint)


def run_afresh(pipeline: Callable[[str, str, Path], Run], source: str, folder: Path) -> Run:
    """Runs a pipeline with an empty table and an empty folder."""
    name = uuid.uuid4().hex
    table = f"bigtable://benchmark/benchmark/t-{name}"
    create_table(table, ["f"])
    (folder / name).mkdir()
    return pipeline(source, table, folder / name)


def read_tensors(checkpoint: Path) -> dict[str, tuple[str, list[object]]]:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow as tf

    reader = tf.train.load_checkpoint(str(checkpoint))
    types = reader.get_variable_to_dtype_map()
    return {name: (dtype.name, reader.get_tensor(name).tolist()) for name, dtype in types.items()}


def check_same(ours: Run, theirs: Run, rows: int) -> None:
    cells = read_cells(ours.table)
    if len(cells) != rows * CELLS_PER_ROW:
        sys.exit(f"Slicebeam wrote {len(cells):,} cells, not {rows * CELLS_PER_ROW:,}.")
    if cells != read_cells(theirs.table):
        sys.exit("The two pipelines wrote different cells.")
    if read_tensors(ours.checkpoint) != read_tensors(theirs.checkpoint):
        sys.exit("The two pipelines wrote different tensors.")


def run(folder: Path, rows: int, repeats: int) -> None:
    warm_up = data.write_result_files(folder / "warm-up", data.trips(WARM_UP_ROWS))
    source = data.write_result_files(folder / "input", data.trips(rows))
    theirs, ours = [], []
    with running_emulator():
        # Compiles the bytecode of every module that either one imports.
        run_afresh(handwritten, warm_up, folder)
        run_afresh(slicebeam, warm_up, folder)
        for repeat in range(1, repeats + 1):
            theirs.append(run_afresh(handwritten, source, folder))
            ours.append(run_afresh(slicebeam, source, folder))
            costs = f"handwritten {theirs[-1].cost.cpu_s:.2f}, Slicebeam {ours[-1].cost.cpu_s:.2f}"
            print(f"Run {repeat} of {repeats}, CPU seconds: {costs}", file=sys.stderr)
        check_same(ours[-1], theirs[-1], rows)

    baseline, cost = median(one.cost for one in theirs), median(one.cost for one in ours)
    print_table(
        f"export: {rows:,} rows of {CELLS_PER_ROW} cells, median of {repeats}. Cells and tensors are equal.",
        ["Pipeline", "CPU, s", "Wall, s"],
        [
            ["Handwritten", *(f"{value:.2f}" for value in baseline)],
            ["Slicebeam", *(f"{value:.2f}" for value in cost)],
            ["Ratio", *(f"{slow / fast:.1f}" for slow, fast in zip(baseline, cost, strict=True))],
        ],
    )
