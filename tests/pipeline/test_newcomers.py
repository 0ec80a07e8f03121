"""The slips that people make at first, and how reports look in a pipe and on a narrow terminal."""

import contextlib
import io
import os
import re
import subprocess
import sys

import pytest
from rich.console import Console

from slicebeam import JobError
from slicebeam._output import lease
from slicebeam.pipeline import export, load_job
from slicebeam.pipeline._cli.terminal import facts, grid
from tests.support.emulator import ROOT
from tests.support.jobs import Project, slicebeam

RUN, TIME = "20260504T021500Z-0123abcd", "2026-05-04T02:15:00.000Z"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A project whose first export failed, and what its second printed."""
    project = Project(tmp_path_factory.mktemp("newcomer"), queries=[{"source": "trips.csv"}])
    (project.folder / "trips.csv").write_text("id,fare\n1,2.5\n2,\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lease, "new_run_id", lambda: "20200101T000000Z-0123abcd")
        project.refused(2, "--set", "rows.0.key={idd}")
        patch.undo()
        patch.chdir(project.folder)
        return project, project.run("export").stdout


def on_screen(shown, width):
    console = Console(file=io.StringIO(), width=width)
    console.print(shown, crop=False)
    return [line.rstrip() for line in console.file.getvalue().splitlines()]


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("exprot job.yaml", 'Did you mean "export"'),
        ("export job.yaml --dry-run", "slicebeam check"),
        ("export job.yaml --dry_run=true", "slicebeam check"),
        ("check job.yaml --table sqlite:t", "--set table="),
        ("init a.csv b.csv", "glob in quotes"),
        ("check job.yaml --set queries.0.outputs.fare=float64", 'Did you mean "double"'),
        ("get job.yaml 2", "trip_id=1042"),
        ("export trips.csv", "slicebeam init"),
        ("status out", "a folder, not a job file"),
        ("inspect trisp.csv", "no file matches"),
        ("inspect .", "Give one, such as "),
        ("get job.yaml id=2 --set table=sqlite:other", "the one that was exported to"),
        ("verify job.yaml --set table=sqlite:other", "the one that was exported to"),
    ],
)
def test_a_common_slip_gets_the_remedy_that_fits_it(exported, monkeypatch, words, remedy):
    monkeypatch.chdir(exported[0].folder)
    outcome = slicebeam(*words.split())
    assert (outcome.status, remedy in outcome.stderr) == (2, True), outcome.stderr


def test_help_is_also_a_word():
    with pytest.raises(SystemExit, match="0"):
        slicebeam("help", "export")


def test_merge_does_not_call_another_format_a_damaged_checkpoint(exported):
    assert "not an appended-slices file" in slicebeam("merge", exported[0].folder / "trips.csv").stderr


def test_load_job_refuses_keys_for_a_path_and_flags_for_overrides(project):
    with pytest.raises(JobError, match="the job is a dict"):
        load_job(project.keys)
    with pytest.raises(JobError, match="not a mapping"):
        load_job(project.path, ["output=x"])


def test_a_null_is_not_reported_as_a_deletion(exported):
    assert "left empty  1 cell, for nulls" in exported[1]
    assert "deleted" not in exported[1]


def test_status_after_a_whole_export_has_nothing_waiting_and_no_present_failure(exported):
    labels = [line.split("  ")[1] for line in exported[0].run("status").stdout.splitlines()[1:4]]
    assert labels == ["latest run", "each run", "past failures"]


def test_every_report_names_a_table_alike_and_pads_no_line(exported, monkeypatch):
    project, summary = exported
    monkeypatch.chdir(project.folder)
    for report in (summary, project.run("check").stdout, project.run("verify").stdout):
        assert " sqlite:out/table.sqlite\n" in report
        assert " \n" not in report


def test_inspect_reads_a_run_folder_and_spells_types_as_a_job_does(exported):
    (folder,) = (exported[0].output / "runs").iterdir()
    assert ["fare", "double"] in [
        line.split()[:2] for line in slicebeam("inspect", folder).stdout.split("\n")
    ]


def test_a_long_fact_wraps_under_itself_and_keeps_a_path_whole():
    path = "out/runs/a-long-name/data.ckpt"
    shown = on_screen(facts("Done.", {"see": f"the file {path} first"}), 24)
    assert shown == ["Done.", "  see  the file", f"       {path}", "       first"]


@pytest.mark.parametrize("width", [30, 50, 70, 80])
def test_a_table_splits_no_id_or_time_however_narrow_the_terminal(width):
    shown = on_screen(grid(["Run", "Note", "At"], [[RUN, "some words that wrap at spaces", TIME]]), width)
    assert {RUN, TIME, "spaces"} <= set(" ".join(shown).split())
    assert all(len(line) <= width for line in shown if TIME not in line)


def test_tensorflow_loads_in_silence_and_a_warning_does_not_cross_the_progress_bar():
    program = """
import logging
from slicebeam.pipeline import _cli
from slicebeam.pipeline._cli import progress_display
from slicebeam.pipeline._cli.commands import Answer, merge

def run(_):
    with progress_display.progress():
        from slicebeam._base.tensorflow import tf
        logging.getLogger("slicebeam").warning(f"{tf.add(1, 2)} rows")
    return Answer({}, "")

merge.run = run
_cli.program()
"""
    ours, theirs = os.openpty()
    # oneDNN is off by default on some processors, and its line ignores the log level.
    settings = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1", "TF_CPP_MIN_LOG_LEVEL": "0", "TERM": "xterm"}
    command = [sys.executable, "-c", program, "merge", "file"]
    shown = b""
    with subprocess.Popen(command, cwd=ROOT, env=settings, stdout=subprocess.DEVNULL, stderr=theirs):
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while piece := terminal.read(1 << 16):
                shown += piece
    assert b"\x1b[2KWarning: 3 rows\r\n" in shown
    assert not re.search(rb"oneDNN|absl|CUDA|cpu_feature", shown)


@pytest.mark.parametrize(("flags", "remedy"), [(["--dry_run=true"], "slicebeam check"), ("--a=1", "a list")])
def test_beam_flags_from_python_get_the_same_care(exported, flags, remedy):
    with pytest.raises(JobError, match=remedy):
        export(exported[0].folder / "job.yaml", beam_args=flags)


def test_the_folder_of_a_run_is_a_source_of_its_checkpoint(exported):
    (run,) = (exported[0].folder / "out" / "runs").glob("*/manifest.json")
    assert "fare" in slicebeam("init", str(run.parent)).stdout


def test_an_output_folder_with_no_run_is_not_taken_for_data(tmp_path):
    (tmp_path / "state.json").write_text("{}")
    assert "no run has been committed" in slicebeam("inspect", str(tmp_path)).stderr
