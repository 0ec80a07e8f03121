"""`checkpoint_format: v2`, judged by stock TensorFlow."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slicebeam import checkpoint
from slicebeam._columns.types import ValueType
from slicebeam.checkpoint._chunks import join_v1
from tests.support import stock
from tests.support.columns import PLAIN_TYPES, as_tensor, random_column

KINDS = {f"{name}{width or ''}": ValueType(name, width) for name in PLAIN_TYPES for width in (None, 2)}


@pytest.mark.parametrize(("rows", "file_bytes"), [(0, 1), (90, 1), (90, 1 << 30)])
def test_tensorflow_restores_every_type_and_verify_reads_it_back(project, set_sizes, rows, file_bytes):
    set_sizes(chunk_rows=20, data_file_bytes=file_bytes)
    rng = np.random.default_rng(rows)
    # Nulls in the last chunks alone, so that some data files have none.
    columns = {
        name: pa.concat_arrays([random_column(rng, kind, rows // 2, share) for share in (0, 0.3)])
        for name, kind in KINDS.items()
    }
    pq.write_table(pa.table({"id": np.arange(rows), **columns}), project.folder / "data")
    cells = {f"f:{name}": name for name, kind in KINDS.items() if not (kind.is_text and kind.width)}
    manifest = project.set(checkpoint_format="v2", rows=[{"key": "{id}", "cells": cells}]).export()

    expected = {"id": np.arange(rows)} | {
        name: as_tensor(columns[name], kind) for name, kind in KINDS.items()
    }
    expected |= {f"{name}/valid": np.array(one.is_valid()) for name, one in columns.items() if one.null_count}
    stock.assert_same(stock.load(project.output), expected)
    stock.assert_same(checkpoint.read(project.output), expected)
    np.testing.assert_array_equal(
        stock.restore(manifest["checkpoint"], "float2", "float32"), expected["float2"]
    )
    verified = project.run("verify", "--json").json
    assert (verified["status"], verified["rows_checked"]) == ("verified", rows)
    assert len(list(project.output.glob("runs/*/data.ckpt.data-*"))) == 4 + (
        5 if (rows, file_bytes) == (90, 1) else 1
    )
    assert project.run("revert").status == 0
    assert not list(project.output.glob("runs/*"))


def test_a_tensor_past_the_v1_limit_is_refused_before_any_row_with_the_way_out(project, monkeypatch):
    monkeypatch.setattr(join_v1, "MAX_SLICE_BYTES", 100)
    project.write(id=range(30), x=[0.5] * 30)
    for command in ("check", "export"):
        assert "checkpoint_format: v2" in project.refused(2, command=command)
    assert not (project.output / "table.sqlite").exists()
    assert project.set(checkpoint_format="v2").export()["rows_written"] == 30
