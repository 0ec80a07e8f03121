"""What only a SQLite table does: scattered rows wait for their turn, and cells are read in two ways."""

import numpy as np
import pyarrow as pa
import pytest

from slicebeam import JobError
from slicebeam.bigtable._client.opening import open_reader, open_table
from slicebeam.bigtable._sqlite import backlog, selecting, writer
from slicebeam.bigtable._table.interface import Mutations, Settings, Versions
from slicebeam.bigtable._table.reading import Cells, KeyRange, Selection
from tests.support.emulator import create_table, read_cells


def binary(values):
    return pa.array(values, pa.large_binary())


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_SMALL_FILE_BYTES", 0)
    for name, size in ("_RUN_BYTES", 3000), ("_BLOCK_BYTES", 300), ("BATCH_BYTES", 4000):
        monkeypatch.setattr(backlog, name, size)
    create_table(f"sqlite:{tmp_path / 't'}", ["f", "gg"])
    return f"sqlite:{tmp_path / 't'}"


def test_scattered_rows_are_in_the_file_by_their_receipt_and_the_last_of_a_key_wins(url, tmp_path):
    random, expected, sent, waited = np.random.default_rng(0), {}, [], 0
    own = open_table(url).writer()
    for batch in range(60):
        keys, qualifier = [b"%d" % key for key in random.choice(700, 25, replace=False)], b"'"[: batch % 2]
        cells = [("f", qualifier, binary([b"%d" % batch] * 25)), ("gg", b"", binary([None] * 25))]
        sent.append((own.write(Mutations(binary(keys), cells, 5)), {(key, "f", qualifier) for key in keys}))
        expected |= {cell: [(5000, b"%d" % batch)] for cell in sent[-1][1]}
        stored = read_cells(url)
        assert all(cells <= stored.keys() for receipt, cells in sent if receipt())
        waited += sent[-1][0]() is None
    counts = own.flush()
    assert (counts.rows, counts.cells_deleted) == (1500, 1500)
    assert waited > 30 and all(receipt() for receipt, _ in sent)
    assert read_cells(url) == expected
    assert [path.name for path in tmp_path.iterdir()] == ["t"]


def test_a_backlog_comes_back_in_key_order(url, tmp_path):
    held, keys = backlog.Backlog(str(tmp_path)), [b"%04d" % key for key in range(2000)]
    for some in np.split(np.random.default_rng(0).permutation(2000), 40):
        held.add(Mutations(binary(keys).take(some), [], some, Versions.ALL))
    batches = list(held.in_order())
    held.close()
    assert [key for batch in batches for key in batch.keys.to_pylist()] == keys
    assert np.concatenate([batch.timestamps_ms for batch in batches]).tolist() == list(range(2000))


def test_waiting_rows_get_no_receipt_once_the_guard_refuses(url):
    def guard():
        if not allowed.pop():
            raise JobError("lost")

    allowed = [False, True]
    own = open_table(url).writer(guard=guard)
    first, second = (own.write(Mutations(binary([k]), [("f", b"", binary([k]))], 5)) for k in (b"b", b"a"))
    with pytest.raises(JobError, match="lost"):
        own.flush()
    assert (first().rows, second(), own.flush().rows) == (1, None, 1)
    assert list(read_cells(url)) == [(b"b", "f", b"")]


@pytest.mark.parametrize("most_bytes", [100, 1 << 20], ids=["line by line", "joined"])
def test_cells_are_read_as_they_were_written(url, monkeypatch, most_bytes):
    monkeypatch.setattr(selecting, "BATCH_BYTES", most_bytes)
    keys, long = [b"\0", b"a\0\xff"], b"\0\xff" * 500
    for time_ms, values in (5, [long, b"old"]), (6, [b"", b"\0"]):
        cells = [("gg", b"\0:", binary(values)), ("f", b"", binary([b"", None]))]
        open_table(url).apply(Mutations(binary(keys), cells, time_ms))

    def read(**selected):
        with open_reader(url, Settings()) as reader:
            cells = Cells.concat(reader.read(KeyRange(), Selection(**selected)))
        return list(zip(*(one.tolist() for one in vars(cells).values()), strict=True))

    assert read(last_ms=5) == [
        (keys[0], b"f:", 5000, b""),
        (keys[0], b"gg:\0:", 5000, long),
        (keys[1], b"gg:\0:", 5000, b"old"),
    ]
    assert [line[2:] for line in read()] == [(6000, b""), (6000, b""), (6000, b"\0")]
    assert len(read(latest=False)) == 6
