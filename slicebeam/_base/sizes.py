"""How large the units of work are, and how often they are tried.

A launcher reads these once, and they travel to the workers with its plan.
"""

from dataclasses import dataclass

# Enough rows to hide the cost of each NumPy call, and few enough bytes to keep a worker small.
BATCH_ROWS = 10_000
BATCH_BYTES = 8 << 20


@dataclass(frozen=True)
class Sizes:
    # The input of one task: a few seconds of work, so that workers stay balanced and a retry is cheap.
    shard_bytes: int = 32 << 20
    # Opening a file costs about as much as reading a small one, so their number bounds a shard too.
    shard_files: int = 1_000
    # The rows that are stored, and sent to the table, together.
    chunk_rows: int = BATCH_ROWS
    # The keys that a reading worker holds before it sorts and writes them.
    segment_bytes: int = 32 << 20
    # The keys that one worker compares at a time.
    partition_bytes: int = 32 << 20
    # The chunks that go into one data file of a V2 checkpoint: a few seconds of work.
    data_file_bytes: int = 256 << 20
    # The tensors that a merge fetches together from an object store, and holds on the worker's disk.
    window_bytes: int = 1 << 30
    # The least that one task of ReadFromBigtable reads. Less would not repay its connection and call.
    key_range_bytes: int = 8 << 20
    # A local run starts a worker process for each so many bytes of input, and all that it may once a stage has
    # lasted so long. A worker takes about a second of CPU to start.
    pool_bytes: int = 32 << 20
    pool_delay_s: float = 0.5
    # None for all that the process may use.
    local_cores: int | None = None
    # The pauses before a step that met an outage is tried again. Dataflow too gives a task four attempts.
    retry_pauses_s: tuple[float, ...] = (1, 3, 9)


# Tests replace this, to make small inputs take many tasks.
_chosen = Sizes()


def chosen_sizes() -> Sizes:
    """Only for a launcher. A worker may be another process, and must use the sizes that it was given."""
    return _chosen
