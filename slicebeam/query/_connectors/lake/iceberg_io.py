"""Gives pyiceberg a table's files through our storage layer, so that it needs no credentials of its own."""

import io
import re
from dataclasses import dataclass

from pyiceberg.io import FileIO, InputFile, InputStream, OutputFile

from slicebeam._storage import filesystem
from slicebeam.errors import DataError
from slicebeam.query._connectors.lake.table import check_reachable


def plain_path(location: str) -> str:
    return re.sub(r"^file:/+", "/", location).removeprefix("file:")


@dataclass(frozen=True)
class Locations:
    """Iceberg's paths are absolute. Those of a table that was copied or moved are followed to where it lies now."""

    # What the job names, which decides whether remote files may be read.
    source: str
    # The table's folder as its metadata has it, and as it is. Both end in a slash.
    written: str = ""
    present: str = ""

    def path(self, location: str) -> str:
        path = plain_path(location)
        if self.written and path.startswith(self.written):
            path = self.present + path.removeprefix(self.written)
        check_reachable(path, self.source)
        return path


def read_logged(path: str) -> bytes:
    if (content := filesystem.read_if_present(path)) is None:
        raise DataError(
            f"{path}: the table's metadata names this file, but it is missing.\n"
            "Restore it. If it has expired with an old snapshot, read a later one."
        )
    return content


class _Input(InputFile):
    def __len__(self) -> int:
        return len(read_logged(self.location))

    def exists(self) -> bool:
        return filesystem.stat(self.location) is not None

    def open(self, seekable: bool = True) -> InputStream:
        return io.BytesIO(read_logged(self.location))


class ReadOnlyIO(FileIO):
    def __init__(self, locations: Locations) -> None:
        super().__init__()
        self.locations = locations

    def new_input(self, location: str) -> InputFile:
        return _Input(self.locations.path(location))

    def new_output(self, location: str) -> OutputFile:
        raise io.UnsupportedOperation("a source is never written to")

    def delete(self, location: str | InputFile | OutputFile) -> None:
        raise io.UnsupportedOperation("a source is never written to")
