"""What a glob matches, and how to list it without entering folders that cannot match."""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from slicebeam._storage import filesystem
from slicebeam._storage.concurrent import map_paths
from slicebeam._storage.filesystem import FileInfo

_WILDCARD = re.compile(r"[*?]|\[.+\]")
# A request lists one folder, or a thousand files of any. So very many folders are cheaper to list together.
_MOST_SINGLE_FOLDERS = 1_000


class Candidates(NamedTuple):
    """The files that a glob may match."""

    files: list[FileInfo]
    # Every remote file whose path starts with one of these is among them.
    complete: tuple[str, ...] = ()


def split(uri: str) -> tuple[str, list[str]]:
    """Splits a glob into its fixed folder, empty or ending in a slash, and a pattern for each level below it."""
    parts = uri.split("/")
    for index, part in enumerate(parts):
        if _WILDCARD.search(part) and not _exists("/".join(parts[: index + 1])):
            break
    else:
        return filesystem.join(uri, ""), []
    pattern: list[str] = []
    for part in parts[index:]:
        if part.startswith("**") and part != "**":  # Beam's spelling, as in **.tfrecord.
            pattern += ["**", part[1:]]
        elif part not in ("", "."):
            pattern.append(part)
    if not parts[-1]:  # A final slash selects only folders.
        pattern.append("*")
    return filesystem.join("/".join(parts[:index]), "") if index else "", pattern


def has_wildcard(uri: str) -> bool:
    return _WILDCARD.search(uri) is not None


def _exists(path: str) -> bool:
    if not filesystem.is_remote(path):
        return os.path.lexists(path)
    return any(filesystem.list_prefix(path + "/", is_deep=False))


def candidates(folder: str, pattern: Sequence[str]) -> Candidates:
    if filesystem.is_remote(folder):
        return _remote_candidates(folder, pattern)
    return Candidates(list(_local_candidates(folder, pattern)))


def _remote_candidates(folder: str, pattern: Sequence[str]) -> Candidates:
    """Goes down a level at a time, and asks only for the names that start as that level's pattern does."""
    prefixes, files = [folder], []
    for part in pattern:
        if part == "**":
            break
        starts = [prefix + re.split(r"[*?[]", part)[0] for prefix in prefixes]
        listings = map_paths(partial(filesystem.list_prefix, is_deep=False), starts)
        folders = [folder for listing in listings for folder in listing.folders]
        prefixes = [folder for folder in folders if _matches(folder.split("/")[-2], part)]
        if len(prefixes) > max(_MOST_SINGLE_FOLDERS, len(starts), len(folders) // 2):
            prefixes = starts
            break
        files += [file for listing in listings for file in listing.files]
    for listing in map_paths(partial(filesystem.list_prefix, is_deep=True), prefixes):
        files += listing.files
    return Candidates(files, tuple(prefixes))


def _local_candidates(folder: str, pattern: Sequence[str]) -> Iterator[FileInfo]:
    if not pattern or pattern[0] == "**":
        yield from filesystem.list_tree(folder)
    elif os.path.isdir(folder):
        yield from filesystem.list_tree(folder, depth=1)
        with filesystem.explained(folder), os.scandir(folder) as entries:
            below = [entry.path for entry in entries if entry.is_dir() and _matches(entry.name, pattern[0])]
        for path in below:
            yield from _local_candidates(path, pattern[1:])


def is_selected(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the pattern matches this path, or a folder above it."""
    if not pattern:
        return not any(map(_is_hidden, names))
    if not names:
        return False
    if pattern[0] == "**":
        return is_selected(names, pattern[1:]) or (
            not _is_hidden(names[0]) and is_selected(names[1:], pattern)
        )
    return _matches(names[0], pattern[0]) and is_selected(names[1:], pattern[1:])


def _matches(name: str, part: str) -> bool:
    # As in a shell, a hidden name matches only a pattern that spells out its first character.
    return name == part or (fnmatchcase(name, part) and (not _is_hidden(name) or name[0] == part[0]))


def _is_hidden(name: str) -> bool:
    # A name such as _day=3 is a partition, not a marker.
    return name.startswith(".") or (name.startswith("_") and "=" not in name)
