"""The layout that a job spells out: a key template, and cells in `binary` or `text`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam._columns.types import ValueType
from slicebeam.bigtable._layout import cell_encoding, key_pattern
from slicebeam.bigtable._layout.cell_format import CellFormat
from slicebeam.bigtable._layout.key_template import KeyTemplate
from slicebeam.bigtable._layout.row_layout import Cell, Columns, RowLayout
from slicebeam.bigtable._table.reading import KeyRange


@dataclass(frozen=True)
class TemplateLayout(RowLayout):
    key: KeyTemplate

    def key_range(self, with_salt: bool = True) -> KeyRange:
        return key_pattern.key_range(self.key if with_salt else replace(self.key, salt=None))

    def owns(self, keys: pa.Array, types: Mapping[str, ValueType]) -> NDArray[np.bool_]:
        return key_pattern.could_make(self.key, types, keys)

    def format_of(self, cell: Cell, types: Mapping[str, ValueType]) -> CellFormat:
        assert cell.output is not None
        return CellFormat(types[cell.output], self.encoding)

    def _encode(self, cell: Cell, columns: Columns, run_ms: int) -> pa.Array:
        assert cell.output is not None
        return cell_encoding.encode(columns[cell.output], self.encoding)
