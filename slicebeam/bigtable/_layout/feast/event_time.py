"""The cell `event_ts`, without which Feast cannot read a row: a time as Python's `isoformat` writes it."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slicebeam._columns import arrays, byte_strings
from slicebeam.bigtable._layout.cell_format import CellFormat
from slicebeam.errors import DataError

QUALIFIER, ISO_TIME = "event_ts", "ISO 8601"
# In microseconds: the years 1 to 9999, which a Python datetime can hold.
FIRST_TIME, LAST_TIME = -62_135_596_800_000_000, 253_402_300_799_999_999
_WHOLE, _WITH_FRACTION = len("2025-06-15T15:06:40"), len("2025-06-15T15:06:40.000001")


@dataclass(frozen=True)
class EventTimeFormat(CellFormat):
    def encode(self, column: pa.Array) -> pa.Array:
        # A row whose time is null or out of range is rejected, and only its size is asked for.
        micros = arrays.to_numpy(column).clip(FIRST_TIME, LAST_TIME)
        texts = arrays.from_numpy(micros).view(pa.timestamp("us")).cast(pa.large_string())
        letters = np.frombuffer(byte_strings.data(texts), np.uint8).reshape(-1, _WITH_FRACTION).copy()
        letters[:, len("2025-06-15")] = ord("T")
        times = byte_strings.from_rows(letters[:, :_WHOLE])
        if (has_fraction := micros % 1_000_000 != 0).any():
            times = pc.if_else(arrays.from_numpy(has_fraction), byte_strings.from_rows(letters), times)
        return byte_strings.join(times, b"+00:00")

    def decode(self, cells: pa.Array) -> pa.Array:
        try:
            # Feast may have written nanoseconds, and ignores them when it reads.
            texts = pc.replace_substring_regex(cells.cast(pa.large_string()), r"(\.\d{6})\d+", r"\1")
            return texts.cast(pa.timestamp("us", "UTC")).view(pa.int64())
        except pa.ArrowInvalid as error:
            raise DataError(
                "a cell does not hold a time such as 2025-06-15T15:06:40+00:00.\nExport the row again."
            ) from error
