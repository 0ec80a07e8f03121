"""Files of 0 bytes, which are left by writers that had no rows or failed, or which stand for folders."""

from collections.abc import Collection, Sequence

from slicebeam._base.paddle_names import COMMON_SHARD_NAME, MEMORY_SHARD_NAME
from slicebeam._base.run_warnings import warn
from slicebeam._base.text import plural
from slicebeam._storage import filesystem
from slicebeam.query._interface.source import InputFile

# Hadoop's older clients for object stores leave such a file beside each folder.
_FOLDER_SUFFIX = "_$folder$"


def without_folder_markers(files: list[InputFile]) -> list[InputFile]:
    """Drops the empty objects by which tools mark folders in an object store."""
    empty = {file.path for file in files if not file.size}
    if not empty:
        return files
    folders = {file.path.rpartition("/")[0] for file in files}
    above = {
        "/".join(parts[:end]) for one in folders for parts in [one.split("/")] for end in range(len(parts))
    }
    markers = {path for path in empty if path.endswith(_FOLDER_SUFFIX) or path in folders or path in above}
    if not markers or len(markers) == len(files):
        return files
    warn_of_markers(markers)
    return [file for file in files if file.path not in markers]


def warn_of_markers(paths: Collection[str]) -> None:
    warn(f"{min(paths)}: this empty file only marks a folder, and is skipped{_others(len(paths))}.")


def is_skipped(file: InputFile) -> bool:
    """Whether the file is skipped as empty.

    Paddle's empty shards are not, as its reader checks that all are there.
    """
    if file.size or not file.is_file:
        return False
    return not (COMMON_SHARD_NAME.search(file.path) or MEMORY_SHARD_NAME.search(file.path))


def is_still_skipped(file: InputFile) -> bool:
    """Opens the file to confirm that it is empty. A broken link is listed as empty too, and must fail here."""
    if not is_skipped(file):
        return False
    with filesystem.explained(file.path), filesystem.open_read(file.path) as stream:
        return not stream.read(1)


def warn_of_skipped(files: Sequence[InputFile]) -> None:
    if empty := [file.path for file in files if is_skipped(file)]:
        warn(
            f"{empty[0]}: the file is empty, and is skipped{_others(len(empty))}. "
            "If it should hold rows, write it again."
        )


def _others(count: int) -> str:
    return f", like {plural(count - 1, 'other')}" if count > 1 else ""
