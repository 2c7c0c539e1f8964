"""Links a rank's device events to their launches, and its launches to their ops and threads."""

import re

import numpy as np

from tracediff.readers.calls import pair_in_order, split
from tracediff.readers.columns import find, matching
from tracediff.readers.kineto.block import Table, keep_rows
from tracediff.trace.arrays import distinct, pick, run_starts
from tracediff.trace.columns import DeviceEvents, HostRanges, Ints, Launches, LaunchKind, RangeKind

Threads = list[tuple[str, str]]  # pid, tid

_MAX_SHARING_AN_ID = 4096
_SKEW_NS = 100_000  # calls and ops are stamped by two clocks, so a launch may lie a little outside its op
# In a graph capture these make nodes, though no device event. Old versions call a new launch INVALID.
_MAKES_A_NODE = re.compile(r"\w*(Memcpy\w*Async|Memset)\w*|INVALID")


def link(
    events: Table, calls: Table, ranges: Table, names: list[str], threads: Threads
) -> tuple[DeviceEvents, Launches, HostRanges]:
    """The tables are emptied or changed, so that none is in memory twice."""
    keep_rows(calls, np.lexsort((calls["start_ns"], calls["correlation"])))
    hosts_of_strays = _adopt_threads(calls, ranges, len(threads))
    process = np.unique([pid for pid, _ in threads], return_inverse=True)[1]
    correlations, external, blocks = calls.pop("correlation"), calls.pop("external"), calls.pop("blocks")
    events_external = events.pop("external")
    del events["thread"]
    work, every_call = DeviceEvents(launch=events.pop("correlation"), **events), Launches(**calls)
    work.launch = _calls_of(work, every_call, correlations, names, threads)

    linked = np.flatnonzero(work.launch >= 0)
    lending = linked[external[work.launch[linked]] <= 0]
    external[work.launch[lending]] = events_external[lending]
    every_call.op = op = _ranges_with_ids(ranges, process, process[every_call.thread], external)
    # Some versions repeat the correlation id as the external one, which is then an op's only by chance.
    doubtful = np.flatnonzero((op >= 0) & (external == correlations))
    offset_ns = every_call.start_ns[doubtful] - ranges["start_ns"][op[doubtful]]
    is_near = (offset_ns >= -_SKEW_NS) & (offset_ns <= ranges["duration_ns"][op[doubtful]] + _SKEW_NS)
    op[doubtful[~is_near]] = -1
    stated = linked[blocks[work.launch[linked]] > 0]
    events["blocks"][stated] = blocks[work.launch[stated]]

    launching = every_call.kind != LaunchKind.OTHER
    launching[~launching] = matching(_MAKES_A_NODE, names, every_call.name[~launching])
    launches, others = split(work, every_call, correlations, launching, names)
    calls.clear()
    others.thread = hosts_of_strays[others.thread]
    _place_overhead(ranges, launches.thread, threads)
    for key, column in ranges.items():
        ranges[key] = np.concatenate([column, getattr(others, key).astype(column.dtype)])
    return work, launches, HostRanges(**ranges)


def _host_threads(ranges: Table) -> Ints:
    on_host = ~np.isin(ranges["kind"], (RangeKind.DEVICE_ANNOTATION, RangeKind.PROFILER))
    return np.flatnonzero(np.bincount(ranges["thread"][on_host]))


def _adopt_threads(calls: Table, ranges: Table, thread_count: int) -> Ints:
    """Some versions number a call's thread unlike its op's. The external id then tells the thread.

    Returns each thread's true number, as far as those calls show it.
    """
    hosts = np.arange(thread_count)
    strays = np.flatnonzero(~np.isin(calls["thread"], _host_threads(ranges)) & (calls["external"] > 0))
    if not len(strays):
        return hosts
    ops = np.flatnonzero(ranges["kind"] == RangeKind.OP)
    op = pick(ops, find(ranges["order"][ops], calls["external"][strays]))
    strays, op = strays[op >= 0], op[op >= 0]
    offset_ns = calls["start_ns"][strays] - ranges["start_ns"][op]
    inside = (offset_ns >= 0) & (offset_ns <= ranges["duration_ns"][op])
    strays, op = strays[inside], op[inside]
    hosts[calls["thread"][strays]] = ranges["thread"][op]
    calls["thread"][strays] = ranges["thread"][op]
    return hosts


def _place_overhead(ranges: Table, launching_threads: Ints, threads: Threads) -> None:
    """Overhead is drawn in a process of its own, where at most the tid is the host's."""
    overhead = ranges["kind"] == RangeKind.PROFILER
    if overhead.any():
        hosts = distinct(np.append(_host_threads(ranges), launching_threads)).tolist()
        by_tid = {threads[host][1]: host for host in hosts if threads[host][1] != "0"}
        ranges["thread"][overhead] = [by_tid.get(threads[t][1], -1) for t in ranges["thread"][overhead]]


def _ranges_with_ids(ranges: Table, process_of_thread: Ints, process: Ints, external: Ints) -> Ints:
    """The op or annotation that has each external id, which holds within a process."""
    rows = np.flatnonzero(np.isin(ranges["kind"], (RangeKind.OP, RangeKind.ANNOTATION)))
    keys = process_of_thread[ranges["thread"][rows]].astype(np.int64) << 32 | ranges["order"][rows]
    wanted = np.where(external > 0, process.astype(np.int64) << 32 | external, -1)
    return pick(rows, find(keys, wanted)).astype(np.int32)


def _calls_of(events: DeviceEvents, calls: Launches, ids: Ints, names: list[str], threads: Threads) -> Ints:
    """Each event's call, from the correlation id that its launch holds. `ids` are the calls', sorted."""
    starts = run_starts(events.launch)  # all kernels of a graph replay have one id
    wanted, lengths = events.launch[starts], np.diff(starts, append=len(events))
    first, after = np.searchsorted(ids, wanted), np.searchsorted(ids, wanted, side="right")
    candidates = np.where(wanted > 0, after - first, 0)
    call = np.repeat(np.where(candidates > 0, first, -1), lengths)
    if not (candidates > 1).any():
        return call
    first, after = np.repeat(first, lengths), np.repeat(after, lengths)
    shared = np.repeat(candidates > 1, lengths)
    pids = sorted({threads[t][0] for t in distinct(calls.thread)}, key=lambda pid: (len(pid), pid))
    if len(pids) == 1:
        paired = pair_in_order(events, calls, ids, names)
        call, shared = np.where(paired >= 0, paired, call), shared & (paired < 0)
    if shared.any():
        places = {pid: place for place, pid in enumerate(pids)}
        process = np.array([places.get(pid, -1) for pid, _ in threads])[calls.thread]
        call[shared] = _last_before(events.take(shared), calls, process, first[shared], after[shared])
    return call


def _last_before(events: DeviceEvents, calls: Launches, process: Ints, first: Ints, after: Ints) -> Ints:
    """Among calls with one id: the last before the event, from the process that drives its device.

    Processes and devices are paired in order when they are equally many.
    """
    devices = distinct(events.device)
    driver = np.searchsorted(devices, events.device)
    any_process = int(process.max()) + 1 != len(devices)
    chosen, settled = first.copy(), np.zeros(len(first), dtype=bool)
    for offset in range(min(int((after - first).max()), _MAX_SHARING_AN_ID)):
        row = np.minimum(first + offset, after - 1)
        fits = (process[row] == driver) | any_process
        fits &= ~settled | (calls.start_ns[row] <= events.start_ns)
        chosen[fits], settled = row[fits], settled | fits
    return chosen
