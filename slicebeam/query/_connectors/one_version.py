"""Makes sure that what is read of a file is the version that was listed.

A file is opened several times: to find its types, to split it, and once for each split. If it changes between
two of those, rows of both versions would be mixed, or a half-written file be called damaged.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from slicebeam._base.lasting import LastingError
from slicebeam._base.paddle_names import COMMON_SHARD_NAME
from slicebeam._storage import filesystem
from slicebeam._storage.concurrent import map_files
from slicebeam.checkpoint._formats.file_names import V2_FILE
from slicebeam.query._connectors.listing import list_inputs
from slicebeam.query._interface.source import InputFile


@contextmanager
def one_version(files: Iterable[InputFile]) -> Iterator[None]:
    """Wraps a block that reads these files, and fails afterwards if one of them has changed since the listing."""
    listed = list(files)
    with blaming_changes(listed):
        yield
    check_unchanged(listed)


@contextmanager
def blaming_changes(files: Sequence[InputFile]) -> Iterator[None]:
    """Wraps a block that inspects files. If it fails and a file has changed, the change is reported instead."""
    try:
        yield
    except Exception:
        check_unchanged(files)
        raise


def check_unchanged(files: Sequence[InputFile]) -> None:
    # A factory's placeholder and a broken symbolic link have no version.
    stored = [file for file in files if file.version and file.is_file]
    for file, change in zip(stored, map_files(_change, stored), strict=True):
        if change:
            raise LastingError(
                f"{file.path}: the file {change} while it was being read.\n"
                'Run again. To keep half-written folders waiting, give the query a "ready" marker.'
            )


def _change(file: InputFile) -> str | None:
    now: filesystem.FileInfo | InputFile | None = filesystem.stat(file.path)
    if now is None:
        return "was removed"
    if V2_FILE.search(file.path) or COMMON_SHARD_NAME.search(
        file.path
    ):  # Its version covers the files that belong to it.
        now = next(iter(list_inputs(file.path)), now)
    is_same = (now.size, now.modified_ns, now.version) == (file.size, file.modified_ns, file.version)
    return None if is_same else "changed"
