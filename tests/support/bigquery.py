"""A loopback server of BigQuery's Storage Read API, built from Google's protos. It keeps the rules that they state."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from unittest import mock

import grpc
import pyarrow as pa
from google.cloud.bigquery_storage_v1 import types

URL = "bigquery://shop/sales/users"
_PATH = "projects/shop/datasets/sales/tables/users"


class BigQuery:
    def __init__(self):
        self.versions, self.streams, self.message_rows = [], 3, 4
        self.tells_time = True
        # What was asked: the requests for sessions, and each read's stream number and offset.
        self.sessions, self.reads = [], []
        # Each is called with the context, the stream's number and the offset, before a message is sent.
        self.before_message = lambda context, stream, offset: None
        self.before_session = lambda context: None
        self.miscount = 0
        self._streams = {}

    def store(self, table):
        """From now on, the table has these rows."""
        self.versions.append((datetime.now(UTC), table))
        return {"source": URL}

    def create_read_session(self, request, context):
        self.sessions.append(request)
        self.before_session(context)
        asked = request.read_session
        if asked.table != _PATH:
            context.abort(grpc.StatusCode.NOT_FOUND, f"Not found: Table {asked.table}")
        if asked.data_format != types.DataFormat.ARROW:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "Only Arrow is served")
        at = asked.table_modifiers.snapshot_time or datetime.now(UTC)
        table = [table for since, table in self.versions if since <= at][-1]
        if fields := set(asked.read_options.selected_fields):
            if fields - set(table.column_names):
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, "Some selected fields do not exist")
            table = table.select([name for name in table.column_names if name in fields])
        name = f"{request.parent}/locations/us/sessions/{len(self.sessions)}"
        count = min(self.streams, request.max_stream_count or self.streams, len(table))
        streams = {
            f"{name}/streams/{number}": table[
                len(table) * number // count : len(table) * (number + 1) // count
            ]
            for number in range(count)
        }
        self._streams |= streams
        return types.ReadSession(
            name=name,
            table=asked.table,
            table_modifiers={"snapshot_time": at} if self.tells_time else None,
            arrow_schema={"serialized_schema": table.schema.serialize().to_pybytes()},
            streams=[{"name": one} for one in streams],
            estimated_total_bytes_scanned=table.nbytes,
        )

    def read_rows(self, request, context):
        table, number = self._streams[request.read_stream], int(request.read_stream.rpartition("/")[2])
        self.reads.append((number, request.offset))
        for offset in range(request.offset, len(table), self.message_rows):
            self.before_message(context, number, offset)
            batch = pa.concat_batches(table.slice(offset, self.message_rows).to_batches())
            schema = {"serialized_schema": table.schema.serialize().to_pybytes()}
            yield types.ReadRowsResponse(
                arrow_schema=schema if offset == request.offset else None,
                arrow_record_batch={"serialized_record_batch": batch.serialize().to_pybytes()},
                row_count=len(batch) + self.miscount,
            )


@contextlib.contextmanager
def running():
    """Yields the server, which BIGQUERY_STORAGE_EMULATOR_HOST names meanwhile."""
    service = BigQuery()
    methods = {
        "CreateReadSession": grpc.unary_unary_rpc_method_handler(
            service.create_read_session,
            types.CreateReadSessionRequest.deserialize,
            types.ReadSession.serialize,
        ),
        "ReadRows": grpc.unary_stream_rpc_method_handler(
            service.read_rows, types.ReadRowsRequest.deserialize, types.ReadRowsResponse.serialize
        ),
    }
    handler = grpc.method_handlers_generic_handler("google.cloud.bigquery.storage.v1.BigQueryRead", methods)
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        with mock.patch.dict(os.environ, BIGQUERY_STORAGE_EMULATOR_HOST=address):
            yield service
    finally:
        server.stop(None).wait()
