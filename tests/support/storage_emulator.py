"""Starts fake-gcs-server, and reaches its buckets with Google's client and none of Slicebeam's code."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

from tests.support.emulator import ROOT

HOW_TO_GET = "fake-gcs-server was not found. Run `make storage-emulator` (needs Go), or put it on PATH."


def find():
    return shutil.which(str(ROOT / ".tools" / "fake-gcs-server")) or shutil.which("fake-gcs-server")


class Bucket:
    def __init__(self, bucket):
        self._bucket, self.url = bucket, f"gs://{bucket.name}"

    def upload(self, folder, prefix):
        for path in Path(folder).rglob("*"):
            if path.is_file():
                self._bucket.blob(f"{prefix}/{path.relative_to(folder)}").upload_from_filename(path)

    def download(self, prefix, folder):
        for name in self.names(prefix + "/"):
            path = Path(folder, name.removeprefix(prefix + "/"))
            path.parent.mkdir(parents=True, exist_ok=True)
            self._bucket.blob(name).download_to_filename(path)
        return Path(folder)

    def names(self, prefix=""):
        return [blob.name for blob in self._bucket.list_blobs(prefix=prefix)]


class Storage:
    def __init__(self, log):
        from google.auth.credentials import AnonymousCredentials
        from google.cloud import storage

        self._client, self._log = storage.Client("test-project", AnonymousCredentials()), log

    def new_bucket(self):
        return Bucket(self._client.create_bucket(f"b-{uuid.uuid4().hex}"))

    def requests(self):
        """How many the server has answered so far."""
        return self._log.read_text().count("HTTP/1.1")


@contextlib.contextmanager
def running():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url, before = f"http://127.0.0.1:{port}", os.environ.get("STORAGE_EMULATOR_HOST")
    flags = ["-scheme=http", "-host=127.0.0.1", f"-port={port}", "-backend=memory", f"-external-url={url}"]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen([find(), *flags], stdout=log, stderr=log) as process,
    ):
        try:
            while True:
                with socket.socket() as client:
                    if client.connect_ex(("127.0.0.1", port)) == 0:
                        break
                assert process.poll() is None, Path(log.name).read_text()
                time.sleep(0.05)
            os.environ["STORAGE_EMULATOR_HOST"] = url
            yield Storage(Path(log.name))
        finally:
            process.kill()
            os.environ.pop("STORAGE_EMULATOR_HOST", None)
            os.environ.update({"STORAGE_EMULATOR_HOST": before} if before else {})
