"""A text file whose line i is the label of row i. Workers read only the lines of their own rows."""

from bisect import bisect_right
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slicebeam._base.lasting import LastingError
from slicebeam._base.run_warnings import warn
from slicebeam._base.text import quote
from slicebeam._columns import arrays, byte_strings, casting
from slicebeam._storage import filesystem
from slicebeam.errors import DataError, JobError
from slicebeam.query._formats.text.lines import LineBlock, open_lines
from slicebeam.query._interface.source import InputFile


@dataclass(frozen=True)
class Vocabulary:
    file: InputFile
    count: int
    # The index and the offset of some lines at which reading can start.
    starts: tuple[tuple[int, int], ...]

    def labels(self, first: int) -> Generator[tuple[int, pa.Array], None, None]:
        """Blocks of labels, each with the index of its first, from one that starts at or before `first`."""
        index, offset = self.starts[bisect_right(self.starts, first, key=lambda start: start[0]) - 1]
        with open_lines(self.file) as text:
            for block in text.blocks(offset):
                yield index, (labels := _labels(block))
                index += len(labels)


class LabelReader:
    """Gives the labels of rows that are asked for in rising order."""

    def __init__(self, blocks: Iterator[tuple[int, pa.Array]]) -> None:
        self._blocks, self._first, self._labels = blocks, 0, byte_strings.from_list([])

    def take(self, rows: NDArray[np.int64]) -> pa.Array:
        parts = []
        while True:
            held = int(np.searchsorted(rows, self._first + len(self._labels)))
            parts.append(self._labels.take(arrays.from_numpy(rows[:held] - self._first)))
            if not len(rows := rows[held:]):
                return pa.concat_arrays(parts).view(pa.large_string())
            self._first, self._labels = next(self._blocks)


@contextmanager
def unchanged(files: Iterable[InputFile]) -> Iterator[None]:
    """Wraps a block that reads labels. If their file has changed, that is reported in place of any other error."""
    try:
        yield
    except Exception:
        _check_unchanged(files)
        raise
    _check_unchanged(files)


def _check_unchanged(files: Iterable[InputFile]) -> None:
    for file in files:
        now = filesystem.stat(file.path)
        if not now or (now.size, now.modified_ns, now.version) != (file.size, file.modified_ns, file.version):
            raise LastingError(
                f"{file.path}: the labels changed while they were being read.\n"
                "Run again, once they and their rows are both written."
            )


def open_vocabulary(path: str) -> Vocabulary:
    """Reads and checks all of it. Blank lines at its end are no labels."""
    if not (found := filesystem.has_store(path) and filesystem.stat(path)):
        raise JobError(f"{path}: there is no such file of labels.\nCheck the path.")
    file = InputFile.of(found, path, path.rpartition("/")[2])
    starts, lines, count = [(0, 0)], 0, 0
    with unchanged([file]), open_lines(file) as text:
        for block in text.blocks():
            if lines and text.can_seek:
                starts.append((lines, block.start))
            labels = _labels(block)
            filled = lines + np.flatnonzero(byte_strings.sizes(labels))
            if len(gaps := np.flatnonzero(filled != np.arange(count, count + len(filled)))):
                raise DataError(
                    f"{path}: line {count + gaps[0] + 1:,} is blank, so it is unclear which rows the lines after it "
                    "name.\nRemove the line or, if it stands for a row, write a label on it."
                )
            _check_text(path, labels, lines)
            lines, count = lines + len(labels), count + len(filled)
    return Vocabulary(file, count, tuple(starts))


def _labels(block: LineBlock) -> pa.Array:
    labels = pc.binary_replace_slice(block.lines(), -1, len(block.data), "")
    if b"\r\n" in block.data:
        labels = pc.if_else(
            pc.ends_with(labels, "\r"), pc.binary_replace_slice(labels, -1, len(block.data), ""), labels
        )
    return labels


def _check_text(path: str, labels: pa.Array, before: int) -> None:
    if not byte_strings.is_utf8(labels):
        index = casting.failing_rows(labels, lambda part: part.cast(pa.large_string()))[0]
        raise DataError(
            f"{path}: line {before + index + 1:,} holds {quote(labels[index].as_py())}, which is not UTF-8.\n"
            "Save the file as UTF-8."
        )
    # Such a token is legal, but more often a second column or a slip.
    is_odd = pc.match_substring_regex(labels.view(pa.large_string()), r"\S[ \t]+$|^[ \t]+\S|\S\t|^\x{feff}")
    if len(odd := np.flatnonzero(arrays.to_numpy(is_odd))):
        warn(
            f"{path}: line {before + odd[0] + 1:,} is {quote(labels[odd[0]].as_py())}. A label is its whole line, "
            "with any spaces, tabs and invisible marks. If those do not belong to it, remove them.",
            f"spaces in {path}",
        )
