"""NumPy arrays and safetensors files as sources."""

import io
import sys

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save, save_file

from slicebeam import DataError, JobError
from slicebeam.query._connectors.listing import list_inputs
from slicebeam.query._formats.detect import detect_format
from tests.support.file_formats import declare, read_split, stored_types
from tests.support.results import read_columns


def npy(values):
    np.save(stream := io.BytesIO(), values)
    return stream.getvalue()


@pytest.mark.parametrize("dtype", ["<f2", ">f2", ">f4", "<f8", "i1", ">u2", ">i8", "<u8", "?"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(50,), (50, 3), (50, 2, 3)])
def test_any_order_and_byte_order_gives_numpys_rows(tmp_path, dtype, order, shape):
    values = np.random.default_rng(0).integers(0, 4, shape).astype(dtype, order=order)
    np.save(tmp_path / "a", values)
    shards, columns = read_split(tmp_path, 100)
    rows = values.reshape(50, -1) if shape[1:] else values
    assert shards > 1
    assert columns == {"values": rows.tolist(), "_row": list(range(50))}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array(["a", "größer", ""], ">U9"), ["a", "größer", ""]),
        (np.array([b"\xff\0a"]), [b"\xff\0a"]),
        (np.array(["1970-01-02", "NaT"], "datetime64[D]"), [86_400_000_000, None]),
        (np.array([3], ">m8[ms]"), [3_000]),
        (np.array(2.5), [2.5]),
        # Its first bytes would pass for UTF-16 text.
        (np.full(3_000, 65, np.int16), [65] * 3_000),
    ],
    ids=range(6),
)
def test_strings_times_and_scalars_are_read(tmp_path, values, expected):
    np.save(tmp_path / "a", values)
    assert read_columns(tmp_path) == {"values": expected}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (npy(np.array([{}])), "pickled Python objects"),
        (npy(np.zeros(2, [("a", "i4")])), "a structured array"),
        (npy(np.zeros(2, complex)), "has the type complex128"),
        (npy(np.zeros(2))[:-1], "cut short: 15 bytes of values, and its shape needs 16"),
        (npy(np.zeros(2)) * 2, "several are saved to one file"),
        (npy(np.zeros(2)).replace(b"(2,)", b"(2,("), "not a sound .npy file"),
        (save({"a": np.zeros(2)})[:-1], "not a sound safetensors file"),
        (save({"a": np.zeros(2, ml_dtypes.float8_e4m3fn)}), "has the type F8_E4M3"),
    ],
    ids=range(8),
)
def test_what_cannot_be_read_right_is_refused_by_name(tmp_path, content, cause):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(DataError, match=cause):
        read_columns(tmp_path)


def test_tensors_are_columns_by_their_first_dimension(tmp_path):
    values = np.arange(60).reshape(20, 3) / 4
    tensors = {
        "half": values.astype(np.float16),
        "brain": values.astype(ml_dtypes.bfloat16),
        "id": np.arange(20, dtype=np.uint64),
        "step": np.array(7),
        "bias": np.zeros(3, bool),
    }
    save_file(tensors, tmp_path / "a", metadata={"format": "np"})
    assert stored_types(tmp_path, "safetensors") == {
        "bias": 'has 3 rows, but "brain" has 20',
        "brain": "float[3]",
        "half": "float[3]",
        "id": "uint64",
        "step": "int64",
    }
    shards, columns = read_split(tmp_path, 200, declare(half={}, brain={}, step={}))
    assert shards > 1
    assert columns == {
        "half": values.tolist(),
        "brain": values.tolist(),
        "step": [7] * 20,
        "_row": list(range(20)),
    }


def test_no_length_of_a_header_is_taken_for_another_format(tmp_path):
    for length in range(0, 2_100, 8):
        save_file({"a" * length: np.full(99, 65, np.int16)}, tmp_path / "a")
        assert detect_format(list_inputs(str(tmp_path))) == "safetensors"


def test_a_missing_library_is_named_with_its_extra(tmp_path, monkeypatch):
    save_file({"a": np.zeros(2)}, tmp_path / "a")
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(JobError, match=r"pip install 'slicebeam\[safetensors\]'"):
        read_columns(tmp_path)
