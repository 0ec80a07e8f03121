"""What the benchmarks share: measuring a command, and printing the results."""

import importlib.metadata
import os
import platform
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Column, Table

ROOT = Path(__file__).resolve().parents[1]


class Cost(NamedTuple):
    cpu_s: float
    wall_s: float


def measure(command: Sequence[str | Path]) -> Cost:
    """Runs a command to its end. CPU is user and system time, with that of every process it waited for."""
    # A warm-up run must be able to leave bytecode behind.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{log.read()}\n{shlex.join(map(str, command))} ended with status {process.returncode}.")
    return Cost(usage.ru_utime + usage.ru_stime, wall_s)


def measure_with_memory(command: Sequence[str | Path]) -> tuple[Cost, float]:
    """The cost, and the peak resident memory in MiB.

    A process's peak starts at the size of its parent, so a small process stands between us and the command.
    """
    between = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[2:], check=True); "
        "open(sys.argv[1], 'w').write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))"
    )
    with tempfile.NamedTemporaryFile("r") as peak:
        cost = measure([sys.executable, "-c", between, peak.name, *command])
        return cost, int(peak.read()) / (1 << (20 if sys.platform == "darwin" else 10))


def median(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints Markdown, ready for the docs. Every column but the first holds figures."""
    table = Table(header[0], *(Column(name, justify="right") for name in header[1:]), box=box.MARKDOWN)
    for row in rows:
        table.add_row(*row)
    print(f"\n{title}")
    Console(width=110).print(table)


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    models = re.findall(r"^model name\s*: (.+)", cpuinfo.read_text(), re.M) if cpuinfo.exists() else []
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    packages = ["apache-beam", "tensorflow", "google-cloud-bigtable"]
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    processor = models[0] if models else platform.machine()
    return f"{processor}, {cores} cores; Python {platform.python_version()}, {versions}"
