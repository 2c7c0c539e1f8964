"""How long the host works in each function, module and op, whether or not the device waits for it."""

from collections import Counter

import numpy as np

from tracediff.attribute.host import outermost
from tracediff.attribute.host_events import NO_ACTIVITY, HostEvents, Stretches
from tracediff.attribute.spans import Spans
from tracediff.attribute.work import Work
from tracediff.base.terms import CodeLevel
from tracediff.trace.arrays import distinct, nearest, pick, sums
from tracediff.trace.columns import HostRanges, Ints, Mask, RangeKind

MAX_RANGES_TIMED = 100_000  # of a longer trace, the last steps stand for all


def code_times_ns(work: Work, events: HostEvents) -> dict[CodeLevel, dict[str, float]]:
    """Of a mean step, by the name that a place would have at each level. Time in none is under "".

    Runtime calls and activities such as loading are left out, since a host that is ahead waits in them.
    """
    if not work.steps:
        return {}
    steps = _steps_looked_at(work, events)
    begin_ns, end_ns = _begin_ns(work, len(work.steps) - steps), work.steps[-1].window.calls_end_ns
    own_thread = int(events.own_threads[0])
    threads = np.append(distinct(work.trace.launches.thread), own_thread)
    spans = Spans(
        events.touching(Stretches(threads, *(np.full(len(threads), ns) for ns in (begin_ns, end_ns))))
    )
    ranges, parent = spans.ranges, spans.parent

    time_ns = spans.end_ns.clip(max=end_ns) - ranges.start_ns.clip(min=begin_ns)
    nested = parent >= 0
    self_ns = (time_ns - sums(parent[nested], time_ns[nested], len(parent))).clip(min=0)
    outside_ns = max(end_ns - begin_ns - int(time_ns[~nested & (ranges.thread == own_thread)].sum()), 0)
    plain = events.activity[ranges.name] == NO_ACTIVITY
    working = plain & ~_of_kinds(ranges, RangeKind.CALL, RangeKind.PROFILER)
    owners: dict[CodeLevel, Ints] = {
        "function": nearest(parent, plain & _of_kinds(ranges, RangeKind.FRAME)),
        "module": nearest(parent, plain & _of_kinds(ranges, RangeKind.MODULE, RangeKind.ANNOTATION)),
        "op": outermost(parent, _of_kinds(ranges, RangeKind.OP)),
    }
    labels = ["", *events.labels]
    times_ns = {}
    for level, owner in owners.items():
        totals_ns = sums(pick(ranges.name, owner[working]) + 1, self_ns[working], len(labels))
        by_label: Counter[str] = Counter({"": outside_ns})
        for number in np.flatnonzero(totals_ns).tolist():
            by_label[labels[number] or ""] += int(totals_ns[number])
        times_ns[level] = {label: total_ns / steps for label, total_ns in by_label.items()}
    return times_ns


def _steps_looked_at(work: Work, events: HostEvents) -> int:
    """How many of the last steps are timed. The first step may be cold."""
    fitting = len(work.steps) * MAX_RANGES_TIMED // max(len(events), 1)
    return max(min(fitting, len(work.steps) - 1), 1)


def _begin_ns(work: Work, step: int) -> int:
    """What the host does between two marks is the later step's."""
    before_ns = work.steps[step - 1].mark_ns if step else None
    begin_ns = work.steps[step].window.host_begin_ns
    return min(before_ns[1], begin_ns) if before_ns else begin_ns


def _of_kinds(ranges: HostRanges, *kinds: RangeKind) -> Mask:
    return np.isin(ranges.kind, kinds)
