"""The benchmarks at a tiny size, for their own checks of the outputs. Nothing here looks at a time."""

import importlib

import pytest

from benchmarks import sink
from benchmarks.harness import Bench, Comparison


@pytest.mark.parametrize(
    ("name", "lines"), [("tensors", 6), ("sources", 5), ("expressions", 3), ("sink", 2), ("reader", 2)]
)
def test_both_sides_give_the_same_output(emulator, tmp_path, monkeypatch, name, lines):
    monkeypatch.setattr(sink, "java_command", lambda *_: None)
    benchmark = importlib.import_module(f"benchmarks.{name}")
    assert len(list(benchmark.run(Bench(tmp_path, scale=0.001, repeats=1)))) == lines


def test_one_lost_request_ends_the_benchmark(emulator, tmp_path, monkeypatch):
    replay = sink.replay
    monkeypatch.setattr(sink, "java_command", lambda *_: None)
    monkeypatch.setattr(sink, "replay", lambda requests: replay(requests[1:]))
    with pytest.raises(SystemExit, match="tables differ"):
        list(sink.run(Bench(tmp_path, scale=0.003, repeats=1)))


@pytest.mark.parametrize(
    ("ours", "target", "cells"),
    [
        (2, {"times_less": 5}, ["5.00x less", "5x less", "met"]),
        (3, {"times_less": 5}, ["3.33x less", "5x less", "missed"]),
        (12, {"times_less": 1}, ["1.20x", "less", "missed"]),
        (15, {"at_most": 1.5}, ["1.50x", "at most 1.5x", "met"]),
        (16, {"at_most": 1.5}, ["1.60x", "at most 1.5x", "missed"]),
    ],
)
def test_a_line_says_whether_its_target_is_met(ours, target, cells):
    assert Comparison("work", "peer", "s", ours, 10, **target).cells()[-3:] == cells
