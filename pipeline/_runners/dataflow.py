"""Dataflow: what it cannot run is refused before launch, and our package is staged with the graph."""

import math
import os
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.runners.runner import PipelineState
from google.api_core import exceptions

from slicebeam._base import extras, run_warnings
from slicebeam._base.passwords import without_password
from slicebeam._base.text import quote
from slicebeam._storage import filesystem
from slicebeam.bigtable._table.address import is_local
from slicebeam.errors import Error, JobError
from slicebeam.pipeline._config.job import Job
from slicebeam.pipeline._config.places import output_folder, table_url
from slicebeam.pipeline._planning import queries
from slicebeam.pipeline._planning.disk import DiskRoom
from slicebeam.pipeline._runners.beam_runner import BeamRunner, brief
from slicebeam.pipeline._runners.dataflow_wheel import build_wheel

_FIRST_POLL_S, _LONGEST_POLL_S = 0.2, 10.0
# A worker's disk with Dataflow Shuffle, and our guess at what its system and its containers take of that.
_DEFAULT_DISK_GB, _SYSTEM_DISK_GB = 25, 20


class Dataflow(BeamRunner):
    shows_failure = True

    def check(self, job: Job, reads_sources: bool, waits: bool) -> None:
        _check_job(job, reads_sources)
        known = self._known
        for flag in ("project", "region", "temp_location"):
            if not getattr(known, flag):
                raise JobError(f"--runner=DataflowRunner needs --{flag}.\nAdd it.")
        if known.streaming:
            raise JobError("--streaming does not suit this job.\nLeave it out.")
        if known.template_location and waits:
            raise JobError(
                "--template_location starts no job to wait for.\nLeave it out, or use export --no-wait."
            )
        for flag in ("setup_file", "requirements_file"):
            _check_file(flag, getattr(known, flag))
        for package in known.extra_packages or ():
            _check_file("extra_package", package)
        options = PipelineOptions(self._flags)
        validator, cloud = (
            PipelineOptionsValidator(options, self._remote),
            options.view_as(GoogleCloudOptions),
        )
        cloud.dataflow_endpoint = None  # Left to Beam, which allows a local one only at launch.
        if problems := validator.validate_cloud_options(cloud):
            raise JobError(f"{problems[0]}\nCorrect this flag of Beam's.")
        # Beam would swap a bad location for the other one, or create a bucket of its own.
        for flag in ("temp_location", "staging_location"):
            if (location := getattr(known, flag)) is not None:
                _check_location(flag, location, not validator.validate_gcs_path(cloud, flag))

    @property
    def is_template(self) -> bool:
        return bool(self._known.template_location)

    @property
    def disk_room(self) -> DiskRoom:
        def remedy(needed: int) -> str:
            gigabytes = math.ceil(needed / 1e9) + _SYSTEM_DISK_GB
            return f"Pass --disk_size_gb={gigabytes}, or more if a worker has several cores."

        free_gb = max((self._known.disk_size_gb or _DEFAULT_DISK_GB) - _SYSTEM_DISK_GB, 0)
        return DiskRoom(free_gb * 10**9, "a worker of Dataflow's may have only", remedy)

    def _submit(self, build: Callable[[beam.Pipeline], None], flags: Sequence[str]) -> Any:
        known = self._known
        self.job = {"job_id": None, "job_url": None}
        vars(self._remote).pop("job", None)
        with tempfile.TemporaryDirectory(prefix="slicebeam-") as folder:
            # First, since the user's own packages may depend on it.
            ours = f"--extra_package={build_wheel(folder, extras.used)}"
            staging = f"--staging_location={known.staging_location or known.temp_location}"
            result = super()._submit(build, [ours, *flags, staging])
        if result.has_job:
            url = f"https://console.cloud.google.com/dataflow/jobs/{known.region}/{result.job_id()}"
            self.job = {"job_id": result.job_id(), "job_url": f"{url}?project={known.project}"}
            print("Dataflow job {job_id}: {job_url}".format(**self.job), file=sys.stderr, flush=True)
        return result

    def _not_submitted(self, error: Exception) -> Error:
        if isinstance(error, exceptions.ClientError) and error.code not in (408, 409, 429, 499):
            return JobError(
                f"Dataflow refused the job: {brief(error)}.\nCheck the flags, and the roles in docs/dataflow.md."
            )
        # Beam describes the workers last, just before it sends the request, whose answer may have been lost.
        described = getattr(self._remote, "job", None)
        if described and described.proto.environment.worker_pools and not self.is_template:
            self.may_be_running = not isinstance(error, exceptions.ClientError)
        return self._lost(error) if self.may_be_running else super()._not_submitted(error)

    def _wait(self, result: Any) -> None:
        # Beam's own wait polls in a thread, which prints a traceback when it loses contact.
        pause_s = _FIRST_POLL_S
        while not PipelineState.is_terminal(state := result.state):
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_POLL_S)
        if state != PipelineState.DONE:
            raise RuntimeError(f"its state is {state}")


def _check_job(job: Job, reads_sources: bool) -> None:
    unseen = "is on this machine, where Dataflow's workers cannot reach it"
    if not filesystem.is_remote(output := output_folder(job)):
        raise job._file.error(("output",), f"{output} {unseen}.\nUse a gs:// folder.")
    if is_local(table_url(job) or ""):
        raise job._file.error(("table",), f"a SQLite table {unseen}.\nUse a bigtable:// table.")
    for query in queries.read_queries(job) if reads_sources else ():
        source = job._file.resolve(query.selector.collection_uri)
        if query.spec.source in job._frames:  # It is copied into the output folder.
            continue
        if not filesystem.is_remote(source):
            if (found := queries.find_inputs(job, query, may_be_empty=True)).is_local:
                what = "Write its rows as Parquet" if query.spec.sql else "Copy the files"
                raise job._file.error(query.location, f"{found.address} {unseen}.\n{what} to a gs:// folder.")
        elif query.spec.sql and (shown := without_password(source)) != source:
            run_warnings.warn(
                f"The password of {shown} goes to the workers within the job's graph, which anyone who can view "
                "the job or its staging folder can read. See docs/databases.md."
            )
        for path in map(job._file.resolve, (query.spec.labels or {}).values()):
            if not filesystem.is_remote(path):
                raise job._file.error(query.location, f"{path} {unseen}.\nCopy it to a gs:// folder.")


def _check_file(flag: str, path: str | None) -> None:
    if path is not None and not filesystem.is_remote(path) and not os.path.isfile(path):
        raise JobError(f"--{flag} {quote(path)}: there is no such file.\nCheck the path.")


def _check_location(flag: str, location: str, is_well_formed: bool) -> None:
    if not is_well_formed or not location.startswith("gs://"):
        raise JobError(
            f"--{flag} {quote(location)}: this is not a Cloud Storage folder.\nGive it as gs://BUCKET/FOLDER."
        )
    try:
        filesystem.list_tree(filesystem.join(location, uuid.uuid4().hex))
    except JobError as error:
        raise JobError(
            f"--{flag} {quote(location)}: its bucket is missing, or closed to this user.\n"
            "Create the bucket, or give this user access to it."
        ) from error
