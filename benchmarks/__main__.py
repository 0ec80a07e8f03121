"""Runs the named benchmarks, or all of them."""

import argparse
import importlib
import tempfile
from pathlib import Path

from benchmarks.harness import describe_machine

# Each is a module of this package with `ROWS`, its default size, and `run(folder, rows, repeats)`.
NAMES = ["export", "rate", "incremental", "sparse", "scale"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(NAMES)}")
    parser.add_argument("--rows", type=int, help="the input's size; each benchmark has its own default")
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of (default: 3)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in NAMES]:
        parser.error(f"no benchmark is named {unknown[0]}; choose from {', '.join(NAMES)}")
    if arguments.repeats < 1 or (arguments.rows is not None and arguments.rows < 1):
        parser.error("--rows and --repeats must be at least 1")

    print(describe_machine(), flush=True)
    for name in arguments.names or NAMES:
        benchmark = importlib.import_module(f"benchmarks.{name}")
        with tempfile.TemporaryDirectory(prefix=f"slicebeam-{name}-") as folder:
            benchmark.run(Path(folder), arguments.rows or benchmark.ROWS, arguments.repeats)


if __name__ == "__main__":
    main()
