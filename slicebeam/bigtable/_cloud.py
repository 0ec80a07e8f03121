"""A table in Bigtable, or in Google's emulator when BIGTABLE_EMULATOR_HOST is set.

Channels come from the official client's transport, which brings credentials and TLS. `BigtableDataClient`
itself is not used, because it always starts exporting metrics to Cloud Monitoring.
"""

import os
import threading
import time
import weakref
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import urlencode

import grpc

from slicebeam import __version__
from slicebeam._text import printable
from slicebeam.bigtable import _limits, _schema
from slicebeam.bigtable._address import CloudAddress
from slicebeam.bigtable._delivery import CloudWriter, Send
from slicebeam.bigtable._status import SIGN_IN, Status, pauses
from slicebeam.bigtable._table import Family, SchemaDeniedError, Settings, Table, Writer
from slicebeam.errors import Error, JobError, UnavailableError

_ADMIN_ENDPOINT = "bigtableadmin.googleapis.com"
_ADMIN_SERVICE = "/google.bigtable.admin.v2.BigtableTableAdmin/"
_DATA_SERVICE = "/google.bigtable.v2.Bigtable/"
_SCOPES = [
    f"https://www.googleapis.com/auth/{scope}"
    for scope in ("bigtable.data", "bigtable.admin.table", "cloud-platform")
]

# Someone is waiting for the job to start, so admin calls give up soon. A change takes longer than a look.
_ADMIN_ATTEMPTS = 3
_LOOK_TIMEOUT_S, _CHANGE_TIMEOUT_S = 10.0, 60.0


class _AdminError(Exception):
    def __init__(self, status: Status) -> None:
        self.status = status


class CloudTable(Table):
    def __init__(self, address: CloudAddress, settings: Settings) -> None:
        self.url = str(address)
        self._address, self._settings = address, settings
        self._emulator = os.environ.get("BIGTABLE_EMULATOR_HOST")
        self._lock = threading.Lock()
        self._channels: dict[str, grpc.Channel] = {}
        self._writers: weakref.WeakSet[CloudWriter] = weakref.WeakSet()

    def families(self) -> dict[str, Family] | None:
        request = _schema.get_table_request(self._address)
        try:
            table = self._admin("GetTable", request, _LOOK_TIMEOUT_S, name=self._address.table_name)
        except _AdminError as error:
            if error.status.code == grpc.StatusCode.NOT_FOUND:
                return None
            explained = self._explain(error.status)
            denied = error.status.code == grpc.StatusCode.PERMISSION_DENIED
            raise (SchemaDeniedError(str(explained)) if denied else explained) from error
        return _schema.read_families(table)

    def create(self, families: Iterable[str], splits: Sequence[bytes] = ()) -> None:
        wanted = list(dict.fromkeys(families))
        for name in wanted:
            _limits.check_family(name)
        # Another job, or an attempt whose answer was lost, may get there first: then look again.
        for attempts_left in reversed(range(_ADMIN_ATTEMPTS)):
            try:
                self._add_missing(wanted)
                return
            except _AdminError as error:
                if error.status.code != grpc.StatusCode.ALREADY_EXISTS or not attempts_left:
                    raise self._explain(error.status) from error

    def writer(self, rows_per_second: float | None = None) -> Writer:
        writer = CloudWriter(self.streaming("MutateRows"), self._address, self._settings)
        with self._lock:
            self._writers.add(writer)
        return writer

    def streaming(self, method: str) -> Send:
        """Starts calls of this method of the data API, on serialized messages."""
        call = self._channel(self._settings.endpoint).unary_stream(_DATA_SERVICE + method)
        routing = _routing(
            table_name=self._address.table_name, app_profile_id=self._settings.app_profile or ""
        )
        return lambda request, timeout_s: call(request, timeout=timeout_s, metadata=routing)

    def close(self) -> None:
        with self._lock:
            for writer in list(self._writers):
                writer.close()
            while self._channels:
                self._channels.popitem()[1].close()

    def _add_missing(self, wanted: list[str]) -> None:
        address, present = self._address, self.families()
        if present is None:
            request = _schema.create_table_request(address, wanted)
            self._admin("CreateTable", request, _CHANGE_TIMEOUT_S, parent=address.instance_name)
        elif missing := [name for name in wanted if name not in present]:
            request = _schema.add_families_request(address, missing)
            self._admin("ModifyColumnFamilies", request, _CHANGE_TIMEOUT_S, name=address.table_name)

    def _admin(self, method: str, request: bytes, timeout_s: float, **resource: str) -> bytes:
        call = self._channel(_ADMIN_ENDPOINT).unary_unary(_ADMIN_SERVICE + method)
        timeout_s = min(timeout_s, self._settings.attempt_timeout_s, self._settings.total_timeout_s)
        attempts_left, waits = _ADMIN_ATTEMPTS, pauses()
        while True:
            try:
                return call(request, timeout=timeout_s, metadata=_routing(**resource))
            except grpc.RpcError as error:
                status, attempts_left = Status.of_error(error), attempts_left - 1
                if not status.is_transient or not attempts_left:
                    raise _AdminError(status) from error
            time.sleep(next(waits))

    def _explain(self, status: Status) -> Error:
        if not status.is_transient:
            return status.job_error(self.url, "roles/bigtable.admin") or JobError(
                f"{self.url}: the call was refused ({status}).\nCheck the table's URL and its families."
            )
        remedy = "Check the network, and run again."
        if self._emulator:
            remedy = f"Start the emulator at {self._emulator}, or unset BIGTABLE_EMULATOR_HOST."
        return UnavailableError(f"{self.url}: Bigtable is not available ({status}).\n{remedy}")

    def _channel(self, endpoint: str) -> grpc.Channel:
        target = self._emulator or endpoint
        with self._lock:
            if target not in self._channels:
                self._channels[target] = self._connect(target)
            return self._channels[target]

    def _connect(self, target: str) -> grpc.Channel:
        options: list[tuple[str, Any]] = [
            ("grpc.max_send_message_length", -1),
            ("grpc.max_receive_message_length", self._settings.max_receive_message_size),
            ("grpc.primary_user_agent", f"slicebeam/{__version__}"),
            # Responses are read by the thread that waits for them, not handed over by another.
            ("SingleThreadedUnaryStream", 1),
        ]
        if self._emulator:
            return grpc.insecure_channel(target, options)

        from google.auth.exceptions import GoogleAuthError
        from google.cloud.bigtable_v2.services.bigtable.transports import BigtableGrpcTransport

        # As Google's clients do, so that a dead connection is noticed. The emulator hangs up on such pings.
        options += [("grpc.keepalive_time_ms", 30_000), ("grpc.keepalive_timeout_ms", 10_000)]
        try:
            host = target if ":" in target else f"{target}:443"
            return BigtableGrpcTransport.create_channel(host, scopes=_SCOPES, options=options)
        except GoogleAuthError as error:
            cause = printable(str(error))
            raise JobError(
                f"{self.url}: there are no usable Google credentials ({cause}).\n{SIGN_IN}"
            ) from error


def _routing(**parameters: str) -> list[tuple[str, str]]:
    """The header by which Google's front end routes a call."""
    return [("x-goog-request-params", urlencode(parameters, safe="/"))]
