"""All file access, on local disk or through Beam's file systems. A file is published whole or not at all."""

import errno
import fcntl
import glob
import os
import re
import shutil
import stat as stat_modes
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

from slicebeam.errors import Error, JobError, UnavailableError

StrPath = str | os.PathLike[str]

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_DRAFT = ".slicebeam-{}.tmp"
_WRONG_PATH = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.ELOOP}
_NOT_ALLOWED = {errno.EACCES, errno.EPERM, errno.EROFS}


@dataclass(slots=True)  # A listing makes one for each file, and a frozen one takes three times as long.
class FileInfo:
    path: str
    size: int
    modified_ns: int


def is_remote(path: str) -> bool:
    return _SCHEME.match(path) is not None


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def resolve(path: str, base: str) -> str:
    """`path`, which if relative starts at the folder `base`."""
    if is_remote(path):
        return path
    path = os.path.expanduser(path)
    return join(base, path) if is_remote(base) else os.path.normpath(os.path.join(base, path))


def explain(error: OSError, path: str | None = None) -> Error:
    """Our error for one of the operating system's."""
    place = path or error.filename
    cause = (f"{place}: " if place else "") + (error.strerror or str(error))
    if error.errno in _WRONG_PATH:
        return JobError(f"{cause}.\nCheck the path.")
    if error.errno in _NOT_ALLOWED:
        return JobError(f"{cause}.\nGive this user access to it, or choose another path.")
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return UnavailableError(f"{cause}.\nFree some space and run again.")
    return UnavailableError(f"{cause}.\nCheck the storage and run again.")


@contextmanager
def explained(path: str | None = None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise explain(error, path) from error


def _remote() -> Any:
    from apache_beam.io.filesystems import FileSystems

    return FileSystems


def _remote_info(metadata: Any) -> FileInfo:
    return FileInfo(metadata.path, metadata.size_in_bytes, int(metadata.last_updated_in_seconds * 1e9))


def stat(path: str) -> FileInfo | None:
    """None unless `path` is a file."""
    with explained(path):
        if is_remote(path):
            return (
                _remote_info(_remote().get_filesystem(path).metadata(path))
                if _remote().exists(path)
                else None
            )
        try:
            found = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
    return FileInfo(path, found.st_size, found.st_mtime_ns) if stat_modes.S_ISREG(found.st_mode) else None


def list_tree(folder: str, depth: int | None = None) -> list[FileInfo]:
    """Every file below `folder`, at most `depth` levels down, in no order. A missing folder has none."""
    with explained():
        if not is_remote(folder):
            return list(_walk(folder, depth, frozenset()))
        prefix = join(folder, "")
        found = map(_remote_info, _remote().match([prefix + "**"])[0].metadata_list)
        files = (file for file in found if not file.path.endswith("/"))
        return [file for file in files if depth is None or file.path.count("/", len(prefix)) < depth]


def _walk(folder: str, depth: int | None, above: frozenset[tuple[int, int]]) -> Iterator[FileInfo]:
    try:
        own, entries = os.stat(folder), list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return
    identity = (own.st_dev, own.st_ino)
    if identity in above:  # A link back to a folder that we are already in.
        return
    for entry in entries:
        if entry.is_dir():
            if depth != 1:
                yield from _walk(entry.path, depth and depth - 1, above | {identity})
        elif entry.is_file():
            try:
                found = entry.stat()
            except FileNotFoundError:
                continue
            yield FileInfo(entry.path, found.st_size, found.st_mtime_ns)
        elif entry.is_symlink():  # Listed although its target is gone, so that reading it fails aloud.
            yield FileInfo(entry.path, 0, 0)


def open_read(path: str) -> BinaryIO:
    """The stored bytes, seekable and never decompressed."""
    with explained(path):
        return _remote().open(path, compression_type="uncompressed") if is_remote(path) else open(path, "rb")


def read_bytes(path: str) -> bytes:
    with explained(path), open_read(path) as file:
        return file.read()


@contextmanager
def publish(path: str, durable: bool = True, draft: str | None = None) -> Iterator[BinaryIO]:
    """A stream whose bytes appear at `path` only if the block ends without an error.

    `durable` waits until they would survive a power cut; scratch files need not. A caller that holds a lock
    may name the local `draft` in which they gather.
    """
    with explained(path):
        if is_remote(path):
            upload = _remote().create(path, compression_type="uncompressed")
            yield upload
            upload.close()
            return
        folder = os.path.dirname(path) or "."
        make_folder(folder, durable)
        draft = draft or os.path.join(folder, _DRAFT.format(uuid.uuid4().hex))
        try:
            with open(draft, "wb") as file:
                yield file
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            os.replace(draft, path)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft)
            raise
        if durable:
            sync_folder(folder)


def write_bytes(path: str, data: bytes, durable: bool = True) -> None:
    with publish(path, durable) as file:
        file.write(data)


def make_folder(folder: str, durable: bool = True) -> None:
    if not os.path.isdir(folder):
        parent = os.path.dirname(os.path.abspath(folder))
        make_folder(parent, durable)
        os.makedirs(folder, exist_ok=True)
        if durable:
            sync_folder(parent)


def sync_folder(folder: str) -> None:
    """Makes the folder's new and removed names survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_tree(folder: str) -> None:
    with explained(folder):
        if is_remote(folder):
            _remote().delete([file.path for file in list_tree(folder)])
        elif os.path.isdir(folder):
            shutil.rmtree(folder)


def remove(path: str) -> None:
    """Removes a file, if it is there."""
    with explained(path):
        if not is_remote(path):
            with suppress(FileNotFoundError):
                os.unlink(path)
        elif stat(path):
            _remote().delete([path])


def remove_drafts(folder: str) -> None:
    """Removes what killed calls of `publish` left in the folder."""
    if not is_remote(folder):
        for name in glob.glob(_DRAFT.format("*"), root_dir=folder):
            remove(join(folder, name))


def remove_if_empty(folder: str) -> None:
    if not is_remote(folder):
        with suppress(OSError):
            os.rmdir(folder)


def read_if_present(path: str) -> bytes | None:
    return None if stat(path) is None else read_bytes(path)


def replace_if(path: str, expected: bytes | None, data: bytes | None) -> bool:
    """Publishes `data` only if the file still holds `expected`, where None stands for no file."""
    with explained(path), nullcontext() if is_remote(path) else _locked_folder(os.path.dirname(path)):
        if read_if_present(path) != expected:
            return False
        if data is None:
            remove(path)
            return True
        with publish(path, draft=join(os.path.dirname(path), _DRAFT.format("locked"))) as file:
            file.write(data)
        return True


@contextmanager
def _locked_folder(folder: str) -> Iterator[None]:
    make_folder(folder, durable=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
