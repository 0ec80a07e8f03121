"""How a file source resumes: which of its files its token has not consumed."""

import os
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from slicebeam.protos.plan_pb2 import ExampleSelector
from slicebeam.protos.tokens_pb2 import ConsumedFiles, Files
from slicebeam.query._connectors.digests import has_digest, is_listed_with
from slicebeam.query._connectors.one_version import one_version
from slicebeam.query._interface.source import InputFile


class Naming(NamedTuple):
    """How a source's files are named in its resumption token."""

    # The partition folders in which the source itself ends, as in "day=3/". They are part of what a file holds.
    partitions: str = ""
    # The dated folders of the source, since each day may have a file of the same name.
    prefix: str = ""
    # A number for the source's folder.
    origin: int = 0

    def name(self, file: InputFile) -> bytes:
        return os.fsencode(self.partitions + self.prefix + file.name)

    def without_partitions(self, name: bytes) -> bytes:
        return name.removeprefix(os.fsencode(self.partitions))


class Consumed(NamedTuple):
    """The token's record of one file that was read."""

    name: bytes
    size: int
    modified_ns: int
    digest: bytes
    origin: int

    @classmethod
    def of(cls, file: InputFile, naming: Naming, digest: bytes = b"") -> "Consumed":
        return cls(naming.name(file), file.size, file.modified_ns, digest, naming.origin)


@dataclass(frozen=True)
class Unread:
    """The result of comparing a listing with a token."""

    files: list[InputFile]
    # Those of `files` that were consumed before, with other bytes, each with its name in the token.
    changed: dict[InputFile, bytes]
    # Files with a new time or folder but the same digest. The token records them so they are not hashed again.
    touched: list[Consumed]
    # What the run's token is to hold besides the files that it reads, such as a table's version.
    noted: bytes = b""


def file_token(read: Iterable[Consumed] = (), touched: Iterable[Consumed] = ()) -> bytes:
    def columns(files: Iterable[Consumed]) -> Files:
        return Files(**dict(zip(Consumed._fields, zip(*files, strict=True), strict=False)))

    return ConsumedFiles(read=columns(read), touched=columns(touched)).SerializeToString()


def joined_token(tokens: Iterable[bytes]) -> bytes:
    return ConsumedFiles.FromString(b"".join([file_token(), *tokens])).SerializeToString()


def unread_files(selector: ExampleSelector, files: Sequence[InputFile], naming: Naming) -> Unread:
    """Finds the files that the selector's token has not consumed.

    A file is read for this only if it has the recorded size, another time or folder, and no checksum to compare.
    """
    history = _History(ConsumedFiles.FromString(selector.resumption_token.value), naming)
    unread, doubtful = [], []
    for file in files:
        at = history.find(file)
        if at is None or history.sizes[at] != file.size:
            unread.append(file)
        elif is_listed_with(file, history.digests[at]):
            if not has_digest(file, history.digests[at]):
                unread.append(file)
        elif history.times[at] not in _times(file) or history.origins[at] != naming.origin:
            if not (known := history.digests[at]):
                unread.append(file)
            elif not history.was_hashed(file, known):
                doubtful.append((file, known))
    with one_version(file for file, _ in doubtful), ThreadPoolExecutor(8) as pool:
        matches = list(pool.map(lambda one: has_digest(*one), doubtful))
    same = []
    for (file, known), is_same in zip(doubtful, matches, strict=True):
        if is_same:
            same.append(Consumed.of(file, naming, known))
        else:
            unread.append(file)
    unread.sort(key=lambda file: file.path)
    changed = {file: name for file in unread if (name := history.name_of(file)) is not None}
    return Unread(unread, changed, same)


class _History:
    """An index of a token. It keeps flat lists, because a tuple for each file would slow the garbage collector."""

    def __init__(self, token: ConsumedFiles, naming: Naming) -> None:
        read, touched, self._naming = token.read, token.touched, naming
        self._names, self.digests = list(read.name), read.digest
        self.sizes, self.times, self.origins = list(read.size), list(read.modified_ns), list(read.origin)
        self._latest = dict(zip(self._names, count()))
        # A wider or narrower source gives the same files other names.
        self._elsewhere = {
            (_base(name), self.times[at]): at
            for name, at in self._latest.items()
            if self.origins[at] != naming.origin
        }
        if self._elsewhere:  # A namesake that was read from another folder must not hide this folder's file.
            self._latest |= {
                name: at for at, name in enumerate(self._names) if self.origins[at] == naming.origin
            }
        self._hashed = {
            (name, time, digest)
            for name, time, digest, origin in zip(
                touched.name, touched.modified_ns, touched.digest, touched.origin, strict=True
            )
            if origin == naming.origin
        }
        self._hashed_names = {name for name, _, _ in self._hashed}

    def name_of(self, file: InputFile) -> bytes | None:
        """Returns the name under which the token records this exact path, or None."""
        if (name := self._naming.name(file)) in self._latest:
            return name
        # Tokens of the first release lack the partitions in their names, and so hold only for the same folder.
        name = self._naming.without_partitions(name)
        at = self._latest.get(name)
        is_same_folder = at is not None and self.origins[at] == self._naming.origin
        return name if at is not None and (is_same_folder or name in self._hashed_names) else None

    def find(self, file: InputFile) -> int | None:
        """Returns the index of the token's record that may describe this file, even under another name."""
        if (known := self.name_of(file)) is not None:
            return self._latest[known]
        name = self._naming.name(file)
        found = (self._elsewhere.get((_base(name), time)) for time in _times(file))
        at = next((one for one in found if one is not None), None)
        return None if at is None or _in_other_partitions(name, self._names[at]) else at

    def was_hashed(self, file: InputFile, known: bytes) -> bool:
        """Whether an earlier run found this digest in the file, as it is now."""
        name = self._naming.name(file)
        spellings = name, self._naming.without_partitions(name)
        return any((one, time, known) in self._hashed for one in spellings for time in _times(file))


def _times(file: InputFile) -> tuple[int, int]:
    """Tokens of the first release have the time at which an object's metadata last changed."""
    return file.modified_ns, file.updated_ns or file.modified_ns


def _in_other_partitions(name: bytes, other: bytes) -> bool:
    def partitions(path: bytes) -> dict[bytes, bytes]:
        return dict(re.findall(rb"([^/=]+)=([^/]*)/", path))

    own, others = partitions(name), partitions(other)
    return any(own[key] != others[key] for key in own.keys() & others.keys())


def _base(name: bytes) -> bytes:
    return name.rpartition(b"/")[2]
