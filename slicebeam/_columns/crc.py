"""CRC-32C, as TFRecord files and checkpoint tables store it."""

import warnings
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam._columns import byte_strings
from slicebeam._columns.wire import Buffer

if google_crc32c.implementation != "c":
    warnings.warn(
        "google-crc32c has fallen back to pure Python, so checksums will take most of every run. "
        "Reinstall it from a binary wheel: pip install --force-reinstall --only-binary :all: google-crc32c",
        RuntimeWarning,
        stacklevel=2,
    )

_ONES = 0xFFFFFFFF
# What each byte does to an empty register. The library inverts the register before and after.
_BYTE_STEPS = np.array([google_crc32c.extend(_ONES, bytes([byte])) ^ _ONES for byte in range(256)], np.uint32)


def crc32c(data: Buffer, running: int = 0) -> int:
    # The C extension refuses a memoryview, but reads a NumPy array in place.
    return google_crc32c.extend(running, data if isinstance(data, bytes) else np.frombuffer(data, np.uint8))


def crc32c_of_rows(column: pa.Array) -> NDArray[np.uint32]:
    """The CRC of each string in a binary column, all rows advancing a byte at a time together."""
    offsets, data = byte_strings.offsets(column), np.frombuffer(byte_strings.data(column), np.uint8)
    sizes = np.diff(offsets)
    if len(column) and (sizes == sizes[0]).all():
        return _crcs_of_matrix(data.reshape(len(column), sizes[0]))
    positions = offsets[:-1].copy()
    crcs: NDArray[Any] = np.full(len(column), _ONES, np.uint32)
    rows, results = np.arange(len(column)), np.empty_like(crcs)
    done = 0
    for size in np.flatnonzero(np.bincount(sizes)).tolist():
        for _ in range(size - done):
            crcs = _BYTE_STEPS.take(data.take(positions) ^ crcs.astype(np.uint8)) ^ (crcs >> 8)
            positions += 1
        results[rows] = crcs
        longer = np.flatnonzero(sizes > size)
        done, sizes, rows, positions, crcs = (
            size,
            sizes[longer],
            rows[longer],
            positions[longer],
            crcs[longer],
        )
    return ~results


def _crcs_of_matrix(matrix: NDArray[np.uint8]) -> NDArray[np.uint32]:
    """Rows of one length need no positions."""
    crcs: NDArray[Any] = np.full(len(matrix), _ONES, np.uint32)
    for column in np.ascontiguousarray(matrix.T):
        crcs = _BYTE_STEPS.take(column ^ crcs.astype(np.uint8)) ^ (crcs >> 8)
    return ~crcs


def mask(crc: int) -> int:
    """Returns the CRC as files store it: rotated and offset, so that a CRC over data that holds CRCs stays strong."""
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF
