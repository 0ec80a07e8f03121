"""How a file source resumes: which of its files are ready, and which of those its token has not consumed."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from slicebeam import _files
from slicebeam.errors import UnavailableError
from slicebeam.protos.plan_pb2 import ExampleSelector
from slicebeam.protos.tokens_pb2 import ConsumedFiles, Files
from slicebeam.query._listing import list_inputs
from slicebeam.query._source import InputFile

TOKEN_TYPE = f"type.googleapis.com/{ConsumedFiles.DESCRIPTOR.full_name}"
_DIGEST_BYTES = 16
_READ_BYTES = 1 << 20


class Consumed(NamedTuple):
    name: bytes
    size: int
    modified_ns: int
    digest: bytes

    @classmethod
    def of(cls, file: InputFile, prefix: str, digest: bytes = b"") -> "Consumed":
        return cls(os.fsencode(prefix + file.name), file.size, file.modified_ns, digest)


@dataclass(frozen=True)
class Unread:
    files: list[InputFile]
    # Those of `files` that were consumed before, with other bytes.
    changed: list[InputFile]
    touched: list[Consumed]


def digest(file: InputFile) -> bytes:
    hasher = hashlib.sha256()
    with _files.explained(file.path), _files.open_read(file.path) as stream:
        while piece := stream.read(_READ_BYTES):
            hasher.update(piece)
    return hasher.digest()[:_DIGEST_BYTES]


def check_unchanged(files: Iterable[InputFile]) -> None:
    for file in files:
        if [(now.size, now.modified_ns) for now in list_inputs(file.path)] != [(file.size, file.modified_ns)]:
            raise UnavailableError(
                f"{file.path}: the file changed while it was being read.\n"
                'Run again. To keep half-written folders waiting, give the query a "ready" marker.'
            )


def file_token(read: Iterable[Consumed] = (), touched: Iterable[Consumed] = ()) -> bytes:
    def columns(files: Iterable[Consumed]) -> Files:
        return Files(**dict(zip(Consumed._fields, zip(*files, strict=True), strict=False)))

    return ConsumedFiles(read=columns(read), touched=columns(touched)).SerializeToString()


def unread_files(selector: ExampleSelector, files: Sequence[InputFile], prefix: str) -> Unread:
    """`prefix` goes before each file's name. Only a file of the same size and another time is opened."""
    token = ConsumedFiles.FromString(selector.resumption_token.value)
    read, touched = token.read, token.touched
    # Flat lists, since a tuple for each file would keep the garbage collector busy.
    latest, sizes, times = dict(zip(read.name, count())), list(read.size), list(read.modified_ns)
    vouched = set(zip(touched.name, touched.modified_ns, touched.digest, strict=True))
    new, changed, doubtful = [], [], []
    for file in files:
        name = os.fsencode(prefix + file.name)
        at = latest.get(name)
        if at is None:
            new.append(file)
        elif sizes[at] != file.size:
            changed.append(file)
        elif times[at] != file.modified_ns:
            known = read.digest[at]
            if not known:
                changed.append(file)
            elif (name, file.modified_ns, known) not in vouched:
                doubtful.append((file, known))
    same = []
    with ThreadPoolExecutor(8) as pool:
        for (file, known), found in zip(
            doubtful, pool.map(digest, [file for file, _ in doubtful]), strict=True
        ):
            if found == known:
                same.append(Consumed.of(file, prefix, known))
            else:
                changed.append(file)
    return Unread(sorted(new + changed, key=lambda file: file.path), changed, same)


def split_ready(files: Sequence[InputFile], marker: str) -> tuple[list[InputFile], list[InputFile]]:
    """The files whose folder has the marker, and those that wait.

    Spark marks only the top of a partitioned output, so a folder named `key=value` may rely on the one above.
    """
    marked: dict[str, bool] = {}

    def is_marked(folder: str) -> bool:
        if folder not in marked:
            above, _, name = folder.rpartition("/")
            marked[folder] = bool(_files.stat(_files.join(folder, marker))) or (
                "=" in name and is_marked(above)
            )
        return marked[folder]

    groups: tuple[list[InputFile], list[InputFile]] = [], []
    for file in files:
        folder, _, name = file.path.rpartition("/")
        if name != marker:
            groups[not is_marked(folder)].append(file)
    return groups
