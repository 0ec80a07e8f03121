"""The `npy` format: one NumPy array, which is the column `values`. NumPy reads the header, and nothing is unpickled."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.lib import format as numpy_format
from numpy.typing import NDArray

from slicebeam._base.text import printable
from slicebeam._columns import arrays, byte_strings
from slicebeam._storage import filesystem
from slicebeam.checkpoint._formats.stored import StoredTensor
from slicebeam.errors import DataError
from slicebeam.query._formats.tensors.streamed import (
    StreamedFile,
    StreamedTensors,
    flat_numbers,
    open_streamed,
)
from slicebeam.query._interface.file_format import ColumnTypes, Format, OpenRequest
from slicebeam.query._interface.source import InputFile

_COLUMN = "values"
_TIME_UNITS = {(unit, 1) for unit in ("s", "ms", "us", "ns")}


def open_format(request: OpenRequest) -> tuple[Format, ColumnTypes]:
    return open_streamed(StreamedTensors(_opened), request)


@contextmanager
def _opened(file: InputFile) -> Iterator[StreamedFile]:
    with filesystem.explained(file.path), filesystem.open_read(file.path, file) as stream:
        yield _NpyFile(stream, file.path)


class _NpyFile(StreamedFile):
    def __init__(self, stream: BinaryIO, path: str) -> None:
        self._stream, self._path = stream, path
        try:
            is_first_version = numpy_format.read_magic(stream) == (1, 0)
            # Version 3 differs from 2 only in the names of a structured array's fields.
            read = (
                numpy_format.read_array_header_1_0 if is_first_version else numpy_format.read_array_header_2_0
            )
            self._shape, self._is_fortran, self._dtype = read(stream)
        except (ValueError, TypeError, SyntaxError, TokenError) as error:
            raise self._damaged(printable(str(error)[:200])) from error
        self._start = stream.tell()
        self._check_dtype()
        self._check_size(stream.seek(0, io.SEEK_END) - self._start)
        self.tensors = {_COLUMN: StoredTensor(_dtype_name(self._dtype), self._shape)}

    def value_bytes(self, name: str) -> int:
        return self._dtype.itemsize

    def rows(self, name: str, start: int, stop: int) -> pa.Array:
        width = math.prod(self._shape[1:])
        if self._is_fortran and self._shape:
            # Each column of the matrix is stored by itself.
            runs = [self._read(column * self._shape[0] + start, stop - start) for column in range(width)]
            values = np.stack(runs).reshape(*self._shape[:0:-1], stop - start).T
        else:
            values = self._read(start * width, (stop - start) * width)
        if self._dtype.kind in "SU":
            return self._texts(values.reshape(-1))
        return _times(values.reshape(-1)) if self._dtype.kind in "mM" else flat_numbers(values)

    def _read(self, first: int, count: int) -> NDArray[Any]:
        self._stream.seek(self._start + first * self._dtype.itemsize)
        data = self._stream.read(count * self._dtype.itemsize)
        if len(data) < count * self._dtype.itemsize:
            raise self._damaged("it is cut short")
        return np.frombuffer(data, self._dtype)

    def _texts(self, values: NDArray[Any]) -> pa.Array:
        if values.dtype.kind == "S":
            return byte_strings.from_list(values.tolist())
        if values.view(values.dtype.str[0] + "u4").max(initial=0) > 0x10FFFF:
            raise self._damaged("a string holds no Unicode text")
        # A lone surrogate is kept, so that its row is rejected as any text is that is not UTF-8.
        return byte_strings.from_list([text.encode(errors="surrogatepass") for text in values.tolist()])

    def _check_dtype(self) -> None:
        if self._dtype.hasobject:
            raise DataError(
                f"{self._path}: the array holds pickled Python objects, which Slicebeam does not load.\n"
                "Save it with a plain dtype, as in array.astype(str) or np.stack(array)."
            )
        if self._dtype.names:
            raise DataError(
                f"{self._path}: this is a structured array, whose fields Slicebeam does not read.\n"
                "Save it as Parquet or Arrow, or save each field as an array of its own."
            )

    def _check_size(self, found: int) -> None:
        if min(self._shape, default=0) < 0 or not self._dtype.itemsize:
            raise self._damaged("its header describes no array")
        expected = math.prod(self._shape) * self._dtype.itemsize
        if found < expected:
            raise self._damaged(
                f"it is cut short: {found:,} bytes of values, and its shape needs {expected:,}"
            )
        if found > expected:
            raise DataError(
                f"{self._path}: {found - expected:,} more bytes follow the array, as when several are saved to one "
                "file.\nSave each array to a file of its own."
            )

    def _damaged(self, cause: str) -> DataError:
        return DataError(f"{self._path}: this is not a sound .npy file ({cause}).\nWrite or copy it again.")


def _dtype_name(dtype: np.dtype[Any]) -> str:
    if dtype.kind in "mM" and np.datetime_data(dtype) in {*_TIME_UNITS, ("D", 1)}:
        return "time"
    return {"U": "unicode", "S": "bytes"}.get(dtype.kind, dtype.name)


def _times(values: NDArray[Any]) -> pa.Array:
    """NaT is a null."""
    unit, counts = np.datetime_data(values.dtype)[0], values.view(values.dtype.str[0] + "i8")
    if unit == "D":  # Clipped, a count that would overflow is still too large for microseconds.
        unit, counts = "s", np.clip(counts, -(2**46), 2**46) * 86_400
    arrow = pa.timestamp(unit) if values.dtype.kind == "M" else pa.duration(unit)
    return arrays.with_validity(flat_numbers(counts), ~np.isnat(values)).view(arrow)
