"""Arrow's IPC files and streams as sources."""

import random
from contextlib import suppress
from datetime import date

import pyarrow as pa
import pyarrow.feather
import pytest

from slicebeam import DataError
from slicebeam._base import run_warnings
from tests.support.file_formats import declare, read_split, stored_types, write_arrow
from tests.support.results import read_columns

TABLE = pa.table(
    {
        "id": range(6),
        "zone": pa.array(["a", None, "b", "a", "é", "b"]).dictionary_encode(),
        "day": [date(1970, 1, 2)] * 6,
        "pair": [[0.5, 1.5]] * 6,
        "user": [{"age": 30, "name": "x"}] * 5 + [None],
    }
)
COLUMNS = {
    "id": list(range(6)),
    "zone": ["a", None, "b", "a", "é", "b"],
    "day": [86_400_000_000] * 6,
    "pair": [[0.5, 1.5]] * 6,
    "user.age": [30] * 5 + [None],
    "user.name": ["x"] * 5 + [None],
}
both_layouts = pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])


@both_layouts
@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_files_and_streams_give_their_columns(tmp_path, new, compression):
    write_arrow(TABLE, tmp_path, 4, new, compression=compression)
    assert read_columns(tmp_path) == COLUMNS
    assert read_columns(tmp_path, declare(user__age="double")) == {"user.age": COLUMNS["user.age"]}


def test_feather_2_is_read_and_feather_1_is_named(tmp_path):
    pyarrow.feather.write_feather(TABLE, tmp_path / "a")
    assert read_columns(tmp_path) == COLUMNS
    (tmp_path / "a").write_bytes(b"FEA1" + bytes(40))
    with pytest.raises(DataError, match="a Feather 1 file"):
        read_columns(tmp_path)


def test_a_file_from_polars_has_string_views(tmp_path):
    import polars

    polars.DataFrame({"word": ["a rather long word", None], "n": [1, 2]}).write_ipc(tmp_path / "a")
    assert read_columns(tmp_path) == {"word": ["a rather long word", None], "n": [1, 2]}


def test_a_large_file_is_split_between_batches(tmp_path):
    write_arrow(TABLE, tmp_path, 2)
    assert read_split(tmp_path, 100) == (3, COLUMNS | {"_row": list(range(6))})


def test_files_share_the_widest_type_of_those_with_values(tmp_path):
    write_arrow(
        pa.table({"a": pa.array([None], pa.string()), "b": pa.array([1], pa.int32())}), tmp_path, name="1"
    )
    write_arrow(pa.table({"a": [1.5], "b": [2**40], "c": [1]}), tmp_path, name="2")
    assert stored_types(tmp_path, "arrow") == {"a": "double", "b": "int64", "c": 'is missing from "1"'}
    assert read_columns(tmp_path, declare(a={}, c={"optional": True})) == {"a": [None, 1.5], "c": [None, 1]}


def test_times_beside_plain_numbers_get_a_warning(tmp_path):
    write_arrow(pa.table({"at": [date(1970, 1, 1)]}), tmp_path, name="1")
    write_arrow(pa.table({"at": [5]}), tmp_path, name="2")
    with run_warnings.collecting() as warnings:
        read_columns(tmp_path)
    assert 'holds times in "1" and plain values in "2"' in str(*warnings.values())


def test_two_columns_of_one_name_are_refused(tmp_path):
    write_arrow(pa.table([[1], [2]], names=["a", "a"]), tmp_path)
    with pytest.raises(DataError, match="shares its name"):
        read_columns(tmp_path, declare(a="int64"))


@pytest.mark.parametrize(
    ("change", "cause"), [(lambda data: data[:-8], "no end mark"), (lambda data: data * 2, "more follows")]
)
def test_a_stream_that_arrow_would_read_in_part_is_refused(tmp_path, change, cause):
    write_arrow(TABLE, tmp_path, 2, pa.ipc.new_stream, "a")
    (tmp_path / "a").write_bytes(change((tmp_path / "a").read_bytes()))
    with pytest.raises(DataError, match=cause):
        read_columns(tmp_path)


@both_layouts
def test_damage_gives_our_error_and_no_crash(tmp_path, new):
    write_arrow(TABLE, tmp_path, 3, new, "a")
    sound, chance = (tmp_path / "a").read_bytes(), random.Random(0)
    for _ in range(150):
        damaged = bytearray(sound)
        damaged[chance.randrange(8, len(sound))] = chance.randrange(256)
        (tmp_path / "a").write_bytes(damaged)
        with suppress(DataError):
            read_columns(tmp_path)
    (tmp_path / "a").write_bytes(sound[:-30])
    with pytest.raises(DataError, match="not a sound Arrow file"):
        read_columns(tmp_path)
