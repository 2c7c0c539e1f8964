"""Nsight Systems' SQLite export. Each process in it is a trace of its own."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from tracediff.base.terms import WHOLE_GRAPH, Notice, Role
from tracediff.base.units import counted
from tracediff.readers import columns, host
from tracediff.readers.calls import call_kind, link
from tracediff.readers.columns import block_count, each_distinct, numbers
from tracediff.readers.database import Database
from tracediff.readers.nsys.tables import copy_name
from tracediff.trace.arrays import among, group, lowest, narrow, run_starts
from tracediff.trace.columns import (
    Columns,
    DeviceEvents,
    HostRanges,
    Interner,
    Ints,
    Launches,
    LaunchKind,
    Mask,
    RangeKind,
    Trace,
    joined,
)

_Table = TypeVar("_Table", bound=Columns)

_ACTIVITY = "CUPTI_ACTIVITY_KIND_"
_SPAN = ("[start]", "[end] - [start]")
_RANGE_EVENTS = "59, 60, 70, 71"
_DOMAIN_CREATED = 75
_VERSION = re.compile(r"_v\d{4,}$")
# The ranges of these libraries name calls, not parts of the user's model.
_LIBRARY_DOMAIN = re.compile(r"NCCL|CCCL|NVSHMEM|cu(BLAS|DNN|FFT|SOLVER|SPARSE|TENSOR)\w*", re.IGNORECASE)
# By CUPTI's numbers. Kinds 11 to 13 of a copy are those of unified memory.
_DIRECTIONS = dict(enumerate(("HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH"), 1))
_DIRECTIONS |= {10: "PtoP", 11: "HtoD", 12: "DtoH", 13: "DtoD"}
_MEMORIES = dict(enumerate(("Pageable", "Pinned", "Device", "Array", "Managed")))
_MEMORIES |= {5: "Device Static", 6: "Managed Static"}


class _Export:
    """Every process's rows. Threads hold the export's global ids, and launches correlation ids."""

    def __init__(self, database: Database) -> None:
        self.database, self.strings = database, database.strings("StringIds")
        self.names, self.operands = Interner(), Interner()

    def named(self, strings: Ints) -> Ints:
        """Calls are named without the version that brought them in, as by the PyTorch profiler."""

        def number(string: int) -> int:
            return self.names[_VERSION.sub("", self.strings[string])] if self.strings[string] else -1

        return each_distinct(number, strings)

    def activity(self, kind: str, role: Role, details: str) -> tuple[DeviceEvents, Ints, list[Ints]]:
        """Events that still lack their names, their processes, and the columns in `details`."""
        table = _ACTIVITY + kind
        owner = f"CAST({self.database.optional(table, 'globalPid')} AS INTEGER) >> 24"
        start, duration, process, device, stream, correlation, *values = self.database.integers(
            table, *_SPAN, owner, optional=f"deviceId streamId correlationId {details}"
        )
        more = {"device": device, "stream": stream, "launch": correlation}
        events = columns.device_events(start, duration, -1, role=columns.role(role), **more)
        return events, narrow(process), values

    def names_by(self, name_of: Callable[..., str], *details: Ints) -> Ints:
        return narrow(each_distinct(lambda *row: self.names[name_of(*row)], *details))


def read(database: Database) -> list[Trace]:
    export = _Export(database)
    events, processes = _device_events(export)
    if not len(events):
        remedy = "record it with `nsys profile --trace=cuda,nvtx`, around work that runs on the GPU"
        raise database.source.error("is an Nsight Systems export without GPU work", remedy)
    calls, correlations = _calls(export)
    overhead = _overhead(export)
    ranges = _ranges(export, int((events.start_ns + events.duration_ns).max()))
    names, operands = list(export.names), list(export.operands)
    distinct = _in_order_of_devices(processes, events.device)
    traces = []
    for rank, process in enumerate(distinct):
        trace = Trace("nsys-sqlite", names, _part(events, processes == process), vendor="nvidia")
        trace.operands = operands
        mine = (calls.thread >> 24 == process) | (process < 0)
        trace.launches, other_calls = link(trace.events, _part(calls, mine), correlations[mine], names)
        marked = ranges.take((ranges.thread >> 24 == process) | (process < 0))
        of_process = (overhead.thread >> 24 == process) | (overhead.thread < 0) | (process < 0)
        trace.ranges = joined(marked, other_calls, overhead.take(of_process))
        _number_threads(trace)
        _note_whole_graphs(trace, export.names.get(WHOLE_GRAPH, -1))
        _describe(database, trace, process & 0xFFFFFF)
        if len(distinct) > 1:
            trace.rank, trace.world_size = rank, len(distinct)
        traces.append(trace)
    return traces


def _in_order_of_devices(processes: Ints, devices: Ints) -> list[int]:
    number, first = group(processes)
    ordered: list[int] = processes[first][
        np.argsort(lowest(number, devices, len(first)), kind="stable")
    ].tolist()
    return ordered


def _part(table: _Table, rows: Mask) -> _Table:
    """Most exports hold one process, whose rows need no copy."""
    return replace(table) if rows.all() else table.take(rows)


def _device_events(export: _Export) -> tuple[DeviceEvents, Ints]:
    def name_of_copy(kind: int, *ends: int) -> str:
        return copy_name(_DIRECTIONS.get(kind, "Unknown"), *(_MEMORIES.get(end, "") for end in ends))

    def fill_name(memory: int) -> str:
        return f"Memset ({_MEMORIES.get(memory, 'Device')})"

    kernels, of_kernels = _kernels(export)
    copies, of_copies, (size, *details) = export.activity("MEMCPY", "copy", "bytes copyKind srcKind dstKind")
    copies.name, copies.size_bytes = export.names_by(name_of_copy, *details), narrow(size)
    fills, of_fills, (size, memory) = export.activity("MEMSET", "fill", "bytes memKind")
    fills.name, fills.size_bytes = export.names_by(fill_name, memory), narrow(size)
    graphs, of_graphs, (graph_ids,) = export.activity("GRAPH_TRACE", "kernel", "graphId")
    if len(graphs):
        graphs.name[:], graphs.graph = export.names[WHOLE_GRAPH], graph_ids.clip(min=0)
        launched = (of_kernels.astype(np.int64) << 32 | kernels.launch)[kernels.launch > 0]
        whole = ~among(of_graphs.astype(np.int64) << 32 | graphs.launch, launched)
        graphs, of_graphs = graphs.take(whole), of_graphs[whole]
    processes = np.concatenate([of_kernels, of_copies, of_fills, of_graphs])
    return joined(kernels, copies, fills, graphs), processes


def _kernels(export: _Export) -> tuple[DeviceEvents, Ints]:
    strings = export.strings
    kernels, processes, (name, *grid) = export.activity("KERNEL", "kernel", "demangledName gridX gridY gridZ")
    unnamed = each_distinct(lambda string: not strings[string], name) > 0
    if unnamed.any():
        (short,) = export.database.integers(_ACTIVITY + "KERNEL", optional="shortName")
        name[unnamed] = short[unnamed]
    kernels.name = export.names_by(lambda string: strings[string] or "(unnamed)", name)
    kernels.blocks = narrow(each_distinct(lambda *sizes: block_count(sizes), *grid))
    return kernels, processes


def _calls(export: _Export) -> tuple[Launches, Ints]:
    tables, correlations = zip(*(_calls_of(export, api) for api in ("RUNTIME", "DRIVER")), strict=True)
    return joined(*tables), np.concatenate(correlations)


def _calls_of(export: _Export, api: str) -> tuple[Launches, Ints]:
    start, duration, thread, correlation, name, result = export.database.integers(
        _ACTIVITY + api, *_SPAN, optional="globalTid correlationId nameId returnValue"
    )
    kind = each_distinct(lambda name: call_kind(export.strings[name]), name)
    kind[result > 0] = LaunchKind.OTHER  # a call that failed launched nothing
    duration.clip(min=0, out=duration)
    return columns.launches(start, duration, thread, kind, export.named(name)), narrow(correlation)


def _overhead(export: _Export) -> HostRanges:
    tables = []
    for table in ("PROFILER_OVERHEAD", _ACTIVITY + "OVERHEAD"):
        start, duration, thread, name = export.database.integers(table, *_SPAN, optional="globalTid nameId")
        more = {"thread": thread, "name": export.named(name)}
        tables.append(columns.host_ranges(start, duration, kind=RangeKind.PROFILER, **more))
    overhead = joined(*tables)
    return overhead.take((overhead.duration_ns >= 0) & (overhead.name >= 0))


def _ranges(export: _Export, capture_end_ns: int) -> HostRanges:
    database, table = export.database, "NVTX_EVENTS"
    text = (database.optional(table, "text", "''"), database.optional(table, "textId"))
    owner = (database.optional(table, "globalTid"), database.optional(table, "domainId"))
    event = database.optional(table, "eventType", "59")
    libraries = {
        (thread >> 24, domain)
        for inline, string, thread, domain in database.rows(
            table, *text, *owner, where=f"{event} = {_DOMAIN_CREATED}"
        )
        if _LIBRARY_DOMAIN.fullmatch(str(inline) or export.strings[string])
    }
    where = f"{event} IN ({_RANGE_EVENTS})"
    # A range without an end was still open when the capture stopped.
    end = f"coalesce([end], max([start], {capture_end_ns}))"
    start, duration, thread, domain = database.integers(
        table, "[start]", f"{end} - [start]", *owner, where=where
    )
    rows = database.rows(table, *text, where=where)
    texts = [str(inline) or export.strings[string] for inline, string in rows]
    ranges = host.marked_ranges(start, duration, thread, texts, export.names, export.operands)
    if libraries:
        in_library = each_distinct(lambda *key: key in libraries, thread >> 24, domain).astype(bool)
        ranges.kind[in_library] = RangeKind.OP
    return ranges.take((duration >= 0) & numbers(map(bool, texts)).astype(bool))


def _number_threads(trace: Trace) -> None:
    """Overhead on a thread that did nothing else is the profiler's own, and has no thread."""
    launching = trace.launches.thread[run_starts(trace.launches.thread)]
    threads = np.union1d(launching, trace.ranges.thread[trace.ranges.kind != RangeKind.PROFILER])
    trace.launches.thread = narrow(np.searchsorted(threads, trace.launches.thread))
    known = np.isin(trace.ranges.thread, threads)
    trace.ranges.thread = narrow(np.where(known, np.searchsorted(threads, trace.ranges.thread), -1))


