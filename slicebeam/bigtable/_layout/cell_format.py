"""The form in which a cell holds its value. A cell's bytes do not tell."""

from dataclasses import dataclass

import pyarrow as pa

from slicebeam._columns.types import ValueType
from slicebeam.bigtable._layout import cell_encoding


@dataclass(frozen=True)
class CellFormat:
    """A type in one of `cell_encoding`'s encodings. A layout with other encodings has subclasses."""

    type: ValueType
    encoding: str

    def __str__(self) -> str:
        return f"{self.type} as {self.encoding}"

    def reads_like(self, other: "CellFormat") -> bool:
        return self == other or (self._is_verbatim and other._is_verbatim)

    def encode(self, column: pa.Array) -> pa.Array:
        """Each row's cell, as a binary column. A null there deletes the cell."""
        return cell_encoding.encode(column, self.encoding)

    def decode(self, cells: pa.Array) -> pa.Array:
        """An absent cell is null, and gives a null. The caller adds the place to any DataError."""
        return cell_encoding.decode(cells, self.type, self.encoding)

    @property
    def _is_verbatim(self) -> bool:
        return self.encoding in cell_encoding.ENCODINGS and self.type.is_text and self.type.is_scalar
