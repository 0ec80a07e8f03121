"""Writing tensors against TensorFlow's SaveSlices, and merging against `cp`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import tensorflow as tf

from benchmarks.harness import Bench, Comparison, Cost, measure, measure_call, require
from slicebeam import checkpoint

CHUNKS = 64


def run(bench: Bench) -> Iterator[Comparison]:
    # Each run takes milliseconds.
    bench = replace(bench, repeats=5 * bench.repeats)
    random, count = np.random.default_rng(0), bench.size(4_000_000)
    yield from merge(bench, random.random(bench.size(1 << 20), np.float32))
    yield write(bench, "floats", 4, random.random(count, np.float32))
    yield write(bench, "int64s below 100,000", 1, random.integers(0, 100_000, count))
    yield write(bench, "int64s of the full range", 1, random.integers(-(2**63), 2**63, count))
    names = [b"user-%d" % number for number in random.integers(0, 10**9, count // 4).tolist()]
    yield write(bench, "strings", 1.5, np.array(names, object))


def write(bench: Bench, noun: str, times_less: float, values: np.ndarray) -> Comparison:
    appended, saved, tensor = bench.folder / "appended", bench.folder / "saved", tf.constant(values)

    def ours() -> Cost:
        appended.unlink(missing_ok=True)
        return measure_call(lambda: checkpoint.append_slices(appended, ["t"], [""], [values]))

    def theirs() -> Cost:
        saved.unlink(missing_ok=True)
        arguments = {"tensor_names": ["t"], "shapes_and_slices": [""], "data": [tensor]}
        return measure_call(lambda: tf.raw_ops.SaveSlices(filename=str(saved), **arguments))

    costs = [cost.cpu_s * 1000 for cost in bench.in_turns(ours, theirs)]
    # A chunk is a checkpoint, and then the eight bytes of its offset.
    require(appended.read_bytes()[:-8] == saved.read_bytes(), f"The files of {noun} differ.")
    return Comparison(
        f"Writing {len(values):,} {noun}", "TensorFlow's SaveSlices", "CPU ms", *costs, times_less
    )


def merge(bench: Bench, values: np.ndarray) -> Iterator[Comparison]:
    chunks, merged, copy = (bench.folder / name for name in ("chunks", "merged", "copy"))
    for number in range(CHUNKS):
        checkpoint.append_slices(chunks, [f"t{number}"], [""], [values + number])

    def ours() -> Cost:
        merged.unlink(missing_ok=True)
        return measure_call(lambda: checkpoint.merge_appended_slices(chunks, merged))

    def copying(script: str) -> Cost:
        copy.unlink(missing_ok=True)
        return measure(["sh", "-c", script, "sh", chunks, copy])

    peers = (partial(copying, script) for script in ('cp "$1" "$2"', 'cp "$1" "$2" && sync "$2"'))
    merging, plain, durable = (cost.cpu_s * 1000 for cost in bench.in_turns(ours, *peers))
    reader = tf.train.load_checkpoint(str(merged))
    same = (np.array_equal(reader.get_tensor(f"t{number}"), values + number) for number in range(CHUNKS))
    require(all(same), "The merged tensors differ from those appended.")
    work = f"Merge of {CHUNKS} chunks of {values.nbytes / 2**20:.2g} MiB"
    yield Comparison(work, "`cp`", "CPU ms", merging, plain, at_most=1.5)
    yield Comparison("The same", "`cp` and `sync`, as durable as the merge", "CPU ms", merging, durable)
