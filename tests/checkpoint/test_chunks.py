import itertools

import numpy as np
import pyarrow as pa
import pytest

from slicebeam import DataError
from slicebeam._columns.types import ValueType
from slicebeam._storage import filesystem
from slicebeam.checkpoint._chunks.join_v1 import concat_chunks
from slicebeam.checkpoint._chunks.shard_file import ChunkWriter, read_chunk
from tests.support import stock
from tests.support.columns import PLAIN_TYPES, as_tensor, random_column


def append(path, batches):
    with filesystem.publish(str(path)) as file:
        writer = ChunkWriter(file, str(path))
        for columns in batches:
            writer.append(columns)
    return writer.chunks


@pytest.mark.parametrize("seed", range(12))
def test_joined_chunks_equal_what_tensorflow_saves_however_they_are_cut(tmp_path, seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.choice([0, 1, 300, 4000]))
    types = {f"{name} é/{seed}": ValueType(name, [None, 1, 3][rng.integers(3)]) for name in PLAIN_TYPES}
    columns = {
        name: random_column(rng, kind, rows, rng.choice([0, 0.002, 0.5])) for name, kind in types.items()
    }
    cuts = [0, *sorted(rng.integers(0, rows + 1, 4)), rows]
    batches = [{name: column[a:b] for name, column in columns.items()} for a, b in itertools.pairwise(cuts)]
    chunks = append(tmp_path / "a", batches[:2]) + append(tmp_path / "b", batches[2:])

    concat_chunks(str(tmp_path / "ours"), types, chunks)

    expected = {name: as_tensor(column, types[name]) for name, column in columns.items()}
    expected |= {
        f"{name}/valid": np.array(column.is_valid()) for name, column in columns.items() if column.null_count
    }
    assert (tmp_path / "ours").read_bytes() == stock.save(tmp_path / "theirs", expected)
    for chunk, batch in zip(chunks, batches, strict=True):
        assert read_chunk(chunk, types) == batch


def test_a_chunk_is_tensorflows_table_followed_by_its_start(tmp_path):
    append(tmp_path / "ours", [{"x": pa.array([1, 2])}, {"x": pa.array([3])}])
    first = stock.save(tmp_path / "0", {"x/0": np.array([1, 2])}) + bytes(8)
    second = stock.save(tmp_path / "1", {"x/1": np.array([3])}) + len(first).to_bytes(8, "little")
    assert (tmp_path / "ours").read_bytes() == first + second


@pytest.mark.parametrize("damage", ["missing", "cut", "flipped"])
def test_a_lost_or_damaged_shard_file_is_named_and_nothing_is_published(tmp_path, damage):
    shard = tmp_path / "shard"
    (chunk,) = append(shard, [{"x": pa.array([1.0, 2.0])}])
    data, at = bytearray(shard.read_bytes()), chunk.pieces["x"].offset
    data[at] ^= 1
    shard.write_bytes(data[:at] if damage == "cut" else data)
    if damage == "missing":
        shard.unlink()
    with pytest.raises(DataError, match=str(shard)):
        concat_chunks(str(tmp_path / "out" / "data.ckpt"), {"x": ValueType("double")}, [chunk])
    assert not list((tmp_path / "out").iterdir())
