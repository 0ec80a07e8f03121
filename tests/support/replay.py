"""Runs a staged pipeline.pb as Dataflow's workers would. As a script, it needs nothing of the checkout."""

import sys

from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import fn_runner


def replay(staged):
    pipeline = beam_runner_api_pb2.Pipeline.FromString(staged)
    for environment in pipeline.components.environments.values():
        environment.urn, environment.payload = "beam:env:embedded_python:v1", b""
        del environment.dependencies[:]
    return fn_runner.FnApiRunner().run_via_runner_api(
        pipeline, fn_runner.pipeline_options.PipelineOptions([])
    )


if __name__ == "__main__":
    import slicebeam

    assert slicebeam.__file__.startswith(sys.prefix), slicebeam.__file__
    replay(sys.stdin.buffer.read())
