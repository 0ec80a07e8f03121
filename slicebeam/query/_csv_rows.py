"""The rows of a CSV file, as columns of text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
from numpy.typing import NDArray

from slicebeam import _binary, _columns
from slicebeam.query._csv_header import Layout
from slicebeam.query._csv_options import Options
from slicebeam.query._csv_text import Piece, Text, count_lines


@dataclass(frozen=True)
class Rows:
    """The rows of one piece. Blank rows are not among them, and have no number."""

    table: "Table"
    piece: Piece
    # By index in the header. They hold the rows that have the right number of cells.
    columns: dict[int, pa.Array]
    numbers: NDArray[np.int64]
    # For each other row, by number: how many cells it has.
    ragged: dict[int, int]
    first: int
    # For each row: its index among the piece's records, which include rows of bare separators.
    records: NDArray[np.int64]

    @property
    def stop(self) -> int:
        return self.first + len(self.records)

    def line(self, number: int) -> int:
        return self._lines[self.records[number - self.first]]

    @cached_property
    def _lines(self) -> list[int]:
        edge = re.escape(self.table.layout.separator.encode()) + rb"\r\n"
        quoted = rb'(?<![^%b])"(?:[^"]++|"")*+"|' % edge if self.table.options.quotes else b""
        records = re.finditer(rb"([\r\n]*+)((?:%b[^\r\n\"]++|\")++)" % quoted, bytes(self.piece.data))
        line, lines = self.table.text.line_at(self.piece.start), []
        for record in records:
            lines.append(line + count_lines(record[1]))
            line = lines[-1] + count_lines(record[2])
        return lines


@dataclass(frozen=True)
class Table:
    text: Text
    layout: Layout
    options: Options

    def rows(
        self, indexes: Sequence[int], start: int = 0, stop: int | None = None, first: int = 0
    ) -> Iterator[Rows]:
        """Only these columns, from between these offsets. `first` is the number of the first row."""
        if not self.layout.names:
            return
        start = max(start, self.layout.start)
        for piece in self.text.pieces(start, stop, self.layout.separator, self.options.quotes):
            rows = self._rows(piece, indexes or [0], first)
            first = rows.stop
            yield rows

    def _rows(self, piece: Piece, indexes: Sequence[int], first: int) -> Rows:
        columns, odd = self._parse(piece, indexes)
        is_whole = np.ones(len(columns[0]) + len(odd), bool)
        is_whole[list(odd)] = False
        is_row = np.ones(len(is_whole), bool)
        is_row[[record for record, cells in odd.items() if not cells]] = False
        # The other columns are looked at only if a row is blank in these.
        if (
            _blank(columns).any()
            and (blank := _blank(self._parse(piece, range(len(self.layout.names)))[0])).any()
        ):
            is_row[is_whole] = ~blank
            columns = [column.filter(_columns.from_numpy(~blank)) for column in columns]
        if self.layout.is_spaced:
            columns = [pc.ascii_ltrim(column, " ") for column in columns]
        numbers = first - 1 + np.cumsum(is_row)
        ragged = {int(numbers[record]): cells for record, cells in odd.items() if cells}
        by_index = dict(zip(indexes, columns, strict=True))
        return Rows(self, piece, by_index, numbers[is_row & is_whole], ragged, first, np.flatnonzero(is_row))

    def _parse(self, piece: Piece, indexes: Sequence[int]) -> tuple[list[pa.Array], dict[int, int]]:
        """The columns; and by record, the cells of each row that has too few or too many, 0 if it is blank."""
        odd = {}

        def note(row: arrow_csv.InvalidRow) -> str:
            odd[row.number - 1] = row.actual_columns if row.text.strip(' \t"' + self.layout.separator) else 0
            return "skip"

        wanted = list(map(str, indexes))
        # Arrow would drop a byte-order mark at the start of any piece.
        data = piece.data if piece.data[0] != 0xEF else b"\n" + piece.data
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=len(data) + 1,
                column_names=list(map(str, range(len(self.layout.names)))),
            ),
            arrow_csv.ParseOptions(
                delimiter=self.layout.separator,
                quote_char=self.options.quotes and '"',
                newlines_in_values=True,
                invalid_row_handler=note,
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(wanted, pa.large_string()),
                include_columns=wanted,
                null_values=[""] if "" in self.options.nulls else [],
                strings_can_be_null=True,
                quoted_strings_can_be_null=self.layout.quotes_all,
            ),
        )
        return [one.chunk(0) if one.num_chunks == 1 else _joined(one) for one in table.columns], odd


def _joined(column: pa.ChunkedArray) -> pa.Array:
    return pa.concat_arrays([pa.nulls(0, pa.large_string()), *column.chunks])


def _blank(columns: Sequence[pa.Array]) -> NDArray[np.bool_]:
    blank = np.ones(len(columns[0]), bool)
    for column in columns:
        blank &= (_binary.sizes(column) == 0) | _columns.to_numpy(pc.ascii_is_space(column))
        if not blank.any():
            break
    return blank
