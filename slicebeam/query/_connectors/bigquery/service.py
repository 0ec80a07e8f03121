"""The two calls of the Storage Read API, through Google's client, and their errors as ours."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import grpc
import pyarrow as pa
from google.api_core import exceptions, retry
from google.auth.exceptions import GoogleAuthError
from google.cloud.bigquery_storage_v1 import BigQueryReadClient, types
from google.cloud.bigquery_storage_v1.services.big_query_read.transports import BigQueryReadGrpcTransport

from slicebeam._base.google_auth import is_passing
from slicebeam._base.lasting import LastingError
from slicebeam._base.text import one_line
from slicebeam.errors import DataError, Error, JobError, UnavailableError

# How long a call is tried again while no row arrives. The client's default for a stream is a day.
_PATIENCE_S = 60.0
_PASSING = (exceptions.ServiceUnavailable, exceptions.DeadlineExceeded, exceptions.Unknown)
_ROLES = "It needs roles/bigquery.dataViewer on the table, and roles/bigquery.readSessionUser on the billing project."
_SIGN_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."


@dataclass(frozen=True)
class Table:
    # Names it in messages.
    place: str
    path: str
    billing_project: str

    def new_session(self, at: datetime | None, fields: Sequence[str], most_streams: int) -> Any:
        """No `fields` are all of them. With 0 for `most_streams`, the service chooses."""
        session = types.ReadSession(table=self.path, data_format=types.DataFormat.ARROW)
        if at:
            session.table_modifiers = types.ReadSession.TableModifiers(snapshot_time=at)
        if fields:
            session.read_options = types.ReadSession.TableReadOptions(selected_fields=fields)
        with self._client(is_reading=False) as client:
            return client.create_read_session(
                parent=f"projects/{self.billing_project}",
                read_session=session,
                max_stream_count=most_streams,
                retry=_retry(),
            )

    def read_stream(self, name: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """After a break, the client asks again from the row that it has reached."""
        with self._client(is_reading=True) as client:
            for message in client.read_rows(name, retry=_retry()):
                data = message.arrow_record_batch.serialized_record_batch
                if not data and not message.row_count:
                    continue
                try:
                    batch = pa.ipc.read_record_batch(pa.py_buffer(data), schema)
                    batch.validate()
                except (pa.ArrowException, OSError, EOFError) as error:
                    raise self._garbled(str(error)) from error
                # The client resumes by this count, so a wrong one would lose or repeat rows.
                if len(batch) != message.row_count:
                    raise self._garbled(f"{len(batch):,} rows where {message.row_count:,} are announced")
                yield batch

    @contextmanager
    def _client(self, is_reading: bool) -> Iterator[Any]:
        try:
            transport = None
            if emulator := os.environ.get("BIGQUERY_STORAGE_EMULATOR_HOST"):
                channel = grpc.insecure_channel(emulator, [("grpc.max_receive_message_length", -1)])
                transport = BigQueryReadGrpcTransport(channel=channel)
            # Closing it also ends a stream that was left early.
            with BigQueryReadClient(transport=transport) as client:
                yield client
        except GoogleAuthError as error:
            if is_passing(error):
                raise UnavailableError(
                    f"{self.place}: signing in to Google failed ({one_line(error)}).\nRun again later."
                ) from error
            raise JobError(
                f"{self.place}: there are no usable Google credentials ({one_line(error)}).\n{_SIGN_IN}"
            ) from error
        except exceptions.RetryError as error:
            raise self._failed(error.cause, is_reading) from error
        except exceptions.GoogleAPICallError as error:
            raise self._failed(error, is_reading) from error

    def _failed(self, error: Exception, is_reading: bool) -> Error:
        cause = one_line(getattr(error, "message", error))
        if isinstance(error, exceptions.Forbidden | exceptions.Unauthorized):
            remedy = _ROLES if isinstance(error, exceptions.Forbidden) else _SIGN_IN
            return JobError(f"{self.place}: BigQuery refuses this account ({cause}).\n{remedy}")
        if not isinstance(error, exceptions.BadRequest | exceptions.NotFound):
            return UnavailableError(f"{self.place}: the read broke off ({cause}).\nRun again later.")
        if is_reading:
            return LastingError(
                f"{self.place}: the read session has ended ({cause}).\n"
                "Run again. A session lasts six hours, so a larger table needs more workers."
            )
        return JobError(
            f"{self.place}: BigQuery cannot read this ({cause}).\n"
            "Check the name. It must be a table: store a view's or a query's result as one first."
        )

    def _garbled(self, cause: str) -> Error:
        return DataError(f"{self.place}: BigQuery sent a damaged batch ({one_line(cause)}).\nRun again.")


def _retry() -> Any:
    return retry.Retry(retry.if_exception_type(*_PASSING), initial=0.1, maximum=10, timeout=_PATIENCE_S)
