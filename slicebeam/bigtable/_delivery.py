"""Sends requests until the server has acknowledged every row, or it is clear that it will not."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Protocol

import grpc
import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from slicebeam._text import plural, quote
from slicebeam.bigtable._address import CloudAddress
from slicebeam.bigtable._requests import Request, split_requests
from slicebeam.bigtable._responses import read_response
from slicebeam.bigtable._status import Status, pauses
from slicebeam.bigtable._table import Counts, Mutations, Settings
from slicebeam.errors import DataError, Error, UnavailableError

IN_FLIGHT = 4
# Requests that wait behind those in flight keep the server busy while the next batch is encoded.
_ACCEPTED = 2 * IN_FLIGHT

_UNANSWERED = Status(grpc.StatusCode.UNAVAILABLE, "the response left some rows unanswered", of_call=True)
_MALFORMED = Status(grpc.StatusCode.INTERNAL, "the response does not fit the request", of_call=True)


class Call(Protocol):
    """A running MutateRows call: its serialized responses, then perhaps a `grpc.RpcError`."""

    def __iter__(self) -> Iterator[bytes]: ...

    def cancel(self) -> object: ...


# Starts a call, given the serialized request and a timeout in seconds.
Send = Callable[[bytes, float], Call]


class CloudWriter:
    """Resending is safe, since every cell carries its timestamp. After one failure the writer stays failed."""

    def __init__(self, send: Send, address: CloudAddress, settings: Settings) -> None:
        self._send, self._address, self._settings = send, address, settings
        self._threads = ThreadPoolExecutor(IN_FLIGHT, thread_name_prefix="slicebeam-bigtable")
        # Guards the fields below, and announces their changes.
        self._changed = threading.Condition()
        self._calls: set[Call] = set()
        self._open_requests = 0
        self._pending_rows = 0
        self._counts = Counts()
        self._failure: Exception | None = None

    def write(self, mutations: Mutations) -> None:
        with self._changed:
            self._pending_rows += len(mutations.keys)
        for request in split_requests(mutations, self._settings):
            with self._changed:
                self._wait_for_at_most(_ACCEPTED - 1)
                self._threads.submit(self._run, request)
                self._open_requests += 1

    def flush(self) -> Counts:
        with self._changed:
            self._wait_for_at_most(0)
            counts, self._counts = self._counts, Counts()
        return counts

    def close(self) -> None:
        self._fail(UnavailableError(f"{self._address}: the writer was closed.\nRun again."))
        self._threads.shutdown(cancel_futures=True)

    def _wait_for_at_most(self, requests: int) -> None:
        self._changed.wait_for(lambda: self._failure or self._open_requests <= requests)
        if self._failure:
            raise self._failure

    def _fail(self, error: Exception) -> None:
        with self._changed:
            self._failure = self._failure or error
            for call in self._calls:
                call.cancel()
            self._changed.notify_all()

    def _run(self, request: Request) -> None:
        try:
            counts = self._deliver(request)
        except Exception as error:
            # The writing thread raises it.
            self._fail(error)
            return
        with self._changed:
            self._counts += counts
            self._open_requests -= 1
            self._changed.notify_all()

    def _deliver(self, request: Request) -> Counts:
        deadline = time.monotonic() + self._settings.total_timeout_s
        rows = np.arange(len(request.keys), dtype=np.int64)
        counts, waits = Counts(len(rows), request.cells_deleted), pauses()
        while True:
            timeout_s = min(self._settings.attempt_timeout_s, deadline - time.monotonic())
            rows, statuses = self._attempt(request, rows, timeout_s)
            if not len(rows):
                return counts
            pause_s = next(waits)
            if time.monotonic() + pause_s >= deadline:
                raise self._outage(statuses[-1] if statuses else _UNANSWERED)
            with self._changed:
                self._changed.wait_for(lambda: self._failure, pause_s)
            throttled = any(status.code == grpc.StatusCode.RESOURCE_EXHAUSTED for status in statuses)
            counts += Counts(retried=len(rows), throttled_s=pause_s if throttled else 0.0)

    def _attempt(
        self, request: Request, rows: NDArray[np.int64], timeout_s: float
    ) -> tuple[NDArray[np.int64], list[Status]]:
        """Sends these rows of the request once. Gives those to send again, and the reasons."""
        message = request.serialize(self._address.table_name, self._settings.app_profile, rows)
        pending, statuses = np.ones(len(rows), bool), []
        with self._calling(message, timeout_s) as call:
            try:
                for response in call:
                    written, failures = read_response(response)
                    answered = np.append(written, np.array([failure.index for failure in failures], np.int64))
                    if ((answered < 0) | (answered >= len(rows))).any():
                        raise DecodeError("an index is out of range")
                    pending[written] = False
                    for failure in failures:
                        statuses.append(Status.of_entry(failure.code, failure.message))
                        if not statuses[-1].is_transient:
                            raise self._refusal(statuses[-1], request, rows[failure.index :][:1])
            except DecodeError:
                statuses.append(_MALFORMED)
            except grpc.RpcError as error:
                statuses.append(Status.of_error(error))
                if pending.any() and not statuses[-1].is_transient:
                    raise self._refusal(statuses[-1], request, rows[pending]) from error
        with self._changed:
            self._pending_rows -= len(rows) - int(pending.sum())
        return rows[pending], statuses

    @contextmanager
    def _calling(self, message: bytes, timeout_s: float) -> Iterator[Call]:
        """A call that a failure elsewhere, or `close`, can cancel."""
        with self._changed:
            if self._failure:
                raise CancelledError
            call = self._send(message, timeout_s)
            self._calls.add(call)
        try:
            yield call
        finally:
            with self._changed:
                self._calls.remove(call)
            call.cancel()

    def _refusal(self, status: Status, request: Request, rows: NDArray[np.int64]) -> Error:
        key = quote(request.keys[int(rows[0])].as_py())
        subject = (
            f"the row {key}" if len(rows) == 1 else f"a request of {len(rows):,} rows, from the row {key}"
        )
        return status.job_error(str(self._address), "roles/bigtable.user") or DataError(
            f"{self._address}: Bigtable refused {subject} ({status}).\nCorrect the data or the job, and run again."
        )

    def _outage(self, status: Status) -> UnavailableError:
        return UnavailableError(
            f"{self._address}: gave up with {plural(self._pending_rows, 'row')} pending, at the time limit of "
            f"{self._settings.total_timeout_s:g} s ({status}).\n"
            "Run again when the table is available, or raise bigtable.total_timeout_s."
        )
