"""How far a run has come, for a launcher in the same process. Workers of a cluster report to nobody."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol


class Watcher(Protocol):
    def start(self, title: str, total_rows: int | None) -> None: ...

    def advance(self, rows: int) -> None: ...


# By output folder.
_watchers: dict[str, Watcher] = {}
_forwarders: list[Callable[[str, int], None]] = []


def forward(send: Callable[[str, int], None]) -> None:
    """For a worker process, which passes each advance on to its launcher."""
    _forwarders.append(send)


@contextmanager
def watched(output: str, watcher: Watcher | None) -> Iterator[None]:
    if watcher is not None:
        _watchers[output] = watcher
    try:
        yield
    finally:
        _watchers.pop(output, None)


def start(output: str, step_id: str, title: str, total_rows: int | None = None) -> None:
    """People see the `title`. Tests that stop a run at a chosen step go by `step_id`."""
    if watcher := _watchers.get(output):
        watcher.start(title, total_rows)


def advance(output: str, rows: int) -> None:
    if watcher := _watchers.get(output):
        watcher.advance(rows)
    for send in _forwarders:
        send(output, rows)
