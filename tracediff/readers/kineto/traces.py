"""The PyTorch profiler's Chrome JSON: a trace for each rank, with device events linked to their launches."""

import re
from collections import Counter

import numpy as np

from tracediff.base.errors import FileError, NotATraceError
from tracediff.base.units import listed
from tracediff.readers.chrome.numbers import BAD_TIME
from tracediff.readers.chrome.scanner import Scan, scan
from tracediff.readers.kineto.block import Block, Table, keep_rows, rows_of
from tracediff.readers.kineto.collector import Collector
from tracediff.readers.kineto.host_times import close_open_ranges, drop_mistimed
from tracediff.readers.kineto.linking import link
from tracediff.readers.kineto.metadata import LazyOperands, describe
from tracediff.readers.kineto.reducing import UNUSED_FLOWS, reduce_block
from tracediff.readers.source import Source
from tracediff.trace.columns import Ints, MemoryEvents, RangeKind, Trace

_RANK_PREFIX = re.compile(r"\[([^\]\d]*\d[^\]]*)\]")  # a merged file's pids: `[TP00-DP01] 83`
_MARK_AS_OP = ("ProfilerStep#", "Optimizer.step#", "Optimizer.zero_grad#")  # in the 2021 format
_CATEGORIES_NAMED = 3


def read(source: Source) -> list[Trace]:
    collector = Collector()
    scanned = scan(source, reduce_block, collector.absorb, UNUSED_FLOWS)
    with source.nesting_checked():
        events, calls, ranges, memory, flows, names, threads, operands = collector.finish()
    if not (len(events["name"]) or len(calls["name"]) or (ranges["kind"] != RangeKind.PROFILER).any()):
        raise _without_work(source, scanned)
    if collector.unread and not len(events["name"]):
        raise _of_unknown_device(source, collector.unread)
    _find_marks(ranges, names)
    annotations = np.count_nonzero(ranges["kind"] == RangeKind.ANNOTATION)
    notices = scanned.notices + close_open_ranges(events, calls, ranges, names) + drop_mistimed(calls, ranges)
    # A lost annotation may have been a step mark, and two steps would then pass for one.
    scanned.salvaged |= bool(np.count_nonzero(ranges["kind"] == RangeKind.ANNOTATION) < annotations)
    _place_on_devices(events, threads)
    keep_rows(memory, memory["time_ns"] != BAD_TIME)

    scopes, scope_of = _scopes(threads, events["thread"], calls["thread"])
    devices, traces = _device_numbers(threads), []
    for scope in range(scopes):
        rank_events, rank_calls, rank_ranges, rank_memory = (
            table if scopes == 1 else rows_of(table, scope_of[table["thread"]] == scope)
            for table in (events, calls, ranges, memory)
        )
        trace = Trace("kineto", names, *link(rank_events, rank_calls, rank_ranges, names, threads))
        drawn = trace.ranges.kind == RangeKind.DEVICE_ANNOTATION
        trace.ranges.thread[drawn] = devices[trace.ranges.thread[drawn]]
        trace.flows = flows.take(scope_of[flows.forward_thread] == scope)
        trace.operands, trace.memory = LazyOperands(operands, source), MemoryEvents(**rank_memory)
        trace.from_torch_profiler, trace.has_stacks = True, collector.has_stacks
        trace.has_op_stacks = collector.has_op_stacks
        trace.salvaged, trace.notices = scanned.salvaged, list(notices)
        describe(trace, scanned.metadata)
        if scopes > 1:
            trace.rank, trace.world_size = scope, max(scopes, trace.world_size or 0)
        traces.append(trace)
    return traces


def _of_unknown_device(source: Source, unread: Counter[str]) -> FileError:
    """Its ops only queue the work, so their CPU time must not pass for the step's."""
    categories = listed([f"`{name}`" for name, _ in unread.most_common()], _CATEGORIES_NAMED)
    cause = f"its device events are of a kind that tracediff does not read ({categories})"
    remedy = "docs/formats.md lists the devices. For the host's time alone, record only ProfilerActivity.CPU"
    return source.error(cause, remedy)


def _without_work(source: Source, scanned: Scan[Block]) -> FileError:
    """In a folder, another tool's file is passed over. A rank that recorded nothing must not be."""
    if scanned.salvaged:
        cause = "it is damaged, and no kernel, op or launch is left to salvage"
        return source.error(cause, "record it again")
    cause = (
        "it holds no kernel, op or launch of the PyTorch profiler"
        if scanned.has_events
        else "it holds no events"
    )
    is_kineto = scanned.metadata.keys() & {"schemaVersion", "deviceProperties", "distributedInfo"}
    remedy = "record it with torch.profiler, and let at least one step finish"
    return (FileError if is_kineto else NotATraceError)(source.label, cause, remedy)


def _find_marks(ranges: Table, names: list[str]) -> None:
    is_mark = np.array([name.startswith(_MARK_AS_OP) for name in names], dtype=bool)
    on_host = ranges["kind"] != RangeKind.DEVICE_ANNOTATION
    ranges["kind"][is_mark[ranges["name"]] & on_host] = RangeKind.ANNOTATION


def _trailing_numbers(labels: list[str]) -> Ints:
    matches = [re.search(r"(\d{1,9})\D*$", label) for label in labels]
    return np.array([int(number[1]) if number else 0 for number in matches], dtype=np.int32)


def _device_numbers(threads: list[tuple[str, str]]) -> Ints:
    return _trailing_numbers([pid for pid, _ in threads])


def _place_on_devices(events: Table, threads: list[tuple[str, str]]) -> None:
    """Where the arguments lack the device or the stream, the pid and the tid give them."""
    streams = _trailing_numbers([tid for _, tid in threads])
    for key, numbers in (("device", _device_numbers(threads)), ("stream", streams)):
        lacking = np.flatnonzero(events[key] < 0)
        events[key][lacking] = numbers[events["thread"][lacking]]
    undated = events["start_ns"] == BAD_TIME
    events["start_ns"][undated], events["duration_ns"][undated] = 0, -1


def _scopes(threads: list[tuple[str, str]], *busy_threads: Ints) -> tuple[int, Ints]:
    """How many ranks were merged into the file, and each thread's, in the natural order of their labels."""
    labels = [prefix[1] if (prefix := _RANK_PREFIX.match(pid)) else "" for pid, _ in threads]
    busy = {labels[thread] for column in busy_threads for thread in np.flatnonzero(np.bincount(column))}
    working = busy or set(labels)
    if len(working) < 2:
        return 1, np.zeros(len(threads), dtype=np.int32)
    ordered = sorted(working, key=lambda label: ([int(n) for n in re.findall(r"\d{1,18}", label)], label))
    ranks = {label: rank for rank, label in enumerate(ordered)}
    return len(ranks), np.array([ranks.get(label, -1) for label in labels], dtype=np.int32)
