"""Replays what real Paddle servers did."""

import json

import numpy as np
import pytest

from slicebeam.sparse import SparseTable

MODES = ["all", "base", "delta"]


def replay(source, folder):
    """Yields each operation with the table, and a pull's result, once it has been applied."""
    trace = json.loads((source / "trace.json").read_text())
    config = trace["config"]
    initializer = f"fill_constant&{config['init_constant']}"
    settings = config["optimizer"], config["lr"], initializer, config["entry"], config["sync"]
    table = SparseTable(config["name"], config["dim"], *settings)
    if "init_dir" in config:
        table.load(source / config["init_dir"])
    for op in trace["ops"]:
        pulled = table.pull(op["ids"], op.get("training", True)) if "pulled" in op else None
        if "grads" in op:
            table.push(op["ids"], op["grads"])
            table.pour()
        elif op["op"] == "save":
            table.save(folder / op["dir"], MODES[op["mode"]], config["servers"])
        elif op["op"] == "shrink":
            table.shrink(op["threshold"])
        elif op["op"] == "load":
            table.load(source / op["dir"])
        yield op, pulled


def lines(folder):
    """By id: the file, the three counters, and the values to Paddle's six decimals."""
    found = {}
    for path in folder.glob("*.shard/*.txt"):
        for line in path.read_text().splitlines():
            if not line.startswith("#"):
                key, *counters, values = line.split("\t")
                rounded = ",".join(f"{float(np.float32(value)):f}" for value in values.split(","))
                found[int(key)] = (path.name, *counters, rounded)
    return found


def meta(folder):
    return {
        path.name: [line for line in path.read_text().splitlines() if not line.startswith("#")]
        for path in folder.glob("*.shard/*.meta")
    }


@pytest.mark.parametrize("case", ["sgd_1server", "sgd_count3_2servers", "adam_2servers", "sum_1server"])
def test_a_trace_replays_bit_for_bit(shared, tmp_path, case):
    source, pushed, saves = shared / "paddle" / case, set(), 0
    for op, pulled in replay(source, tmp_path):
        if pulled is not None:
            assert pulled.tobytes() == np.array(op["pulled"], np.float32).tobytes()
        if op["op"] == "push":
            pushed = set(op["ids"])
        elif op["op"] == "save":
            ours, theirs = lines(tmp_path / op["dir"]), lines(source / op["dir"])
            if pushed:
                # Paddle's delta misses a bare push. Its next save shows those rows, a day older.
                later = lines(source / "save09_all")
                missed = {key: later[key] for key in pushed if later[key][3] == "1"}
                assert missed and not theirs
                assert ours == {key: (*row[:2], "0", *row[3:]) for key, row in missed.items()}
            else:
                assert ours == theirs
                assert meta(tmp_path / op["dir"]) == meta(source / op["dir"])
            pushed, saves = set(), saves + 1
    assert saves == 11


def test_the_irregular_trace_differs_only_in_the_two_rows_that_paddle_loses(shared, tmp_path):
    # Id 6 has a two-column line, and id 9 stands in the other shard's file.
    source = shared / "paddle" / "load_irregular_2servers"
    kept = {6: [3.25, 4.5], 9: [9, 9]}
    for op, pulled in replay(source, tmp_path):
        if pulled is not None:
            expected = [kept.get(key, row) for key, row in zip(op["ids"], op["pulled"], strict=True)]
            assert pulled.tobytes() == np.array(expected, np.float32).tobytes()
        elif op["op"] == "save":
            ours, theirs = lines(tmp_path / op["dir"]), lines(source / op["dir"])
            assert {key: ours[key] for key in ours.keys() - kept} == {
                key: theirs[key] for key in theirs.keys() - kept
            }
    last = lines(tmp_path / "save05_all")
    assert last[6] == ("emb.block0.txt", "1", "1", "1", "3.000000,5.000000,0.250000")
    assert last[9] == ("emb.block1.txt", "6", "1", "1", "8.900000,9.200000,0.100000")
