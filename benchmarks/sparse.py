"""SparseTable against TensorFlow's DenseHashTable with the same SGD update, and at ten times the size."""

import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.harness import Bench, print_table
from slicebeam.sparse import SparseTable

ROWS = 1_000_000
DIM, BATCH, RATE, FIRST_VALUE = 16, 100_000, 0.1, 0.5
TIMED_BATCHES = 20
COLUMNS = ["New ids", "Pull", "Pull and push", "With repeats", "Save", "Load", "Bytes a row"]
Array = NDArray[Any]


class Ours:
    def __init__(self, optimizer: str) -> None:
        self.table = SparseTable("emb", DIM, optimizer, RATE, f"fill_constant&{FIRST_VALUE}")
        self.pull = self.add = self.table.pull
        self.push, self.load = self.table.push, self.table.load
        self.save = partial(self.table.save, mode="base", format="native")


class Peer:
    """Compiled graphs, with no counts, ages, change marks or checks. Only `add` makes rows."""

    def __init__(self) -> None:
        import tensorflow as tf

        table = tf.lookup.experimental.DenseHashTable(tf.int64, tf.float32, [FIRST_VALUE] * DIM, -1, -2)

        def push(ids: Any, gradients: Any) -> None:
            once, positions = tf.unique(ids)
            sums = tf.math.unsorted_segment_sum(gradients, positions, tf.size(once))
            table.insert(once, table.lookup(once) - sums * RATE)

        def add(ids: Any) -> None:
            table.insert(ids, table.lookup(ids))

        self.pull, self.push, self.add = map(tf.function, (table.lookup, push, add))
        checkpoint = tf.train.Checkpoint(table=table)
        self.save, self.load = checkpoint.write, checkpoint.read


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def resident_bytes() -> int:
    import resource

    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def train(make: Callable[[], Any], rows: int, path: str) -> tuple[list[float], Array]:
    """The rates up to the save's, and some rows as they end up."""
    random, table, batch = np.random.default_rng(0), make(), min(BATCH, rows)
    ids = random.integers(0, 2**63, rows)
    gradients = random.normal(size=(batch, DIM)).astype(np.float32)
    spread = [random.choice(ids, batch, replace=False) for _ in range(TIMED_BATCHES)]
    skewed = [ids[(random.zipf(1.1, batch) - 1) % rows] for _ in range(TIMED_BATCHES)]

    def step(some: Array) -> None:
        table.pull(some)
        table.push(some, gradients)

    def rate(call: Callable[[Array], object], batches: list[Array]) -> float:
        def work() -> None:
            for some in batches:
                call(some)

        return sum(map(len, batches)) / cpu_seconds(work)

    table.add(ids[:batch])  # The first calls compile the peer's graphs.
    step(ids[:batch])
    rates = [rate(table.add, np.split(ids, range(batch, rows, batch)))]
    rates += [rate(table.pull, spread), rate(step, spread), rate(step, skewed)]
    return [*rates, rows / cpu_seconds(lambda: table.save(path))], np.asarray(table.pull(ids[:batch]))


def load(make: Callable[[], Any], rows: int, path: str) -> list[float]:
    table, before = make(), resident_bytes()
    return [rows / cpu_seconds(lambda: table.load(path)), (resident_bytes() - before) / rows]


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run(bench: Bench) -> None:
    folder, rows, repeats = bench.folder, bench.size(ROWS), bench.repeats
    cases: list[tuple[str, Callable[[], Any], int]] = [
        ("SGD", partial(Ours, "sgd"), rows),
        ("TensorFlow", Peer, rows),
        ("Adam", partial(Ours, "adam"), rows),
        ("SGD, 10x ids", partial(Ours, "sgd"), 10 * rows),
    ]
    figures: dict[str, list[list[float]]] = {name: [] for name, _, _ in cases}
    samples = {}
    for _ in range(repeats):
        for number, (name, make, size) in enumerate(cases):
            path = str(folder / str(number))
            rates, samples[name] = in_new_process(train, make, size, path)
            figures[name].append(rates + in_new_process(load, make, size, path))
    if not np.allclose(samples["SGD"], samples["TensorFlow"], atol=1e-3):
        sys.exit("SparseTable and DenseHashTable ended with different rows.")
    medians = {name: list(map(statistics.median, zip(*runs, strict=True))) for name, runs in figures.items()}
    lines = [
        [name, *(f"{one / 1e6:.1f}M" for one in own[:-1]), f"{own[-1]:.0f}"] for name, own in medians.items()
    ]
    ratios = np.divide(medians["SGD"], medians["TensorFlow"])
    lines.insert(2, ["Ratio", *(f"{ratio:.2f}" for ratio in ratios)])
    print_table(
        f"sparse: {rows:,} ids of width {DIM}, ids a CPU second, median of {repeats}.",
        ["Table", *COLUMNS],
        lines,
    )
