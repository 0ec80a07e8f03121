"""The table that the benchmarks write, and a way to tell that two of them are equal."""

import contextlib
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from google.cloud.bigtable_v2.types import ReadRowsRequest, ReadRowsResponse

from benchmarks.harness import ROOT, Cost, measure
from tests.support.emulator import create_table, running_emulator

URL, NAME = "bigtable://p/i/t", "projects/p/instances/i/tables/t"
KEY, FAMILY = "trip#{id:010d}", "f"
AS_OF, AS_OF_MS = "2026-01-01T00:00:00Z", 1_767_225_600_000


class Content(NamedTuple):
    cells: int
    digest: str


@contextlib.contextmanager
def empty_table() -> Iterator[None]:
    """In an emulator of its own, since one slows down as it fills."""
    with running_emulator():
        create_table(URL, [FAMILY])
        yield


def channel() -> grpc.Channel:
    options = [("SingleThreadedUnaryStream", 1), ("grpc.max_receive_message_length", -1)]
    return grpc.insecure_channel(os.environ["BIGTABLE_EMULATOR_HOST"], options)


def content() -> Content:
    """Hashes the emulator's answer to a read of everything: each key, column, timestamp and value, in order."""
    cells, digest = 0, hashlib.sha256()
    with channel() as connection:
        read_rows = connection.unary_stream("/google.bigtable.v2.Bigtable/ReadRows")
        for response in read_rows(ReadRowsRequest.serialize(ReadRowsRequest(table_name=NAME))):
            cells += len(ReadRowsResponse.pb().FromString(response).chunks)
            digest.update(response)
    return Content(cells, digest.hexdigest())


def write_job(folder: Path, query: dict[str, Any], table: str = URL) -> Path:
    job = {"queries": [query], "output": "out", "table": table, "rows": [{"key": KEY, "family": FAMILY}]}
    folder.mkdir(exist_ok=True)
    (folder / "job.yaml").write_text(json.dumps(job))
    return folder / "job.yaml"


def slicebeam(*arguments: str | Path) -> Cost:
    return measure([sys.executable, ROOT / "run.py", *arguments])


def export(job: Path, *flags: str) -> Cost:
    """With an empty output folder."""
    shutil.rmtree(job.parent / "out", ignore_errors=True)
    return slicebeam("export", job, "--as-of", AS_OF, *flags)
