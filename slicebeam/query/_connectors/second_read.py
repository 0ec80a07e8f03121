"""Lets a task read a statement's rows twice, though a database may give other rows, or another order, each time."""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import IO, TypeVar

Item = TypeVar("Item")


class _Recording:
    def __init__(self, files: ExitStack) -> None:
        self._files = files
        self._file: IO[bytes] | None = None
        self._count = 0

    def read(self, fetch: Callable[[], Iterator[Item]]) -> Iterator[Item]:
        if self._file is not None:
            self._file.seek(0)
            yield from (pickle.load(self._file) for _ in range(self._count))
            return
        self._file = self._files.enter_context(tempfile.TemporaryFile(prefix="slicebeam-"))  # noqa: SIM115
        for item in fetch():
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            self._count += 1
            yield item


_recording: ContextVar[_Recording | None] = ContextVar("slicebeam_recording", default=None)


@contextmanager
def allowing_second_read(is_needed: bool) -> Iterator[None]:
    """Within this, what the first read of a database fetches is kept on the local disk, and later reads get that."""
    with ExitStack() as files:
        files.callback(_recording.reset, _recording.set(_Recording(files) if is_needed else None))
        yield


def fetched_once(fetch: Callable[[], Iterator[Item]]) -> Iterator[Item]:
    recording = _recording.get()
    return fetch() if recording is None else recording.read(fetch)
