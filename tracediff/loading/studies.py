"""The inputs of the studies that need more than a snapshot keeps, or something else."""

import re
from pathlib import Path
from typing import Any

from tracediff.base.errors import FileError, NotATraceError
from tracediff.base.workers import default_jobs
from tracediff.loading.inputs import find_inputs
from tracediff.loading.reduce import collector_paused, read_document
from tracediff.readers.registry import read
from tracediff.readers.source import Source
from tracediff.snapshot import store
from tracediff.snapshot.recognition import is_snapshot
from tracediff.trace.columns import Trace

_TRACE_KEY = re.compile(rb'"(traceEvents|schemaVersion|deviceProperties|rocprofiler-sdk-tool|ph)"\s*:')


def read_traces(path: Path, *, salvage: bool = False, model: str | None = None) -> list[Trace]:
    """Every rank of a profiler's file, or of a folder of them."""
    traces = []
    for file in find_inputs([path]):
        source = Source(file.path, file.label, default_jobs(), salvage, model)
        if file.path.is_fifo() or str(file.path) == "-":
            raise source.error("is a pipe, which this command cannot read", "save it to a file first")
        with file.passed_over_if_no_trace():
            if is_snapshot(source.head):
                raise NotATraceError(file.label, "is a snapshot, which keeps too little", "give its trace")
            with collector_paused():
                traces += read(source)
    if not traces:
        raise FileError(path, "the folder holds no trace", "check the path")
    return traces


def read_plain_json(path: Path) -> Any:
    """The content of a JSON file that is neither a trace nor a snapshot; otherwise None."""
    if not path.is_file():
        return None
    source = Source(path, str(path))
    head = source.head
    if not head.lstrip().startswith((b"{", b"[")) or is_snapshot(head) or _TRACE_KEY.search(head):
        return None
    return store.parse_json(read_document(source), source.label)
