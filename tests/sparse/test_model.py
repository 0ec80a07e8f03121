"""Random sequences of every operation, against a plain dictionary."""

import numpy as np
import pytest

from slicebeam.sparse import SparseTable
from slicebeam.sparse._engine.id_index import ABSENT, IdIndex, ascending
from slicebeam.sparse._native import shard_saves
from slicebeam.sparse._paddle.saves import read_paddle
from tests.sparse.plain import PlainTable, Row, as_dictionary, contents

POOL = np.array([*range(30), *(n << 32 for n in range(1, 9)), 2**63 - 1, 2**63, 2**64 - 1], np.uint64)
WEIGHTS = {"pull": 8, "push": 8, "push_param": 2, "pour": 3, "flush": 1, "rate": 1, "shrink": 4, "clear": 0.3}
WEIGHTS |= {"save native": 3, "save paddle": 2, "load native": 0.6, "load paddle": 0.8}


def admitted(plain):
    return {key: row.values[: plain.dim].tolist() for key, row in plain.rows.items() if row.admitted}


@pytest.mark.parametrize("sync", [False, True])
@pytest.mark.parametrize(("seed", "optimizer"), list(enumerate(["sgd", "adam", "sum", "assign"] * 2)))
def test_random_operations_match_a_dictionary(tmp_path, seed, optimizer, sync):
    random, dim, min_count = np.random.default_rng([seed, sync]), 1 + seed % 3, 3 * (seed // 4)
    settings = ("emb", dim, optimizer, 0.05, "fill_constant&0.25", f"count_filter_entry:{min_count}", sync)
    table, plain = SparseTable(*settings), PlainTable(dim, optimizer, 0.05, 0.25, min_count, sync)
    natives, paddles, shipped = [], [], {}
    chances = np.array(list(WEIGHTS.values())) / sum(WEIGHTS.values())
    for number, operation in enumerate(random.choice(list(WEIGHTS), 140, p=chances)):
        known = np.array(list(plain.rows), np.uint64)
        choices = known if operation == "push" else POOL
        ids = random.choice(choices, random.integers(25) if len(choices) else 0)
        values = random.normal(size=(len(ids), dim)).astype(np.float32)
        folder, shards = str(tmp_path / str(number)), int(random.integers(1, 4))
        mode = str(random.choice(["all", "base", "delta", "delta", "delta"]))
        if operation == "pull":
            training = random.random() < 0.8
            assert table.pull(ids, training).tolist() == plain.pull(ids.tolist(), training)
        elif operation in ("push", "push_param"):
            given = values.copy()
            getattr(table, operation)(ids, given)
            assert (given == values).all()
            given[:] = np.nan  # A held push must not see this.
            getattr(plain, operation)(ids.tolist(), values)
        elif operation == "flush":
            table.flush()
        elif operation in ("pour", "clear"):
            getattr(table, operation)(), getattr(plain, operation)()
        elif operation == "rate":
            rate = random.random()
            table.set_global_lr(rate), plain.set_global_lr(rate)
        elif operation == "shrink":
            threshold = random.integers(1, 5)
            evicted = table.shrink(threshold)
            plain.shrink(threshold)
            assert evicted == len(known) - len(plain.rows)
        elif operation == "save native":
            table.save(folder, mode, shards, "native")
            loaded = SparseTable(*settings)
            loaded.load(folder)
            assert contents(loaded) == plain.contents()
            natives.append((folder, plain.copy()))
            shipped = shipped if mode == "all" else admitted(plain)
        elif operation == "save paddle":
            table.save(folder, mode, shards)
            saved = {
                key: row for key, row in plain.contents().items() if mode != "delta" or key in plain.marked
            }
            assert as_dictionary(read_paddle(folder, "emb", table._store.shape)) == saved
            plain.marked = plain.marked if mode == "all" else set()
            paddles.append((folder, saved))
        elif operation == "load native" and natives:
            folder, saved = natives[random.integers(len(natives))]
            table.load(folder)
            plain, shipped = saved.copy(), admitted(saved)
        elif operation == "load paddle" and paddles:
            folder, saved = paddles[random.integers(len(paddles))]
            table.load(folder)
            plain.rows |= {key: Row(np.array(row[3], np.float32), *row[:3]) for key, row in saved.items()}

        assert contents(table) == plain.contents(), f"after {operation}, operation {number}"
        assert (table.stats()["rows"], table.stats()["admitted"]) == (len(plain.rows), len(admitted(plain)))
        # A store that gets only the changes and the evictions stays equal to the table.
        changed = dict(zip(*(column.tolist() for column in shard_saves.changed_rows(table)), strict=True))
        evicted = shard_saves.evicted_ids(table).tolist()
        assert evicted == sorted(shipped.keys() - admitted(plain).keys())
        assert {key: row for key, row in shipped.items() if key not in evicted} | changed == admitted(plain)


@pytest.mark.parametrize("stride", [1, 2**20, 2**44])
def test_the_index_finds_every_id_as_it_grows_and_shrinks(stride):
    ids, index = np.arange(200_000, dtype=np.uint64) * np.uint64(stride), IdIndex()
    for batch in np.array_split(ids, 7):
        assert (index.find(batch) == ABSENT).all()
        index.add(batch)
    assert (index.find(ids) == np.arange(len(ids))).all()
    index.keep(np.arange(1, len(ids), 2))
    assert (index.find(ids[1::2]) == np.arange(len(ids) // 2)).all()
    assert (index.find(ids[::2]) == ABSENT).all()


@pytest.mark.parametrize("count", [0, 1, 1024])
def test_ids_that_share_their_top_bits_are_put_in_order(count):
    random = np.random.default_rng(0)
    slots = random.integers(0, 512, count, np.uint64) << 55
    ids = slots | random.permutation(count).astype(np.uint64)
    assert ascending(ids).tolist() == np.argsort(ids).tolist()
