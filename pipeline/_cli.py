"""The `slicebeam` command: runs one command, prints its report or its error, and gives the exit status."""

import contextlib
import gc
import importlib
import io
import json
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from slicebeam._text import printable
from slicebeam.errors import Error
from slicebeam.pipeline._arguments import parse_arguments

_BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    try:
        return _run(argv)
    except Error as error:
        print("\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        if "--json" in argv:
            print(json.dumps({"status": "failed", "error": error.kind(), "message": str(error)}))
        return error.exit_status
    except BrokenPipeError:
        # The reader has gone, as after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE


def program() -> NoReturn:
    """`main` as a process, which SIGINT and SIGTERM end promptly, once it has let go of its output."""
    received: list[int] = []
    if sys.stderr:
        # A descriptor of our own, since number 2 is silenced while TensorFlow loads.
        sys.stderr = os.fdopen(os.dup(2), "w", 1, sys.stderr.encoding, sys.stderr.errors)
    stderr = sys.stderr

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        # A second signal does not wait for the clean-up.
        signal.signal(number, signal.SIG_DFL)
        # Beam's threads complain as their work is taken from them.
        sys.stderr = io.StringIO()
        logging.disable()
        raise KeyboardInterrupt

    # Imports and listings make many objects and no garbage, and would be searched for it again and again.
    gc.set_threshold(1_000_000, 20, 20)
    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    try:
        status = main()
    except BaseException:
        # Beam may have wrapped the interrupt in an exception of its own.
        if not received:
            raise
        print("Interrupted. Run the same command again to go on.", file=stderr, flush=True)
        os._exit(128 + received[0])  # Without waiting for Beam's threads.
    gc.freeze()  # Or the interpreter searches them all once more as it exits.
    sys.exit(status)


def _run(argv: Sequence[str]) -> int:
    arguments = parse_arguments(argv)
    _set_up_logs(arguments.verbose)
    # Whatever a library prints must not mix with the report.
    with contextlib.redirect_stdout(sys.stderr):
        report = importlib.import_module(f"slicebeam.pipeline._commands.{arguments.command}").run(arguments)
    if arguments.json:
        print(json.dumps(report.data, indent=2), flush=True)
    else:
        from slicebeam.pipeline._terminal import show

        show(report.shown)
    return report.exit_status


class _CurrentStderr:
    """A progress bar replaces `sys.stderr` while it shows, so that lines go above it and not across it."""

    def write(self, text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)


def _set_up_logs(verbose: bool) -> None:
    handler = logging.StreamHandler(_CurrentStderr())
    if verbose:
        logging.basicConfig(level=logging.INFO, handlers=[handler])
        return
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    handler.addFilter(logging.Filter("slicebeam"))
    logging.basicConfig(level=logging.WARNING, format="Warning: %(message)s", handlers=[handler])
