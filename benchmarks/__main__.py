"""Prints the table of Slicebeam against its peers, or runs the named benchmarks."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

from benchmarks.harness import Comparison, describe_machine, print_comparisons, run_benchmark

# Each is a module of this package with `run(bench)`. These yield the lines of one table.
COMPARED = [
    "sink",
    "tensors",
    "growth",
    "sources",
    "file_formats",
    "lakes",
    "databases",
    "expressions",
    "aggregate",
    "commands",
    "cores",
    "checks",
    "pipelines",
    "reader",
    "sparse_saves",
]
# These print tables of their own, or need more than this environment, and run only when they are named.
OTHERS = [
    "rate",
    "overload",
    "incremental",
    "sparse",
    "scale",
    "snapshot",
    "publish",
    "planning",
    "storage",
    "feast",
]


def main() -> None:
    names = ", ".join(COMPARED + OTHERS)
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {names}")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every input's size (default: 1)")
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of (default: 3)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in COMPARED + OTHERS]:
        parser.error(f"no benchmark is named {unknown[0]}; choose from {names}")
    if arguments.repeats < 1 or arguments.scale <= 0:
        parser.error("--repeats and --scale must be above 0")

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    print(describe_machine(), flush=True)
    comparisons: list[Comparison] = []
    for name in arguments.names or COMPARED:
        # A process of its own, since what one leaves in the allocator changes the next one's page faults.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            comparisons += process.submit(run_benchmark, name, arguments.scale, arguments.repeats).result()
    if comparisons:
        print_comparisons(comparisons)


if __name__ == "__main__":
    main()
