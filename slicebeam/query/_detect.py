"""Tells a source's format from its content."""

from collections.abc import Sequence

from slicebeam import _files
from slicebeam.query._source import InputFile


def detect_format(files: Sequence[InputFile]) -> str:
    """The format of the first file that holds anything."""
    for file in files:
        with _files.explained(file.path), _files.open_read(file.path) as stream:
            head = stream.read(4)
        if head:
            return "parquet" if head == b"PAR1" else "results"
    return "results"
