"""Beam's flags, and the runner that they choose."""

import argparse
import difflib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import apache_beam as beam
from apache_beam.options import pipeline_options
from apache_beam.portability.api import beam_provision_api_pb2
from apache_beam.runners.portability.fn_api_runner import fn_runner
from apache_beam.runners.portability.portable_runner import JobServiceHandle
from apache_beam.runners.runner import PipelineState, create_runner

from slicebeam._base import run_warnings
from slicebeam._base.text import quote
from slicebeam.errors import Error, JobError, UnavailableError
from slicebeam.pipeline._config.job import Job
from slicebeam.pipeline._planning.disk import DiskRoom

# Beam's DirectRunner would first try to download Prism.
_LOCAL_RUNNERS = {"", "direct", "directrunner", "fnapirunner", "switchingdirectrunner"}
# More would add memory and no speed.
_MAX_THREADS = 4


class _FlagParser(pipeline_options._BeamArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise JobError(f"{message}.\nCorrect this flag of Beam's.")


class _LocalOptions(pipeline_options.PipelineOptions):
    """Beam asks for hundreds of views while it builds a graph, and parses the flags anew for each."""

    def __init__(self, flags: Sequence[str] | None = None) -> None:
        super().__init__(flags)
        self.__dict__["_views"] = {}

    def view_as(self, cls: type) -> Any:
        if cls not in self._views:
            self._views[cls] = super().view_as(cls)
        return self._views[cls]


class BeamRunner:
    """Checks Beam's flags at once, and later runs a graph with them."""

    # Whether an error of ours should fail the runner's job too. Some runners would hang, or retry for ever.
    shows_failure = False

    def __init__(self, flags: Sequence[str] = (), own_flags: Sequence[str] = ()) -> None:
        self._flags, name = list(flags), runner_name(flags)
        self.may_be_running = False
        # What the manifest says of the runner's latest job.
        self.job: dict[str, str | None] = {}
        self.is_local = name.lower() in _LOCAL_RUNNERS
        try:
            # Before the flags are checked, since importing a runner may add some.
            self._remote = None if self.is_local else create_runner(name)
        except (ValueError, ImportError, AttributeError) as error:
            raise JobError(f"--runner {quote(name)} cannot be used: {error}\nCheck its name.") from error
        self._known = _parse_flags(self._flags, own_flags)

    def check(self, job: Job, reads_sources: bool, waits: bool) -> None:
        """Refuses what this runner cannot do, before the output is touched."""
        if not waits:
            raise JobError(
                "--no-wait: on this runner the job needs its launcher.\n"
                "Leave it out, or add --runner=DataflowRunner."
            )

    @property
    def is_template(self) -> bool:
        """Whether a graph is only saved, for the service to start. There must then be exactly one."""
        return False

    @property
    def disk_room(self) -> DiskRoom | None:
        """None where the workers' disks are not known."""
        return None

    def launch(self, build: Callable[[beam.Pipeline], None]) -> Any:
        result = self._submit(build, self._flags + self._default_flags())
        self.may_be_running = not self.is_local
        return result

    def run(self, build: Callable[[beam.Pipeline], None]) -> Error | None:
        """Returns how a remote runner says that the job has failed. The job's own outcome may say more."""
        result = self.launch(build)
        failure = None
        try:
            with _interrupts_unwrapped():
                self._wait(result)
        except (KeyboardInterrupt, SystemExit):
            self.may_be_running = False
            with suppress(Exception):  # It has lost its hold by then, so it stops by itself too.
                result.cancel()
            raise
        except Exception as error:
            if self.is_local:
                raise
            if not _has_ended(result):
                raise self._lost(error) from error
            failure = UnavailableError(
                f"The job has failed: {brief(error)}.\nSee {self._log}, and run again."
            )
        self.may_be_running = False
        return failure

    def _submit(self, build: Callable[[beam.Pipeline], None], flags: Sequence[str]) -> Any:
        options = (_LocalOptions if self.is_local else pipeline_options.PipelineOptions)(list(flags))
        try:
            pipeline = beam.Pipeline(self._remote or _local_runner(options), options)
        except ValueError as error:
            raise JobError(f"{error}\nCorrect these flags of Beam's.") from error
        build(pipeline)
        try:
            with _interrupts_unwrapped():
                return pipeline.run()
        except Exception as error:
            if self.is_local:
                raise
            raise self._not_submitted(error) from error

    def _wait(self, result: Any) -> None:
        result.wait_until_finish()

    def _not_submitted(self, error: Exception) -> Error:
        return UnavailableError(
            f"The job could not be started: {brief(error)}.\nCheck the runner and its flags, and run again."
        )

    def _lost(self, error: Exception) -> Error:
        return UnavailableError(
            f"Contact with the job is lost: {brief(error)}.\nIt may still be running, and keeps its hold on "
            f"the output until that lapses. See {self._log}, and `slicebeam status`."
        )

    @property
    def _log(self) -> str:
        return self.job.get("job_url") or "the runner's log"

    def _default_flags(self) -> list[str]:
        if not self.is_local:
            return []
        given = {flag.partition("=")[0] for flag in self._flags}
        workers = self._known.direct_num_workers
        if "--direct_num_workers" not in given:
            parallel = self._known.direct_running_mode != "in_memory"
            workers = min(os.cpu_count() or 1, _MAX_THREADS) if parallel else 1
        threads = workers != 1 and "--direct_running_mode" not in given
        return [f"--direct_num_workers={workers}"] + ["--direct_running_mode=multi_threading"] * threads


@contextmanager
def _interrupts_unwrapped() -> Iterator[None]:
    """Beam turns a KeyboardInterrupt or a SystemExit within a step into a RuntimeError, or rewords it."""
    already_handled = sys.exception()
    try:
        yield
    except BaseException as error:
        interrupt: BaseException | None = None
        cause: BaseException | None = error
        while cause is not None and cause is not already_handled:
            interrupt = cause if isinstance(cause, KeyboardInterrupt | SystemExit) else interrupt
            cause = cause.__context__
        if interrupt is None or interrupt is error:
            raise
        raise interrupt from None


def runner_name(flags: Sequence[str]) -> str:
    chooser = _FlagParser(add_help=False, allow_abbrev=False)
    chooser.add_argument("--runner", default="")
    return chooser.parse_known_args(flags)[0].runner


def brief(error: Exception) -> str:
    """Its last line, since a runner's message may hold a worker's whole traceback."""
    return (str(error).strip() or type(error).__name__).splitlines()[-1][:500].rstrip(".")


def _has_ended(result: Any) -> bool:
    with suppress(Exception):
        return PipelineState.is_terminal(result.state)
    return False


def _parse_flags(flags: Sequence[str], own_flags: Sequence[str]) -> argparse.Namespace:
    """Beam only warns of a flag that it does not know, and would run without it."""
    parser = _FlagParser(add_help=False, allow_abbrev=False)
    for group in {str(group): group for group in pipeline_options.PipelineOptions.__subclasses__()}.values():
        group._add_argparse_args(parser)
    known, unknown = parser.parse_known_args(flags)
    if unknown and known.template_location:  # Google's launcher adds flags, and does not document which.
        run_warnings.log([f"These flags are not Slicebeam's or Beam's, and are ignored: {' '.join(unknown)}"])
    elif unknown:
        flag = unknown[0].partition("=")[0]
        nearest = difflib.get_close_matches(
            flag, [*own_flags, *parser._option_string_actions], n=1, cutoff=0.7
        )
        remedy = f"Did you mean {nearest[0]}?" if nearest else "See --help."
        raise JobError(f"{quote(flag)} is not a flag of Slicebeam's or of Beam's.\n{remedy}")
    if known.dry_run:  # Only Dataflow heeds it, and any other runner would write.
        raise JobError("--dry_run does not suit this job.\nFor a dry run, use `slicebeam check`.")
    return known


def _local_runner(options: pipeline_options.PipelineOptions) -> fn_runner.FnApiRunner:
    # Without this, worker processes start with no options.
    given = JobServiceHandle.encode_pipeline_options(options.get_all_options(drop_default=True))
    provision = beam_provision_api_pb2.ProvisionInfo(pipeline_options=given)
    return fn_runner.FnApiRunner(provision_info=fn_runner.ExtendedProvisionInfo(provision))
