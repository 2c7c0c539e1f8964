"""However the real command is stopped, it leaves the old output, no scratch file and no process."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.builder import transformer
from tests.command import cli_process
from tests.loading.stalling import ROOT, stalled_pids, wait_until
from tracediff.base.errors import TracediffError
from tracediff.base.workers import process_pool

# The function to stall at, how many processes reach it, and the input.
DECODING = ("tracediff.readers.chrome.schedule:_work_shared", 2, "-")
REDUCING_RANKS = ("tracediff.loading.traces:reduce_traces", 2, "ranks")
DECODING_RANKS = ("tracediff.readers.chrome.schedule:_work_shared", 4, "ranks")
WRITING = ("os:fsync", 1, "-")
STAGES = {"decoding": DECODING, "ranks": REDUCING_RANKS, "ranks with decoders": DECODING_RANKS}


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Stalled:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        for name in ("stalled", "scratch", "out"):
            (folder / name).mkdir()
        (folder / "out/s.json").write_text("old")
        for rank in (0, 1):
            transformer(rank=rank, world_size=2).write(folder / f"ranks/{rank}.json")

    def start(self, place, count, source):
        arguments = [place, "stalled", "snapshot", source, "-o", "out/s.json", "--jobs", str(max(count, 2))]
        with (self.folder / "ranks/0.json").open() as trace:
            self.command = subprocess.Popen(
                [sys.executable, "-m", "tests.loading.stalling", *arguments],
                cwd=self.folder,
                env={**os.environ, "PYTHONPATH": str(ROOT), "TMPDIR": str(self.folder / "scratch")},
                stdin=trace,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # ignored in background jobs
            )
        self.processes = [psutil.Process(self.command.pid)]
        wait_until(lambda: len(self.pids()) == count or self.command.poll() is not None)
        self.processes += self.processes[0].children(recursive=True)

    def pids(self):
        return stalled_pids(self.folder / "stalled")

    def ending(self):
        message = self.command.communicate(timeout=120)[1]
        wait_until(lambda: all(map(is_gone, self.processes)))
        assert not list((self.folder / "scratch").iterdir())
        assert {path.name: path.read_text() for path in (self.folder / "out").iterdir()} == {"s.json": "old"}
        return self.command.returncode, message


@pytest.fixture
def run(tmp_path):
    stalled = Stalled(tmp_path)
    yield stalled
    for process in stalled.processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.mark.parametrize("stage", [*STAGES.values(), WRITING], ids=[*STAGES, "writing"])
def test_ctrl_c(run, stage):
    run.start(*stage)
    os.killpg(run.command.pid, signal.SIGINT)
    assert run.ending() == (130, "tracediff: interrupted\n")


@pytest.mark.parametrize("stage", [*STAGES.values(), WRITING], ids=[*STAGES, "writing"])
def test_sigterm(run, stage):
    run.start(*stage)
    run.command.terminate()
    assert run.ending() == (143, "")


@pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)
def test_a_killed_command(run, stage):
    run.start(*stage)
    run.command.kill()
    assert run.ending() == (-signal.SIGKILL, "")


@pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)
def test_a_killed_worker(run, stage):
    run.start(*stage)
    os.kill(run.pids()[-1], signal.SIGKILL)
    (run.folder / "stalled/go").touch()
    code, message = run.ending()
    assert code == 2 and "a worker process was killed" in message and message.count("\n") == 1


def test_a_worker_killed_while_it_sends_its_result():
    with pytest.raises(TracediffError, match="was killed"), process_pool(1) as pool:
        worker = pool.submit(os.getpid).result()
        task = pool.submit(bytes, 50 << 20)
        wait_until(next(iter(pool._sent)).poll)
        os.kill(worker, signal.SIGKILL)
        task.result()


def test_results_and_errors_reach_their_own_tasks():
    with process_pool(2) as pool:
        tasks = [pool.submit(int, text) for text in "12x456"]
        assert [task.result() for task in reversed(tasks[3:])] == [6, 5, 4]
        with pytest.raises(ValueError, match="'x'"):
            tasks[2].result()


def no_room():
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))


@pytest.mark.parametrize(("source", "cause"), [("ranks", "cannot be written"), ("-", "scratch file")])
def test_a_full_disk(run, source, cause):
    options = {"cwd": run.folder, "env": {"TMPDIR": str(run.folder / "scratch")}, "preexec_fn": no_room}
    done = cli_process("snapshot", source, "-o", "out/s.json", input="x" * 5000, **options)
    assert done.returncode == 2 and cause in done.stderr
    assert [path.read_text() for name in ("out", "scratch") for path in (run.folder / name).iterdir()] == [
        "old"
    ]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_standard_output(run):
    with Path("/dev/full").open("w") as full:
        done = cli_process(
            "snapshot", run.folder / "ranks", "-o", "-", capture_output=False, stdout=full, stderr=full
        )
    assert done.returncode == 2


@pytest.mark.parametrize(
    "arguments",
    [
        ("snapshot", "ranks", "-o", "-"),
        ("compare", "ranks", "ranks", "--fail-on", "5%"),
        ("--help",),
        ("oops",),
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_closed_pipe_is_never_a_regression(run, arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        done = cli_process(*arguments, cwd=run.folder, capture_output=False, stdout=pipe, stderr=pipe)
    assert done.returncode in ((0,) if len(arguments) > 1 else (0, 2, 120))
