"""A Bigtable that acknowledges every row and keeps none, for loads that the emulator could not hold in memory."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.cloud.bigtable_admin_v2.types import Table
from google.cloud.bigtable_v2.types import MutateRowsResponse, ReadRowsRequest, ReadRowsResponse

from tests.support.emulator import clients_pointed_at

# Of every row that it is sent.
KEY_PREFIX = b"trip#"
QUALIFIERS = (b"fare", b"miles", b"seconds", b"shared", b"zone")


@functools.cache
def _all_written(rows: int) -> bytes:
    entries = [{"index": index, "status": {}} for index in range(rows)]
    return MutateRowsResponse.pb()(entries=entries).SerializeToString()


@functools.cache
def _entry(index: int, is_written: bool) -> bytes:
    status = {} if is_written else {"code": grpc.StatusCode.RESOURCE_EXHAUSTED.value[0]}
    return MutateRowsResponse.pb()(entries=[{"index": index, "status": status}]).SerializeToString()


@contextlib.contextmanager
def acknowledging(
    admit: Callable[[int], int | None] = lambda rows: rows, in_each_key: bytes = KEY_PREFIX, family: str = "f"
) -> Iterator[list[int]]:
    """Points this process and its children at it. Every table has this family. Yields each request's rows.

    `admit` says how many of a request's rows are written. The rest fail, and with None the whole call does.
    """
    counts: list[int] = []

    def mutate_rows(request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        # Parsing it would cost more than making it, and the client would wait for us.
        counts.append(rows := request.count(in_each_key))
        written = admit(rows)
        if written is None:
            context.abort(grpc.StatusCode.UNAVAILABLE, "overloaded")
        elif written == rows:
            yield _all_written(rows)
        else:
            yield b"".join(_entry(index, index < written) for index in range(rows))

    def read_rows(request: bytes, _: object) -> Iterator[bytes]:
        # A snapshot run looks up a few rows, and goes on if their cells are there.
        cells = [{"family_name": {"value": "f"}, "qualifier": {"value": name}} for name in QUALIFIERS]
        cells[-1]["commit_row"] = True
        chunks = [
            {"row_key": key, **cell}
            for key in ReadRowsRequest.pb().FromString(request).rows.row_keys
            for cell in cells
        ]
        yield ReadRowsResponse.pb()(chunks=chunks).SerializeToString()

    table = Table.pb()(column_families={family: {}}).SerializeToString()
    server = grpc.server(ThreadPoolExecutor(4), options=[("grpc.max_receive_message_length", -1)])
    server.add_registered_method_handlers(
        "google.bigtable.v2.Bigtable",
        {
            "MutateRows": grpc.unary_stream_rpc_method_handler(mutate_rows),
            "ReadRows": grpc.unary_stream_rpc_method_handler(read_rows),
        },
    )
    server.add_registered_method_handlers(
        "google.bigtable.admin.v2.BigtableTableAdmin",
        {"GetTable": grpc.unary_unary_rpc_method_handler(lambda *_: table)},
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        with clients_pointed_at(f"127.0.0.1:{port}"):
            yield counts
    finally:
        server.stop(None)
