"""Reduces one file. This is the function that rank workers run, here or on a Dask cluster."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tracediff.base.errors import FileError, NotATraceError
from tracediff.base.files import decode_text
from tracediff.base.terms import phases_named
from tracediff.loading.inputs import Input
from tracediff.loading.options import ReadOptions
from tracediff.readers.source import Source, TruncatedError
from tracediff.snapshot.core import Core
from tracediff.snapshot.recognition import is_snapshot

MAX_SNAPSHOT_BYTES = 512 << 20


@contextmanager
def collector_paused() -> Iterator[None]:
    """Reading makes many objects and no cycles; the garbage collector would only walk them in vain."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def reduce_file(
    file: Input, options: ReadOptions, jobs: int = 1, on_progress: Callable[[int], None] | None = None
) -> list[Core] | NotATraceError:
    """A core for each rank and device. For a file in a folder that is no trace, the reason."""
    source = Source(file.path, file.label, jobs, options.salvage, options.model, on_progress)
    try:
        with collector_paused():
            if is_snapshot(source.head):
                return [_load(source, options)]
            from tracediff.loading.traces import reduce_traces  # numpy and the readers are slow to import

            return reduce_traces(source, options)
    except NotATraceError as error:
        if file.listed:
            return error
        raise


def _load(source: Source, options: ReadOptions) -> Core:
    from tracediff.snapshot import store  # a worker that reads only traces starts sooner without these
    from tracediff.snapshot.edit import only_phases

    snapshot = store.from_text(read_document(source), source.label)
    marker = None if snapshot.marked_by == "--step-marker" else options.step_marker
    asked = {"--steps": options.steps, "--step-marker": marker}
    if flag := next((flag for flag, value in asked.items() if value is not None), None):
        raise source.error(
            f"is a snapshot, and {flag} needs the trace", f"pass {flag} to `tracediff snapshot`"
        )
    if options.phase is None:
        return snapshot
    present = [phase.name for phase in snapshot.phases]
    chosen = phases_named(options.phase, present, snapshot.marked_by)
    if not chosen:
        raise source.error(
            f"it has no {options.phase} step", f"choose among its phases: {', '.join(present)}"
        )
    return only_phases(snapshot, chosen)


def read_document(source: Source) -> str:
    data = bytearray()
    try:
        for block in source.raw_blocks():
            data += block
            if len(data) > MAX_SNAPSHOT_BYTES:
                raise source.error(
                    f"is over {MAX_SNAPSHOT_BYTES >> 20} MB, which no snapshot is", "check the path"
                )
    except TruncatedError as error:
        raise FileError(source.label, error.cause, "restore it, or make it again from its trace") from error
    return decode_text(bytes(data))


def size_of(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0
