"""Runs transforms on FnApiRunner. Beam's default runner would first try to download Prism."""

import pickle
import tempfile
import uuid
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions


def collect(build, *flags, runner="FnApiRunner"):
    """The elements of `build(pipeline)`, in no order. A replayed last bundle gives its elements again."""
    with tempfile.TemporaryDirectory() as folder:
        with beam.Pipeline(runner, PipelineOptions(list(flags))) as pipeline:
            _ = build(pipeline) | "Collect" >> beam.Map(_save, folder)
        return [pickle.loads(path.read_bytes()) for path in Path(folder).iterdir()]


def _save(element, folder):
    Path(folder, uuid.uuid4().hex).write_bytes(pickle.dumps(element))
