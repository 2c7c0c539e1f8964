"""Reduces small traces in other processes, while the command is still importing what it needs next.

For such traces, imports take longer than the work. Nothing depends on a result: a file that has none,
whatever the reason, is read in the usual way, and so gives its error in the usual place.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path

from tracediff.base.errors import TracediffError
from tracediff.base.workers import CAN_FORK, Task, default_jobs, process_pool
from tracediff.kernels.categories import Rules
from tracediff.loading.inputs import STDIN, Input
from tracediff.loading.options import ReadOptions
from tracediff.loading.reduce import reduce_file
from tracediff.readers.source import USUAL_INFLATION, Source
from tracediff.snapshot import lanes, tables
from tracediff.snapshot.core import Core
from tracediff.snapshot.records import build_validators
from tracediff.snapshot.store import is_snapshot

# Larger traces keep all cores busy one at a time, and two at once would double the memory.
MAX_BYTES = 48 << 20
_COMPRESSED = (".gz", ".zst", ".zstd")

Cores = dict[Path, list[Core]]


class Ahead:
    def __init__(self, paths: Sequence[Path] = (), task: Task[Cores] | None = None) -> None:
        self._paths, self._task = paths, task

    def meanwhile(self, prepare: Callable[[], None]) -> None:
        """Calls it only if this process would otherwise wait."""
        if self._task:
            prepare()

    def take(self, path: Path) -> list[Core] | None:
        """A file's result is given once, since its taker may change it."""
        if self._task and path in self._paths:
            with suppress(TracediffError):  # the worker was killed
                return self._task.result().pop(path, None)
            self._task = None
        return None


@contextmanager
def reading_ahead(paths: Sequence[Path], options: ReadOptions) -> Iterator[Ahead]:
    jobs, ahead = options.jobs or default_jobs(), Ahead()
    is_possible = CAN_FORK and jobs > 1 and not options.scheduler
    small = list(filter(_is_small_trace, dict.fromkeys(paths)))[:jobs] if is_possible else []
    with ExitStack() as stack:
        if small:
            with suppress(TracediffError):  # no process can be started
                ahead = Ahead(small, stack.enter_context(process_pool(1)).submit(_reduce_all, small, options))
        yield ahead


def _is_small_trace(path: Path) -> bool:
    """A pipe is none, since it can be read only once."""
    with suppress(OSError, TracediffError):
        if str(path) != STDIN and path.is_file():
            size = path.stat().st_size * (USUAL_INFLATION if path.suffix in _COMPRESSED else 1)
            return size <= MAX_BYTES and not is_snapshot(Source(path, str(path)).head)
    return False


def _reduce_all(paths: list[Path], options: ReadOptions) -> Cores:
    import_module("tracediff.loading.traces")  # all this is done once, for all the workers
    import_module("tracediff.readers.kineto.traces")
    build_validators(lanes, tables)
    Rules().category("gemm")
    with process_pool(len(paths) - 1) as pool:
        others = [pool.submit(_reduce, path, options) for path in paths[1:]]
        cores = _reduce(paths[0], options)
        for task in others:
            cores.update(task.result())
    return cores


def _reduce(path: Path, options: ReadOptions) -> Cores:
    with suppress(Exception):
        reduced = reduce_file(Input(path, str(path), folder=0, listed=False), options)
        return {path: reduced} if isinstance(reduced, list) else {}
    return {}
