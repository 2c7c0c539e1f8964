"""`compare` reads small traces in other processes. Nothing that it says may depend on that."""

import gzip
import os
import signal
import subprocess
import sys

import psutil
import pytest

import tracediff
from tests.builder import transformer
from tests.command import cli, cli_process
from tests.loading.stalling import ROOT, stalled_pids, wait_until
from tests.loading.test_interruption import is_gone
from tracediff.base.workers import default_jobs
from tracediff.loading import ahead

pytestmark = pytest.mark.skipif(default_jobs() < 2, reason="needs two cores")


@pytest.fixture
def folder(tmp_path):
    transformer().write(tmp_path / "base.json")
    slow = transformer(scale=1.2).write(tmp_path / "slow.json")
    (tmp_path / "cut.json.gz").write_bytes(gzip.compress(slow.read_bytes()[:20_000]))
    tracediff.save(tracediff.load(tmp_path / "base.json"), tmp_path / "base.snapshot.json")
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("base.json slow.json --fail-on 5% --steps 1-3", 1),
        ("base.snapshot.json base.json --fail-on 5%", 0),
        ("base.json base.json slow.json", 0),
        ("base.json cut.json.gz", 2),
        ("base.json slow.json --no-such-flag", 2),
    ],
)
def test_the_outcome_is_that_of_one_process(folder, arguments, code):
    ours, alone = (run("compare", *arguments.split(), cwd=folder) for run in (cli_process, cli))
    assert (ours.returncode, ours.stdout, ours.stderr) == (code, alone.stdout, alone.stderr)


@pytest.mark.parametrize(
    ("arguments", "taken"),
    [
        ("base.json slow.json", ["base.json", "slow.json"]),
        ("base.snapshot.json slow.json", ["slow.json"]),
        ("cut.json.gz slow.json", ["slow.json"]),
        ("base.json slow.json --jobs=1", []),
        ("missing.json .", []),
    ],
)
def test_only_sound_traces_are_read_ahead(folder, arguments, taken):
    words = [word if word.startswith("-") else str(folder / word) for word in arguments.split()]
    paths = [folder / word for word in words[:2]]
    with ahead.standing_by(words) as reader:
        reader.start(paths, tracediff.ReadOptions())
        assert [path.name for path in paths if reader.take(path)] == taken


def test_a_large_trace_is_not(folder, monkeypatch):
    monkeypatch.setattr(ahead, "MAX_BYTES", 1000)
    with ahead.standing_by([str(folder / "base.json")]) as reader:
        reader.start([folder / "base.json"], tracediff.ReadOptions())
        assert not reader.is_reading


def test_the_worker_is_forked_before_the_slow_imports():
    code = "import sys, tracediff.cli.main; print({'numpy', 'pydantic', 'typer'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"


@pytest.fixture
def stalled(folder):
    """The command, and its two workers, which wait before they read."""
    arguments = ["tracediff.loading.traces:reduce_traces", ".", "compare", "base.json", "slow.json"]
    command = subprocess.Popen(
        [sys.executable, "-m", "tests.loading.stalling", *arguments, "--fail-on", "5%"],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    wait_until(lambda: len(stalled_pids(folder)) == 2 or command.poll() is not None)
    workers = psutil.Process(command.pid).children(recursive=True)
    yield command, workers
    (folder / "go").touch()
    wait_until(lambda: all(map(is_gone, workers)))


@pytest.mark.parametrize("which", [0, 1])
def test_the_traces_of_a_killed_worker_are_read_again(folder, stalled, which):
    command, workers = stalled
    workers[which].kill()
    (folder / "go").touch()
    report, message = command.communicate(timeout=120)
    assert (command.returncode, message) == (1, "")
    assert "+20.0%" in report


def test_no_worker_outlives_a_terminated_command(stalled):
    command, workers = stalled
    command.send_signal(signal.SIGTERM)
    assert (*command.communicate(timeout=120), command.returncode) == ("", "", 143)
    wait_until(lambda: all(map(is_gone, workers)))
