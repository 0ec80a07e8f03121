"""A worker process. It imports neither Beam nor the user's script, and ends when its launcher does."""

import gc
import importlib
import logging
import os
import pickle
import shutil
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from slicebeam._steps import progress

# A worker's messages are pairs of one of these and its content.
READY, PROGRESS, LOG, DONE, FAILED = range(5)


class _Forwarding(logging.Handler):
    def __init__(self, send: Callable[[int, object], None]) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        self._send(LOG, (record.levelno, record.getMessage()))


def serve(descriptor: int, temporary_folder: str) -> None:
    """Takes pairs of a task and its pickled stage, or None for the stage of the last task."""
    threading.Thread(target=_end_with_launcher, args=(temporary_folder,), daemon=True).start()
    gc.set_threshold(1_000_000, 20, 20)  # Imports make many objects and no garbage.
    connection, lock = Connection(descriptor), threading.Lock()

    def send(kind: int, content: object) -> None:
        with lock:
            connection.send((kind, content))

    logging.getLogger("slicebeam").addHandler(_Forwarding(send))
    progress.forward(lambda output, rows: send(PROGRESS, (output, rows)))
    # The slow imports come before READY, so that the launcher does tasks meanwhile and never waits for them.
    importlib.import_module("slicebeam._steps.read")
    stage: Any = None
    try:
        send(READY, None)
        while True:
            task, pickled = connection.recv()
            try:
                if pickled:
                    _close(stage)
                    stage = pickle.loads(pickled)
                send(DONE, stage.work(task))
            except Exception:  # The launcher does the task itself, and so meets the error too.
                _close(stage)
                send(FAILED, None)
    finally:
        _end(temporary_folder)


def _close(stage: Any) -> None:
    if stage is not None:
        stage.close()


def _end_with_launcher(temporary_folder: str) -> None:
    """Only the launcher has the other end of standard input, which the system closes however it dies."""
    os.read(sys.stdin.fileno(), 1)
    _end(temporary_folder)


def _end(temporary_folder: str) -> NoReturn:
    shutil.rmtree(temporary_folder, ignore_errors=True)
    os._exit(1)
