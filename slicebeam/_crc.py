"""CRC-32C, as TFRecord files and checkpoint tables store it."""

import warnings

import google_crc32c
import numpy as np

from slicebeam._wire import Buffer

if google_crc32c.implementation != "c":
    warnings.warn(
        "google-crc32c has fallen back to pure Python, so checksums will take most of every run. "
        "Reinstall it from a binary wheel: pip install --force-reinstall --only-binary :all: google-crc32c",
        RuntimeWarning,
        stacklevel=2,
    )


def crc32c(data: Buffer, running: int = 0) -> int:
    # The C extension refuses a memoryview, but reads a NumPy array in place.
    return google_crc32c.extend(running, data if isinstance(data, bytes) else np.frombuffer(data, np.uint8))


def mask(crc: int) -> int:
    """The stored form, rotated and offset so that a checksum of checksums stays sound."""
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF
