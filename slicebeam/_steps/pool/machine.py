"""How many tasks this machine can run at once."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

# With room for the largest batches, and for an aggregate's groups.
_TASK_BYTES = 1 << 30
# More would wait for the disk or the table.
_MOST_TASKS = 16
_CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Those that the process may use, as far as its memory allows. A container's limits count."""
    if not sys.executable or getattr(sys, "frozen", False):
        return 1  # No interpreter is there to start. A frozen program's `executable` is that program itself.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _limits("cpu.max") or _limits("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    if quota and quota[0] > 0:
        cores = min(cores, math.ceil(quota[0] / quota[1]))
    memory = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    memory += _limits("memory.max") or _limits("memory/memory.limit_in_bytes")
    return max(min(cores, min(memory) // _TASK_BYTES, _MOST_TASKS), 1)


def _limits(*names: str) -> list[int]:
    """The numbers in these files of cgroups, version 2 or 1. There are none if a file is missing or says "max"."""
    with suppress(OSError, ValueError):
        return [int(word) for name in names for word in (_CGROUP / name).read_text().split()]
    return []