def _note_whole_graphs(trace: Trace, whole_graph: int) -> None:
    """A graph launch with neither its kernels nor a span is lost work, which attribution finds."""
    events, launches = trace.events, trace.launches
    graph_launches = np.flatnonzero(launches.kind == LaunchKind.GRAPH)
    without_kernels = ~among(graph_launches, events.launch[events.name != whole_graph])
    replays = max(int(without_kernels.sum()), int((events.name == whole_graph).sum()))
    if replays:
        message = (
            f"The kernels of {counted(replays, 'CUDA graph replay')} were not traced, so what runs inside is "
            "unknown. To see it, record with `nsys profile --cuda-graph-trace=node`."
        )
        trace.notices.append(Notice("graph_kernels_missing", message))


def _describe(database: Database, trace: Trace, pid: int) -> None:
    (epochs_ns,) = database.integers("TARGET_INFO_SESSION_START_TIME", optional="utcEpochNs")
    trace.epoch_ns = next((epoch_ns for epoch_ns in epochs_ns.tolist() if epoch_ns > 0), None)
    device = int(trace.events.device[0])
    if database.has("TARGET_INFO_CUDA_DEVICE", "gpuId", "cudaId", "pid"):
        where = f"cudaId = {device} AND pid = {pid}"
        (gpu_ids,) = database.integers("TARGET_INFO_CUDA_DEVICE", "gpuId", where=where)
        device = int(gpu_ids[0]) if len(gpu_ids) else device
    if database.has("TARGET_INFO_GPU", "id", "name"):
        units = database.optional("TARGET_INFO_GPU", "smCount", "0")
        gpus = {
            gpu: rest for gpu, *rest in database.rows("TARGET_INFO_GPU", "id", "coalesce(name, '')", units)
        }
        name, count = gpus.get(device) or next(iter(gpus.values()), ("", 0))
        trace.device_name = str(name)
        trace.compute_units = count if isinstance(count, int) and count > 0 else None
    if database.has("TARGET_INFO_SYSTEM_ENV", "name", "value"):
        system = database.strings("TARGET_INFO_SYSTEM_ENV", key="name")
        known = {"cuda_driver": "CudaDriverVersion", "driver": "NvDriverVersion"}
        trace.versions = {key: system[name] for key, name in known.items() if system.get(name)}
