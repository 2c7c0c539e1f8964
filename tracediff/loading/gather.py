"""Reduces every input, in parallel where that pays, and merges the results in a fixed order."""

import shutil
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from tracediff.base.errors import FileError, NotATraceError
from tracediff.base.files import scratch_folder
from tracediff.base.units import counted
from tracediff.base.workers import CAN_FORK, default_jobs, process_pool
from tracediff.kernels.categories import Rules
from tracediff.loading.ahead import Ahead
from tracediff.loading.inputs import STDIN, Input, find_inputs
from tracediff.loading.options import ReadOptions
from tracediff.loading.reduce import collector_paused, reduce_file, size_of
from tracediff.snapshot.core import Core
from tracediff.snapshot.edit import over_steps, recategorized
from tracediff.snapshot.merge import Merger
from tracediff.snapshot.runs import RunKeeper, only_runs, runs_of

Reduced = list[Core] | NotATraceError
_PARALLEL_FROM_BYTES = 2 << 20
_PASSED_OVER_LISTED = 5


class Listener(Protocol):
    """Told how reading goes."""

    def begin(self, label: str, total_bytes: int) -> None: ...
    def advance(self, read_bytes: int) -> None: ...
    def end(self) -> None: ...
    def note(self, message: str) -> None: ...


def gather(
    paths: Sequence[Path],
    options: ReadOptions,
    listener: Listener | None = None,
    merger: Merger | None = None,
    ahead: Ahead | None = None,
) -> Core:
    """A lone snapshot comes back as it is, views and all."""
    label = str(paths[0]) if len(paths) == 1 else counted(len(paths), "input")
    merger, used, passed_over = merger or Merger(options.reading), 0, []
    with ExitStack() as stack:
        stack.enter_context(collector_paused())
        files = [_spooled(file, options, stack) for file in find_inputs(paths, options.capture)]
        if listener:
            listener.begin(label, sum(size_of(file.path) for file in files))
            stack.callback(listener.end)
        folder, lone = files[0].folder, None
        results: Iterable[tuple[Input, Reduced]]
        if ahead and len(files) == 1 and (cores := ahead.take(files[0].path)):
            results = [(files[0], cores)]
        else:
            results = _reduced(files, options, listener.advance if listener else None, stack)
        for file, result in results:
            if isinstance(result, NotATraceError):
                passed_over.append(result)
                continue
            used += 1
            if len(files) == len(result) == 1:
                lone = result[0]
                break
            if file.folder != folder:
                merger.next_folder()
            folder = file.folder
            # Snapshots may have been made under different rules, and the merged one names only one set.
            merger.add([recategorized(part, Rules()) for part in result], file.label)
        if not used:
            reason = f"{Path(passed_over[0].path).name} {passed_over[0].cause}"
            raise FileError(label, f"the folder holds no trace or snapshot ({reason})", passed_over[0].remedy)
        core = lone or merger.result()
    if listener and (len(core.lanes) > 1 or files[0].listed):
        listener.note(f"{label}: read {counted(used, 'file')} as {reading_of(core)}")
        for error in passed_over[:_PASSED_OVER_LISTED]:
            listener.note(f"passed over {error.path}: {error.cause}")
    return over_steps(core, options.total_steps) if options.total_steps and core.stepless else core


def gather_runs(
    paths: Sequence[Path], options: ReadOptions, listener: Listener | None = None
) -> tuple[Core, list[Core]]:
    """All inputs as one, and each run as it would be on its own."""
    keeper = RunKeeper(options.reading)
    core = gather(paths, options, listener, keeper)
    runs = keeper.runs() or [only_runs(core, [run]) for run in runs_of(core)]
    if options.total_steps:
        runs = [over_steps(run, options.total_steps) if run.stepless else run for run in runs]
    return core, runs


def reading_of(core: Core) -> str:
    runs, ranks = {lane.run for lane in core.lanes}, {lane.key()[1:] for lane in core.lanes}
    return f"{counted(len(runs), 'run')} of {counted(len(ranks), 'rank')}"


def _spooled(file: Input, options: ReadOptions, stack: ExitStack) -> Input:
    """A pipe is copied to a scratch file, since detecting its format reads it more than once."""
    from_stdin = str(file.path) == STDIN
    if not from_stdin and not file.path.is_fifo():
        return file
    if options.scheduler:
        raise FileError(file.label, "is a pipe, which Dask workers cannot read", "save it where they can")
    if from_stdin and sys.stdin is None:
        raise FileError(file.label, "is closed", "pass a file")
    try:
        copy = stack.enter_context(scratch_folder()) / "input"
        with copy.open("wb") as target:
            shutil.copyfileobj(
                sys.stdin.buffer if from_stdin else stack.enter_context(file.path.open("rb")), target
            )
    except OSError as error:
        remedy = "pass a file, or point TMPDIR at a folder with free space"
        raise FileError(
            file.label, f"cannot be copied to a scratch file ({error.strerror})", remedy
        ) from error
    return file._replace(path=copy)


def _reduced(
    files: list[Input], options: ReadOptions, on_progress: Callable[[int], None] | None, stack: ExitStack
) -> Iterator[tuple[Input, Reduced]]:
    jobs = options.jobs or default_jobs()
    workers = min(jobs, len(files))
    executor: Any
    if options.scheduler:
        from tracediff.loading.cluster import cluster

        executor, workers = stack.enter_context(cluster(options.scheduler))
        files = [file._replace(path=file.path.absolute()) for file in files]
        options, jobs = replace(options, capture=options.capture and Path(options.capture).absolute()), 1
    elif workers > 1 and CAN_FORK and sum(size_of(file.path) for file in files) > _PARALLEL_FROM_BYTES:
        executor, jobs = stack.enter_context(process_pool(workers)), jobs // workers
    else:
        yield from ((file, reduce_file(file, options, jobs, on_progress)) for file in files)
        return
    waiting: deque[tuple[Input, Any]] = deque()
    for number, file in enumerate(files, 1):
        waiting.append((file, executor.submit(reduce_file, file, options, jobs)))
        while waiting and (len(waiting) > 2 * workers or number == len(files)):
            done, task = waiting.popleft()
            yield done, task.result()
            if on_progress:
                on_progress(size_of(done.path))
