"""The launcher's end of a worker process."""

import logging
import os
import subprocess
import sys
import tempfile
from multiprocessing import Pipe
from pathlib import Path

import slicebeam
from slicebeam._steps import progress
from slicebeam._steps.pool import worker

# Not `multiprocessing`, whose workers would run the user's script again, or be forked beside gRPC's threads.
# The path is set before any import, since `-c` would look in the working directory first.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[3:]; import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    f"from {worker.__name__} import serve; serve(int(sys.argv[1]), sys.argv[2])"
)
_STDERR = 2


class TaskFailedError(Exception):
    pass


def _import_path() -> list[str]:
    """The launcher's. It may have found this package by a relative entry, or by one that is gone since."""
    path, own = list(map(str, sys.path)), str(Path(slicebeam.__file__).parents[1])
    return path if own in path else [own, *path]


class WorkerProcess:
    """Its methods raise OSError or EOFError once the process has died."""

    def __init__(self) -> None:
        # A worker that is killed in a task cannot remove its temporary files, which may hold rows.
        self._temporary = tempfile.TemporaryDirectory(prefix="slicebeam-", ignore_cleanup_errors=True)
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), self._temporary.name, *_import_path()],
                stdin=subprocess.PIPE,
                stdout=_STDERR,  # Whatever a library prints must not mix with a command's report.
                pass_fds=[theirs.fileno()],
                env=os.environ | {"TMPDIR": self._temporary.name},
            )
        self._is_ready = False
        self._stage: bytes | None = None

    def is_ready(self, wait_s: float) -> bool:
        if not self._is_ready and self._connection.poll(wait_s):
            self._is_ready = self._connection.recv()[0] == worker.READY
        return self._is_ready

    def work(self, stage: bytes, task: object) -> object:
        self._connection.send((task, None if stage is self._stage else stage))
        self._stage = stage
        while True:
            match self._connection.recv():
                case worker.PROGRESS, (output, rows):
                    progress.advance(output, rows)
                case worker.LOG, (level, message):
                    logging.getLogger("slicebeam").log(level, "%s", message)
                case worker.DONE, result:
                    return result
                case _:
                    self._stage = None
                    raise TaskFailedError

    def kill(self) -> None:
        """It keeps nothing between tasks that would need a clean end."""
        with self._temporary, self._connection, self._process:
            self._process.kill()
