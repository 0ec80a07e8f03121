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


class Naming(NamedTuple):
    """How a source's files stand in its token: what goes before their names, and a number for their folder."""

    prefix: str = ""
    origin: int = 0


class Consumed(NamedTuple):
    name: bytes
    size: int
    modified_ns: int
    digest: bytes
    origin: int

    @classmethod
    def of(cls, file: InputFile, naming: Naming, digest: bytes = b"") -> "Consumed":
        return cls(os.fsencode(naming.prefix + file.name), file.size, file.modified_ns, digest, naming.origin)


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


def joined_token(tokens: Iterable[bytes]) -> bytes:
    return ConsumedFiles.FromString(b"".join([file_token(), *tokens])).SerializeToString()


def names_read(token: bytes) -> Sequence[bytes]:
    return ConsumedFiles.FromString(token).read.name


def unread_files(selector: ExampleSelector, files: Sequence[InputFile], naming: Naming) -> Unread:
    """Only a file of a consumed size, with another time or in another folder, is opened."""
    token = ConsumedFiles.FromString(selector.resumption_token.value)
    read, touched = token.read, token.touched
    # Flat lists, since a tuple for each file would keep the garbage collector busy.
    latest, sizes, times = dict(zip(read.name, count())), list(read.size), list(read.modified_ns)
    origins = list(read.origin)
    # A wider or narrower source gives the same files other names.
    elsewhere = {(_base(name), times[at]): at for name, at in latest.items() if origins[at] != naming.origin}
    vouched = set(zip(touched.name, touched.modified_ns, touched.origin, touched.digest, strict=True))
    unread, doubtful = [], []
    for file in files:
        name = os.fsencode(naming.prefix + file.name)
        at = latest[name] if name in latest else elsewhere.get((_base(name), file.modified_ns))
        if at is None or sizes[at] != file.size:
            unread.append(file)
        elif times[at] != file.modified_ns or origins[at] != naming.origin:
            if not (known := read.digest[at]):
                unread.append(file)
            elif (name, file.modified_ns, naming.origin, known) not in vouched:
                doubtful.append((file, known))
    with ThreadPoolExecutor(8) as pool:
        digests = list(pool.map(digest, [file for file, _ in doubtful]))
    same = []
    for (file, known), found in zip(doubtful, digests, strict=True):
        if found == known:
            same.append(Consumed.of(file, naming, known))
        else:
            unread.append(file)
    unread.sort(key=lambda file: file.path)
    return Unread(unread, [file for file in unread if os.fsencode(naming.prefix + file.name) in latest], same)


def _base(name: bytes) -> bytes:
    return name.rpartition(b"/")[2]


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
