"""Cut files, flipped bits, killed writers, full disks and racing writers."""

import signal
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from slicebeam import DataError, checkpoint
from slicebeam._columns.crc import crc32c, mask
from slicebeam._columns.wire import varint
from slicebeam.checkpoint._formats.table_reader import SSTableReader, TableFile
from slicebeam.checkpoint._formats.table_writer import MAGIC
from tests.support import stock
from tests.support.emulator import ROOT

pytestmark = pytest.mark.slow

FIRST, BOTH = {"a": [1, 300]}, {"a": [1, 300], "s": [b"x", b""]}


def contents(path):
    return {name: values.tolist() for name, values in checkpoint.read(path).items()}


@pytest.fixture
def path(tmp_path):
    checkpoint.append_slices(tmp_path / "f", ["a"], [""], [FIRST["a"]])
    return tmp_path / "f"


@pytest.fixture(params=["appended", "merged"])
def whole(request, path):
    checkpoint.append_slices(path, ["s"], [""], [BOTH["s"]])
    if request.param == "merged":
        checkpoint.merge_appended_slices(path)
    return path.read_bytes()


def assert_refused(path, call):
    before = path.read_bytes()
    with pytest.raises(DataError, match=rf"^{path}, offset \d+: "):
        call(path)
    assert path.read_bytes() == before


def test_a_cut_is_refused_unless_it_falls_after_a_table(path, whole):
    first_end = whole.index(MAGIC) + len(MAGIC)
    for size in range(1, len(whole)):
        path.write_bytes(whole[:size])
        if size in (first_end, first_end + 8):
            assert contents(path) == FIRST
            continue
        assert_refused(path, checkpoint.read)
        assert_refused(path, checkpoint.merge_appended_slices)
        assert_refused(path, lambda path: checkpoint.append_slices(path, ["n"], [""], [1]))


def test_a_flipped_bit_fails_a_merge_and_never_changes_a_value(path, whole):
    for bit in range(8 * len(whole)):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        assert_refused(path, checkpoint.merge_appended_slices)
        try:
            assert contents(path) == BOTH
        except DataError as error:
            assert str(error).startswith(f"{path}, offset ")
    assert list(path.parent.iterdir()) == [path]


def in_a_process(path, call, size_limit=None, killed=False):
    """Runs the call with room for files of `size_limit` bytes. Past it, the process is killed or sees a full disk."""
    script = f"""
import resource, signal, sys, numpy as np
from slicebeam import UnavailableError
from slicebeam.checkpoint import *
path = sys.argv[1]
if {size_limit}:
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if {killed} else signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, ({size_limit}, {size_limit}))
try:
    {call}
except UnavailableError as error:
    sys.exit(str(error))
"""
    return subprocess.run(
        [sys.executable, "-B", "-c", script, path], capture_output=True, text=True, cwd=ROOT
    )


APPEND = "append_slices(path, ['big'], [''], [np.ones(100_000)])"


@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize("written", [3, 400_000])
@pytest.mark.parametrize("then", ["append", "merge"])
def test_a_killed_append_loses_no_earlier_chunk(path, merged, written, then):
    if merged:
        checkpoint.merge_appended_slices(path)
    torn_size = path.stat().st_size + written
    assert in_a_process(path, APPEND, torn_size, killed=True).returncode == -signal.SIGXFSZ
    assert path.stat().st_size == torn_size
    assert contents(path) == FIRST
    if then == "append":
        checkpoint.append_slices(path, ["s"], [""], [BOTH["s"]])
    checkpoint.merge_appended_slices(path)
    assert {name: one.tolist() for name, one in stock.load(path).items()} == (
        BOTH if then == "append" else FIRST
    )
    assert list(path.parent.iterdir()) == [path]


def test_a_marker_that_outlived_its_file_costs_the_next_one_nothing(tmp_path):
    path = tmp_path / "f"
    in_a_process(path, APPEND, 1000, killed=True)
    path.write_text("somebody's notes")
    assert_refused(path, checkpoint.merge_appended_slices)
    stock.save(path, {"a": np.array(FIRST["a"])})
    checkpoint.append_slices(path, ["s"], [""], [BOTH["s"]])
    assert contents(path) == BOTH


def test_a_killed_merge_leaves_its_input_and_the_next_cleans_up(path):
    checkpoint.append_slices(path, ["big"], [""], [np.ones(100_000)])
    before = path.read_bytes()
    assert (
        in_a_process(path, "merge_appended_slices(path)", 400_000, killed=True).returncode == -signal.SIGXFSZ
    )
    assert path.read_bytes() == before
    checkpoint.merge_appended_slices(path)
    assert sorted(stock.load(path)) == ["a", "big"]
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("call", "room"), [(APPEND, 20), (APPEND, 400_000), ("merge_appended_slices(path)", 100)]
)
def test_a_full_disk_is_reported_and_changes_nothing(path, call, room):
    before = path.read_bytes()
    assert "Free some space" in in_a_process(path, call, room).stderr
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_appends_and_merges_from_threads_and_processes_lose_nothing(path):
    def from_thread(worker):
        for number in range(20):
            checkpoint.append_slices(path, [f"t{worker}/{number}"], [""], [np.ones(5_000)])
            if number % 5 == 0:
                checkpoint.merge_appended_slices(path)

    loop = "[(append_slices(path, [f'p%d/{n}'], [''], [n]), merge_appended_slices(path)) for n in range(20)]"
    with ThreadPoolExecutor(5) as pool:
        processes = [pool.submit(in_a_process, path, loop % worker) for worker in range(2)]
        list(pool.map(from_thread, range(3)))
    assert [process.result().stderr for process in processes] == ["", ""]
    checkpoint.merge_appended_slices(path)
    assert len(stock.load(path)) == 1 + 5 * 20


def test_snappy_blocks_read_as_tensorflow_reads_them(path):
    checkpoint.merge_appended_slices(path)
    with path.open("rb") as stream:
        file = TableFile(stream, str(path))
        (block,) = SSTableReader(file, 0, file.size)._blocks
        compressed = pa.compress(file.block(block), "snappy", asbytes=True)

    def sealed(content, kind=b"\0"):
        return content + kind + struct.pack("<I", mask(crc32c(content + kind)))

    restarts = struct.pack("<II", 0, 1)
    index = b"\0\1\2\1" + varint(0) + varint(len(compressed)) + restarts
    body = sealed(compressed, b"\1") + sealed(restarts)
    footer = b"".join(map(varint, [len(compressed) + 5, 8, len(body), len(index)])).ljust(40, b"\0") + MAGIC
    path.write_bytes(body + sealed(index) + footer)
    assert contents(path) == {"a": stock.load(path)["a"].tolist()} == FIRST


def test_a_large_block_is_copied_as_it_is_and_still_checked(tmp_path):
    path, merged, whole = (tmp_path / name for name in ("chunks", "merged", "whole"))
    tensors = {"a": np.arange(3), "b": np.arange(200_000, dtype=np.float32), "c": np.arange(4)}
    # A merge lists the last chunk's tensors first.
    for name, values in reversed(tensors.items()):
        checkpoint.append_slices(path, [name], [""], [values])
    checkpoint.append_slices(whole, list(tensors), [""] * 3, list(tensors.values()))
    checkpoint.merge_appended_slices(path, merged)
    assert merged.read_bytes() == whole.read_bytes()[:-8]
    damaged = bytearray(path.read_bytes())
    damaged[500_000] ^= 1
    path.write_bytes(damaged)
    assert_refused(path, checkpoint.merge_appended_slices)
