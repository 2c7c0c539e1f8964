"""A snapshot depends on its trace alone: not on how the work was parted, nor on Python's hashing."""

import pytest

import tracediff
from tests.builder import Builder
from tests.command import cli_process
from tests.test_properties import random_trace
from tracediff.attribute import batches, idle
from tracediff.snapshot import build
from tracediff.snapshot.store import to_text


def in_small_batches(monkeypatch, rows):
    for module in (batches, idle):
        monkeypatch.setattr(module, "ROWS_A_BATCH", rows)


@pytest.mark.parametrize("seed", range(6))
def test_batches_change_nothing(snap, monkeypatch, seed):
    whole = to_text(snap(random_trace(seed)))
    in_small_batches(monkeypatch, 40)
    assert to_text(snap(random_trace(seed))) == whole


@pytest.mark.parametrize("seed", range(6))
def test_a_second_thread_changes_nothing(tmp_path, monkeypatch, seed):
    path = random_trace(seed).write(tmp_path / "trace.json")
    monkeypatch.setattr(build, "ROWS_IN_THREADS", range(10**6))
    alone, in_threads = (tracediff.load(path, tracediff.ReadOptions(jobs=jobs)) for jobs in (1, 2))
    assert to_text(in_threads) == to_text(alone)


def test_a_wait_for_requests_is_judged_against_the_steps_of_all_batches(snap, monkeypatch):
    """Alone, each prefill's pause of 8 ms would be a wait. Beside decodes that pause 2 ms, only 50 ms is."""
    trace = Builder(tick=0.001)
    for mark, pause_us in [("DECODE bs=2", 2000)] * 4 + [
        ("EXTEND bs=1 toks=64", us) for us in (8000, 50_000)
    ]:
        trace.idle(pause_us)
        with trace.step(f"step[{mark}]"):
            trace.kernel("toy_gemm", 100)
    in_small_batches(monkeypatch, 1)
    rows = [row for table in snap(trace).tables if table.phase == "prefill" for row in table.idle]
    by_reason = {name: sum(row.total for row in rows if row.name == name) for name in ("python", "no_work")}
    assert by_reason == pytest.approx({"python": 8000, "no_work": 50_000}, abs=1)


def test_a_text_that_is_both_a_path_and_a_module_has_one_key(tmp_path):
    trace, name = Builder(), "ARecursiveBlockWithALongName"
    with trace.step():
        for _ in range(2):
            with trace.module(name):
                trace.kernel("rmsnorm", 10)
                with trace.module(name), trace.module(name):
                    trace.kernel("toy_gemm", 10)
                trace.kernel("silu", 10)
    path = trace.write(tmp_path / "trace.json")
    written = set()
    for seed in "123":
        assert not cli_process(
            "snapshot", path, "-o", tmp_path / "out.json", env={"PYTHONHASHSEED": seed}
        ).returncode
        written.add((tmp_path / "out.json").read_text())
    assert len(written) == 1
