"""The host's calls that tell why a device waits: syncs, allocations, compilations and collections."""

from typing import NamedTuple

import numpy as np

from tracediff.attribute.host import doing_at
from tracediff.attribute.host_events import HostEvents
from tracediff.attribute.spans import Spans
from tracediff.attribute.work import Work
from tracediff.base.terms import INFERRED_SOURCES, Reason
from tracediff.trace.arrays import among, distinct, last_up_to, pick
from tracediff.trace.columns import HostRanges, Interner, Ints, Mask, RangeKind


class HostCalls(NamedTuple):
    """Sorted by start."""

    start_ns: Ints
    end_ns: Ints
    step: Ints
    doing: Ints  # the number of its `Doing`


def steps_at(work: Work, time_ns: Ints) -> Ints:
    """The step that the host was in at each moment, or -1."""
    windows = work.windows()
    step = last_up_to(np.maximum.accumulate(windows.calls_begin_ns), time_ns)
    return np.where(time_ns < pick(windows.calls_end_ns, step), step, -1)


def find_calls(work: Work, events: HostEvents, reason: Reason, doings: Interner) -> HostCalls:
    """The outermost ranges of one activity. A blocking copy waits for the device, so it is a sync too."""
    ranges = events.doing(reason)
    if reason == "sync":
        ranges = events.doing("sync", "copy")
        asynchronous = events.labelled(ranges, lambda name: "async" in name.lower())
        ranges = ranges.take(~asynchronous & among(ranges.thread, distinct(work.trace.launches.thread)))
    if reason in ("sync", "allocator"):
        ranges = ranges.take(ranges.kind == RangeKind.CALL)
    ranges = _outermost(ranges)
    calls = placed_calls(work, events, ranges, doings)
    if reason == "sync" and _ends_with_closing_sync(work, events, ranges):
        calls.step[-1] = -1
    if work.marked_by in INFERRED_SOURCES and len(work.steps) > 1:
        _complete_last_step(work, calls)
    return calls


def _complete_last_step(work: Work, calls: HostCalls) -> None:
    """No later step shows where the last one ends. It gets the calls that also closed the one before it."""
    last = len(work.steps) - 1

    def after_launches(step: int) -> Mask:
        return calls.start_ns >= int(work.launch_ns[work.linked & (work.step == step)].max(initial=0))

    usual = calls.doing[after_launches(last - 1) & (calls.step == last - 1)]
    following = np.flatnonzero(after_launches(last))[: len(usual)]
    calls.step[following[calls.doing[following] == usual[: len(following)]]] = last


def _ends_with_closing_sync(work: Work, events: HostEvents, syncs: HostRanges) -> bool:
    """PyTorch's profiler waits for the device when it stops. With no marks, only its position tells so."""
    if not (len(syncs) and work.trace.from_torch_profiler) or any(step.mark_ns for step in work.steps):
        return False
    last = syncs.take(syncs.start_ns == syncs.start_ns.max())
    is_after_work = last.start_ns[0] >= work.trace.launches.start_ns.max()
    return bool(is_after_work and events.labelled(last, lambda name: "DeviceSynchronize" in name)[0])


def _outermost(ranges: HostRanges) -> HostRanges:
    spans = Spans(ranges)
    return spans.ranges.take(spans.parent < 0)


def placed_calls(work: Work, events: HostEvents, ranges: HostRanges, doings: Interner) -> HostCalls:
    ranges = ranges.take(np.argsort(ranges.start_ns, kind="stable"))
    doing = doing_at(events, ranges.thread, ranges.start_ns, doings)
    return HostCalls(
        ranges.start_ns, ranges.start_ns + ranges.duration_ns, steps_at(work, ranges.start_ns), doing
    )
