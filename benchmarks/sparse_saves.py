"""A sparse table's native save and load against TensorFlow's DenseHashTable, and its memory after a load."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Bench, Comparison, Cost, measure_call, require
from benchmarks.sparse import BATCH, DIM, ROWS, Array, Ours, Peer, in_new_process, load

_MAKERS: list[Callable[[], Any]] = [partial(Ours, "sgd"), Peer]
_PEER = "`DenseHashTable`"
_AT_MOST_BYTES = 110


def run(bench: Bench) -> Iterator[Comparison]:
    ids = _ids(bench.size(ROWS))
    tables = [_filled(make, ids) for make in _MAKERS]
    paths = [bench.folder / name / "save" for name in ("ours", "theirs")]
    saves = bench.in_turns(*(partial(_save, *one) for one in zip(tables, paths, strict=True)))
    sample, expected = ids[-BATCH:], np.asarray(tables[1].pull(ids[-BATCH:]))
    loads = bench.in_turns(
        *(partial(_load, *one, sample, expected) for one in zip(_MAKERS, paths, strict=True))
    )
    for verb, costs in (("Saving", saves), ("Loading", loads)):
        work = f"{verb} a sparse table of {len(ids):,} ids"
        yield Comparison(work, _PEER, "CPU ms", *(cost.cpu_s * 1000 for cost in costs), at_most=1.25)

    ids = _ids(bench.size(5 * ROWS))
    _save(_filled(_MAKERS[0], ids), paths[0])
    _, size = in_new_process(load, _MAKERS[0], len(ids), str(paths[0]))
    yield Comparison(f"A row among {len(ids):,} ids", "A budget", "bytes", size, _AT_MOST_BYTES, at_most=1)


def _ids(rows: int) -> Array:
    return np.random.default_rng(0).integers(0, 2**63, rows)


def _filled(make: Callable[[], Any], ids: Array) -> Any:
    table, random = make(), np.random.default_rng(0)
    for some in np.split(ids, range(BATCH, len(ids), BATCH)):
        table.add(some)
        table.push(some, random.random((len(some), DIM), np.float32))
    return table


def _save(table: Any, path: Path) -> Cost:
    shutil.rmtree(path.parent, ignore_errors=True)
    return measure_call(partial(table.save, str(path)))


def _load(make: Callable[[], Any], path: Path, ids: Array, expected: Array) -> Cost:
    table = make()
    cost = measure_call(partial(table.load, str(path)))
    require(np.allclose(table.pull(ids), expected, atol=1e-3), "A table was loaded with other rows.")
    return cost
