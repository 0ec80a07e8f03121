"""A gRPC proxy in front of the emulator: it enforces the service's rules, records calls and injects faults.

    proxy.inject("MutateRows", Fault(code=StatusCode.UNAVAILABLE), calls=[0, 1])
    proxy.inject("ReadRows", lambda call: Fault(cut_after=7, code=StatusCode.UNAVAILABLE))
    [call.keys for call in proxy.seen("MutateRows")]

Messages are parsed with Google's classes, and with none of Slicebeam's code.
"""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import grpc
from google.cloud.bigtable_admin_v2 import types as admin
from google.cloud.bigtable_v2 import types as data
from grpc import StatusCode

from tests.support import rules
from tests.support.emulator import clients_pointed_at
from tests.support.relay import Relay

_OPTIONS = [("grpc.max_receive_message_length", 260 << 20), ("grpc.max_send_message_length", -1)]
_MutateRowsResponse, _ReadRowsResponse = data.MutateRowsResponse.pb(), data.ReadRowsResponse.pb()


@dataclass(frozen=True)
class Fault:
    """What goes wrong with one call.

    The call ends with `code`, or never (`silent`), or with every connection lost (`disconnect`). By default
    that happens before the emulator sees it. With `cut_after` the emulator carries out the whole call, and
    the client first gets that many entries (MutateRows), cell chunks (ReadRows) or messages (other methods).
    """

    code: StatusCode = StatusCode.OK
    message: str = "injected"
    silent: bool = False
    disconnect: bool = False
    cut_after: int | None = None
    # For MutateRows: {index: code} of entries that fail unwritten, and a RateLimitInfo's (period_s, factor).
    entries: dict = field(default_factory=dict)
    rate_limit: tuple | None = None

    @property
    def stops_the_request(self):
        return self.cut_after is None and (self.code != StatusCode.OK or self.silent or self.disconnect)


@dataclass(frozen=True)
class Call:
    method: str
    # Among the calls of this method, from 0.
    number: int
    request: object
    size: int
    metadata: dict
    peer: str
    # On the clock of time.monotonic.
    time: float
    timeout_s: float

    @property
    def keys(self):
        return [entry.row_key for entry in self.request.entries]


class Proxy(grpc.GenericRpcHandler):
    def __init__(self, emulator):
        self.emulator = emulator
        self.broken_rules = []
        self._lock = threading.Lock()
        self._calls, self._faults = {}, {}
        self._upstream = grpc.insecure_channel(emulator, _OPTIONS)
        self._server = grpc.server(ThreadPoolExecutor(64), [self], options=_OPTIONS)
        self._relay = Relay(self._server.add_insecure_port("127.0.0.1:0"))
        self.address = self._relay.address
        self._server.start()

    def inject(self, method, fault, calls=None):
        """`fault` is a Fault, or a function from a Call to a Fault or None. It replaces the method's last one.

        `calls` limits it to the calls with these numbers, counted from now. Functions run one at a time.
        """
        choose, first = fault if callable(fault) else lambda _: fault, len(self.seen(method))
        self._faults[method] = lambda call: (
            choose(call) if calls is None or call.number - first in calls else None
        )

    def heal(self):
        self._faults.clear()

    def seen(self, method):
        """The calls of this method so far, failed ones too."""
        with self._lock:
            return list(self._calls.get(method, ()))

    def forget(self):
        with self._lock:
            self._calls.clear()

    def bypassed(self):
        """A context in which new clients talk straight to the emulator."""
        return clients_pointed_at(self.emulator)

    def close(self):
        self._relay.close()
        self._server.stop(0).wait()
        self._upstream.close()

    def service(self, details):
        # On the wire, a unary response is a stream of one.
        return grpc.unary_stream_rpc_method_handler(
            lambda message, context: self._handle(details.method, message, context)
        )

    def _handle(self, path, message, context):
        call, fault = self._record(path, message, context)
        if broken := rules.broken_by_call(call.method, call.request, call.metadata):
            self.broken_rules.append(broken)
            context.abort(StatusCode.INVALID_ARGUMENT, broken)
        if not fault.stops_the_request:
            forward = self._upstream.unary_stream(path)
            try:
                if call.method == "MutateRows":
                    yield from self._mutate_rows(forward, call.request, fault)
                elif call.method == "ReadRows" and fault.cut_after is not None:
                    yield from _first_chunks(forward(message), fault.cut_after)
                elif fault.cut_after is not None:
                    yield from list(forward(message))[: fault.cut_after]
                else:
                    yield from forward(message)
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())
        self._end(context, fault)

    def _record(self, path, message, context):
        arrived, method = time.monotonic(), path.rpartition("/")[2]
        request = getattr(admin if ".admin." in path else data, f"{method}Request").pb().FromString(message)
        about = dict(context.invocation_metadata()), context.peer(), arrived, context.time_remaining()
        with self._lock:
            calls = self._calls.setdefault(method, [])
            calls.append(call := Call(method, len(calls), request, len(message), *about))
            return call, self._faults.get(method, lambda _: None)(call) or Fault()

    def _mutate_rows(self, forward, request, fault):
        statuses = {index: (code, fault.message) for index, code in fault.entries.items()}
        for index, entry in enumerate(request.entries):
            if broken := rules.broken_by_entry(entry):
                self.broken_rules.append(broken)
                statuses[index] = StatusCode.INVALID_ARGUMENT, broken
        answers = {
            index: {"code": code.value[0], "message": text} for index, (code, text) in statuses.items()
        }
        if passed := [index for index in range(len(request.entries)) if index not in statuses]:
            rest = type(request)(table_name=request.table_name, entries=[request.entries[i] for i in passed])
            for response in forward(rest.SerializeToString()):
                for entry in _MutateRowsResponse.FromString(response).entries:
                    answers[passed[entry.index]] = entry.status
        entries = [{"index": index, "status": answers[index]} for index in range(len(request.entries))]
        entries = entries[: fault.cut_after]
        # The service may answer in several messages, and in any order.
        for part in filter(None, (entries[1::2], entries[::2])):
            response = _MutateRowsResponse(entries=part)
            if fault.rate_limit:
                period_s, response.rate_limit_info.factor = fault.rate_limit
                response.rate_limit_info.period.FromNanoseconds(int(period_s * 1e9))
            yield response.SerializeToString()

    def _end(self, context, fault):
        if fault.disconnect:
            self._relay.drop_connections()
        if fault.disconnect or fault.silent:
            ended = threading.Event()
            if context.add_callback(ended.set):
                ended.wait()
        elif fault.code != StatusCode.OK:
            context.abort(fault.code, fault.message)


def _first_chunks(responses, count):
    for message in responses:
        if not count:
            break
        response = _ReadRowsResponse.FromString(message)
        del response.chunks[count:]
        count -= len(response.chunks)
        yield response.SerializeToString()
    responses.cancel()


@contextlib.contextmanager
def running_proxy(emulator):
    """Runs a proxy for the emulator at "host:port", and points this process and its children at it."""
    with contextlib.closing(Proxy(emulator)) as proxy, clients_pointed_at(proxy.address):
        yield proxy
