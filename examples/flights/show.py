"""Shows a few flights from the table beside the same flights from the checkpoint.

Slicebeam is not imported: SQLite reads the one, and stock TensorFlow the other.
"""

import argparse
import os
import sqlite3
import sys
from pathlib import Path

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

KEY = "{carrier}#{flight:04d}#{year}-{month:02d}-{day:02d}#{origin}"  # as in job.yaml
SHOWN = ["dest", "sched_dep_time", "distance"]


def restore(output: Path) -> dict[str, np.ndarray]:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # its notice ignores the log level
    import tensorflow as tf

    reader = tf.train.load_checkpoint(str(output))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def from_checkpoint(tensors: dict[str, np.ndarray], row: int) -> dict[str, str | int]:
    return {
        name: values[row].decode() if values.dtype == object else int(values[row])
        for name, values in tensors.items()
    }


def from_table(database: sqlite3.Connection, key: str, column: str, is_text: bool) -> str | int:
    [value] = database.execute(
        "SELECT value FROM cells WHERE key = ? AND family = 'f' AND qualifier = ? ORDER BY timestamp DESC",
        (key.encode(), column.encode()),
    ).fetchone()
    return value.decode() if is_text else int.from_bytes(value, "big", signed=True)


def show(output: Path) -> None:
    if not (output / "table.sqlite").exists():
        sys.exit(f"{output} holds no table.sqlite.\nExport job.yaml first, or run `make demo`.")
    database = sqlite3.connect(output / "table.sqlite")
    tensors = restore(output)
    table = Table("Row key", "Table", "Index", "Checkpoint", box=box.SIMPLE_HEAD, title=", ".join(SHOWN))
    for row in np.linspace(0, len(tensors["flight"]) - 1, num=5, dtype=int):
        flight = from_checkpoint(tensors, row)
        key = KEY.format(**flight)
        cells = [from_table(database, key, name, isinstance(flight[name], str)) for name in SHOWN]
        table.add_row(key, _aligned(cells), f"{row:>7,}", _aligned([flight[name] for name in SHOWN]))
    Console().print(table)


def _aligned(values: list[str | int]) -> str:
    return " ".join(f"{value:4}" for value in values)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=Path(__file__).parent / "out")
    show(parser.parse_args().output)
