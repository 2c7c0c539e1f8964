"""Reduces the small traces of a comparison in other processes, while the command is still starting.

For such traces, imports take longer than the work. So a worker is forked before the arguments are parsed,
and imports the readers while the command imports the rest. This module must therefore be quick to import.

Nothing depends on a result: a file that has none, whatever the reason, is read in the usual way, and so
gives its error in the usual place.
"""

import pickle
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from tracediff.base.errors import TracediffError
from tracediff.base.workers import CAN_FORK, Pool, Task, default_jobs, process_pool
from tracediff.readers.source import USUAL_INFLATION, Source
from tracediff.snapshot.recognition import is_snapshot

if TYPE_CHECKING:
    from tracediff.loading.options import ReadOptions
    from tracediff.snapshot.core import Core

# Larger traces keep all cores busy one at a time, and two at once would double the memory.
MAX_BYTES = 48 << 20
_COMPRESSED = (".gz", ".zst", ".zstd")
_CHOOSE_WORKERS = ("-j", "--jobs", "--scheduler")

Cores = dict[Path, bytes]  # pickled at once, so that a worker that passes them on need not look inside


class Ahead:
    def __init__(self, pool: Pool | None = None, small: Sequence[Path] = ()) -> None:
        self._pool, self._small = pool, small
        self._task: Task[Cores] | None = None

    @property
    def is_reading(self) -> bool:
        return self._task is not None

    def start(self, paths: Sequence[Path], options: "ReadOptions") -> None:
        self._small = [path for path in dict.fromkeys(paths) if path in self._small][: default_jobs()]
        if self._pool and self._small:
            with suppress(TracediffError):  # the worker was killed
                self._task = self._pool.submit(_reduce_all, self._small, options)

    def take(self, path: Path) -> "list[Core] | None":
        if not (self._pool and self._task and path in self._small):
            return None
        try:
            pickled = self._task.result().get(path)
        except TracediffError:  # a worker was killed
            self._task = pickled = None
        self._pool.dismiss()
        cores: list[Core] | None = pickle.loads(pickled) if pickled else None
        return cores


@contextmanager
def standing_by(arguments: Sequence[str]) -> Iterator[Ahead]:
    """The arguments are not parsed yet. One that may be an option's value is passed over."""
    ahead, small = Ahead(), []
    if CAN_FORK and default_jobs() > 1 and not any(each.startswith(_CHOOSE_WORKERS) for each in arguments):
        pairs = pairwise(["", *arguments])
        named = [Path(each) for before, each in pairs if not (before.startswith("-") or each.startswith("-"))]
        small = list(filter(_is_small_trace, named))
    with ExitStack() as stack:
        if small:
            with suppress(TracediffError):  # no process can be started
                pool = stack.enter_context(process_pool(1, tasks_each=2))
                pool.submit(_set_up)
                ahead = Ahead(pool, small)
        yield ahead


def _is_small_trace(path: Path) -> bool:
    """Of JSON, which needs no scratch file. A pipe is none, since it can be read only once."""
    with suppress(OSError, TracediffError):
        if path.is_file():
            size = path.stat().st_size * (USUAL_INFLATION if path.suffix in _COMPRESSED else 1)
            head = Source(path, str(path)).head if size <= MAX_BYTES else b""
            return head.lstrip().startswith((b"{", b"[")) and not is_snapshot(head)
    return False


def _set_up() -> None:
    """Once for all the workers. If the command ends meanwhile, there is nothing to clean up."""
    usual = signal.signal(signal.SIGTERM, signal.SIG_DFL)  # an exception inside an import may be printed
    from tracediff.snapshot import lanes, tables
    from tracediff.snapshot.records import build_validators

    for module in ("loading.reduce", "loading.traces", "readers.kineto.traces"):
        import_module(f"tracediff.{module}")
    build_validators(lanes, tables)
    signal.signal(signal.SIGTERM, usual)


def _reduce_all(paths: list[Path], options: "ReadOptions") -> Cores:
    from tracediff.loading.reduce import size_of

    paths.sort(key=size_of, reverse=True)  # this process is ready first, so it takes the largest
    with process_pool(len(paths) - 1) as pool:
        others = [pool.submit(_reduce, path, options) for path in paths[1:]]
        cores = _reduce(paths[0], options)
        for task in others:
            cores.update(task.result())
    return cores


def _reduce(path: Path, options: "ReadOptions") -> Cores:
    from tracediff.loading.inputs import Input
    from tracediff.loading.reduce import reduce_file

    with suppress(Exception):
        reduced = reduce_file(Input(path, str(path), folder=0, listed=False), options)
        return {path: pickle.dumps(reduced)} if isinstance(reduced, list) else {}
    return {}
