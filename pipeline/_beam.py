"""Beam's flags, and the runner that they choose."""

import argparse
import difflib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

import apache_beam as beam
from apache_beam.options import pipeline_options
from apache_beam.portability.api import beam_provision_api_pb2
from apache_beam.runners.portability.fn_api_runner import fn_runner
from apache_beam.runners.portability.portable_runner import JobServiceHandle
from apache_beam.runners.runner import create_runner

from slicebeam._text import quote
from slicebeam.errors import JobError

# Beam's DirectRunner would first try to download Prism.
_LOCAL_RUNNERS = {"", "direct", "directrunner", "fnapirunner", "switchingdirectrunner"}
# Below this, starting worker threads costs more than they gain.
_THREADED_INPUT_BYTES = 64 << 20
# Threads overlap only in NumPy, Arrow and waiting, so more of them would add memory and no speed.
_MAX_THREADS = 4


class _FlagParser(pipeline_options._BeamArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise JobError(f"{message}.\nCorrect this flag of Beam's.")


class BeamRunner:
    """Checks Beam's flags at once, and later runs a graph with them."""

    def __init__(self, flags: Sequence[str] = (), own_flags: Sequence[str] = ()) -> None:
        self._flags = list(flags)
        chooser = _FlagParser(add_help=False, allow_abbrev=False)
        chooser.add_argument("--runner", default="")
        name = chooser.parse_known_args(self._flags)[0].runner
        self.is_local = name.lower() in _LOCAL_RUNNERS
        try:
            # Before the flags are checked, since importing a runner may add some.
            self._remote = None if self.is_local else create_runner(name)
        except (ValueError, ImportError, AttributeError) as error:
            raise JobError(f"--runner {quote(name)} cannot be used: {error}\nCheck its name.") from error
        self._known = _parse_flags(self._flags, own_flags)

    def run(self, build: Callable[[beam.Pipeline], None], input_bytes: int) -> None:
        options = pipeline_options.PipelineOptions(self._flags + self._default_flags(input_bytes))
        try:
            pipeline = beam.Pipeline(self._remote or _local_runner(options), options)
        except ValueError as error:
            raise JobError(f"{error}\nCorrect these flags of Beam's.") from error
        build(pipeline)
        result = pipeline.run()
        try:
            result.wait_until_finish()
        except KeyboardInterrupt:
            with suppress(Exception):  # It has lost its hold by then, so it stops by itself too.
                result.cancel()
            raise

    def _default_flags(self, input_bytes: int) -> list[str]:
        if not self.is_local:
            return []
        given = {flag.partition("=")[0] for flag in self._flags}
        workers = self._known.direct_num_workers
        if "--direct_num_workers" not in given:
            if "--direct_running_mode" in given:
                parallel = self._known.direct_running_mode != "in_memory"
            else:
                parallel = input_bytes >= _THREADED_INPUT_BYTES
            workers = min(os.cpu_count() or 1, _MAX_THREADS) if parallel else 1
        threads = workers != 1 and "--direct_running_mode" not in given
        return [f"--direct_num_workers={workers}"] + ["--direct_running_mode=multi_threading"] * threads


def _parse_flags(flags: Sequence[str], own_flags: Sequence[str]) -> argparse.Namespace:
    """Beam only warns of a flag that it does not know, and would run without it."""
    parser = _FlagParser(add_help=False, allow_abbrev=False)
    for group in {str(group): group for group in pipeline_options.PipelineOptions.__subclasses__()}.values():
        group._add_argparse_args(parser)
    known, unknown = parser.parse_known_args(flags)
    if unknown:
        flag = unknown[0].partition("=")[0]
        nearest = difflib.get_close_matches(
            flag, [*own_flags, *parser._option_string_actions], n=1, cutoff=0.7
        )
        remedy = f"Did you mean {nearest[0]}?" if nearest else "See --help."
        raise JobError(f"{quote(flag)} is not a flag of Slicebeam's or of Beam's.\n{remedy}")
    return known


def _local_runner(options: pipeline_options.PipelineOptions) -> fn_runner.FnApiRunner:
    # Without this, worker processes start with no options.
    given = JobServiceHandle.encode_pipeline_options(options.get_all_options(drop_default=True))
    provision = beam_provision_api_pb2.ProvisionInfo(pipeline_options=given)
    return fn_runner.FnApiRunner(provision_info=fn_runner.ExtendedProvisionInfo(provision))
