"""Every format: how its content is recognised, and which module reads it.

A reader's module is imported only when a file needs it. Of formats that fit, the first is taken.
"""

import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracediff.base.errors import NotATraceError
from tracediff.base.memory import release_freed_memory
from tracediff.readers import folders
from tracediff.readers.ascend.folders import ASCEND_FILES
from tracediff.readers.folders import TABLE, RunFiles
from tracediff.readers.foreign import refusal
from tracediff.readers.source import SQLITE_MAGIC, ZIP_MAGIC, OtherFormat, Source
from tracediff.readers.xla.folders import XLA_FILES

if TYPE_CHECKING:
    from tracediff.trace.columns import Trace

_JSON = re.compile(rb'\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$))')
_NPU = re.compile(rb'(?s)"Ascend Hardware"|"async_npu"|\A\s*\[.{0,2000}?"ts":\s*"\d{16}\.')
_SIMULATED = re.compile(rb'"(simulation_shapes|kernel_type)"\s*:|"name":\s*"(tensor_cast|aten)\.\w+\.\w+"')
_NSYS_REPORT = b"NVIDIA Tegra Profiler Report"
# The first plane's tag and length, perhaps its id, and then its name.
_XPLANE = re.compile(
    rb"(?s)\n[\x80-\xff]{0,4}.(\x08[\x80-\xff]{0,9}.)?\x12.(/host:|/device:|Task Environment|Host CPUs|#Chip)"
)
_XLA = re.compile(rb'"highres-ticks"|"name":\s*"[^"/]{0,300}/(host:CPU|device:[GT]PU:\d)')
_KINETO = re.compile(rb'"(schemaVersion|deviceProperties|cpu_op|cuda_runtime|External id)"')

# A module with `read(Source)`, and a test of the first 64 KB of the content.
STREAMS: dict[str, Callable[[bytes], object]] = {
    "xla.xplane": _XPLANE.match,
    "xla.viewer": lambda head: _JSON.match(head) and _XLA.search(head) and not _KINETO.search(head),
    "rocprof.results": lambda head: _JSON.match(head) and b'"rocprofiler-sdk-tool"' in head[:1024],
    "tensorcast": lambda head: _JSON.match(head) and _SIMULATED.search(head) and not _KINETO.search(head),
    "ascend.timeline": lambda head: (
        _JSON.match(head) and _NPU.search(head) and b'"schemaVersion"' not in head
    ),
    "kineto.traces": _JSON.match,
}
# A module with `read(Database)`, and a pattern for the name of a table that only its SQLite files have.
DATABASES = {
    "ascend.database": r"STRING_IDS",
    "nsys.database": r"StringIds|CUPTI_ACTIVITY_KIND_KERNEL",
    "rocprof.database": r"rocpd_.*",
}
# A module with `READERS`, which maps the `Layout` of a header to a function of the `Table` under it.
TABLES = ("ascend.tables", "ascend.insight", "nsys.tables", "rocprof.tables")
# Profilers that write one run several times over, with their files from the richest to the poorest.
FOLDERS = (
    ASCEND_FILES,
    XLA_FILES,
    RunFiles(
        r"(?P<run>.+)\.sqlite3?",
        rf"(?P<run>.+)_(?:cuda_gpu_trace|gputrace)(?:_[\w-]+)?{TABLE}",
        rf"(?P<run>.+)_(?:cuda_gpu_kern_sum|gpukernsum|cuda_gpu_kern_gb_sum)(?:_[\w-]+)?{TABLE}",
        r"(?P<run>.+)\.(?:nsys-rep|qdrep)",  # last, as reading it needs Nsight Systems
    ),
    RunFiles(
        r"(?P<run>.*?)_?results\.db",
        r"(?P<run>.*?)_?results\.json",
        rf"(?P<run>.*?)_?kernel_trace{TABLE}",
        rf"(?P<run>.*?)_?kernel_stats{TABLE}",
    ),
)


def choose_files(folder: Path) -> list[Path] | None:
    """The richest file of each run or process in a profiler's output folder; None for any other folder."""
    return folders.choose(folder, FOLDERS)


def read(source: Source) -> "list[Trace]":
    """A trace for each rank or process in the file."""
    head = source.head
    if not head.strip(b" \t\r\n\0"):
        raise source.error("is empty", "check that the profiler finished writing it")
    if head.startswith(b"version https://git-lfs"):
        raise source.error("is a Git LFS pointer, not the file itself", "run `git lfs pull`")
    if head.startswith(SQLITE_MAGIC):
        return _read_database(source)
    if head.startswith(_NSYS_REPORT) or source.path.name.endswith((".nsys-rep", ".qdrep")):
        return _read_with("nsys.report", source)
    for module, recognises in STREAMS.items():
        if recognises(head):
            try:
                return _read_with(module, source)
            except OtherFormat as other:
                return _read_with(other.module, source)
    if not head.startswith(ZIP_MAGIC) and (refused := refusal(head, source.path.name)):
        raise NotATraceError(source.label, *refused)
    traces = _read_table(source)
    release_freed_memory()  # of the threads that cut the rows
    return traces


def _read_with(module: str, content: Any) -> "list[Trace]":
    traces: list[Trace] = import_module(f"tracediff.readers.{module}").read(content)
    return traces


def _read_database(source: Source) -> "list[Trace]":
    from tracediff.readers.database import open_database

    with open_database(source) as database:
        for module, pattern in DATABASES.items():
            if any(re.fullmatch(pattern, table) for table in database.tables):
                return _read_with(module, database)
    remedy = "give an Nsight Systems export, a rocprofv3 database or ascend_pytorch_profiler.db"
    raise NotATraceError(source.label, "is a database without a profiler's tables", remedy)


def _read_table(source: Source) -> "list[Trace]":
    from tracediff.readers.tables.reading import read_table

    readers = {}
    for module in TABLES:
        readers.update(import_module(f"tracediff.readers.{module}").READERS)
    table = read_table(source, list(readers))
    traces: list[Trace] = readers[table.layout](table)
    for trace in traces:
        trace.notices[:0] = table.notices
        trace.salvaged |= table.salvaged
    return traces
