"""What the host was doing at a moment on a thread: a reason, and a place in the user's code."""

from typing import NamedTuple

import numpy as np

from tracediff.attribute.host_events import ANY_THREAD, NO_ACTIVITY, HostEvents, Stretches
from tracediff.attribute.spans import Spans
from tracediff.base.terms import REASONS, Reason
from tracediff.trace.arrays import chains, distinct, group, members, nearest, pick, with_ancestors
from tracediff.trace.columns import Interner, Ints, Mask, RangeKind

# What runs inside these is their own business, so they stand for the op of a place.
_WHOLES = [REASONS.index(reason) for reason in ("gc", "compile", "data_loading", "no_work")]


class Doing(NamedTuple):
    reason: Reason
    path: str = ""
    op: str = ""
    source: str = ""


class Spent(NamedTuple):
    """What the host did in some stretches, summed for each, in the order in which it first did so."""

    step: Ints
    doing: Ints
    before_mark: Ints  # 1 if it began before its step's mark
    duration_ns: Ints


class Host:
    """The nesting of the host's ranges during some stretches. Only the ranges that touch them are kept."""

    def __init__(self, events: HostEvents, stretches: Stretches) -> None:
        self._events = events
        self._overhead = events.overhead
        self._spans = Spans(events.touching(stretches))

    def cut(self, stretches: Stretches) -> tuple[Ints, Stretches]:
        """Pieces in which no range opens or closes, each with the row of its stretch."""
        parts = [(np.empty(0, dtype=np.int64),) * 3]
        for thread, rows in members(stretches.thread):
            own = self._spans.ranges.thread == thread
            edges = [self._spans.ranges.start_ns[own], self._spans.end_ns[own]]
            cuts = distinct(np.concatenate([*edges, self._overhead.ranges.start_ns, self._overhead.end_ns]))
            row, start_ns, end_ns = _cut_at(cuts, stretches.start_ns[rows], stretches.end_ns[rows])
            parts.append((rows[row], start_ns, end_ns))
        row, start_ns, end_ns = (np.concatenate(column) for column in zip(*parts, strict=True))
        return row, Stretches(stretches.thread[row], start_ns, end_ns)

    def has_open(self, thread: Ints, time_ns: Ints) -> Mask:
        return self._spans.enclosing(thread, time_ns) >= 0

    def doing(self, thread: Ints, time_ns: Ints, table: Interner) -> Ints:
        """For each moment, the number of its `Doing` in `table`."""
        innermost = self._spans.enclosing(thread, time_ns)
        numbers = pick(self._describe(innermost, table), innermost, table[Doing("python")])
        in_call = pick(self._spans.ranges.kind, innermost) == RangeKind.CALL
        overhead = self._overhead.enclosing(np.full(len(thread), ANY_THREAD), time_ns)
        for name in distinct(self._overhead.ranges.name).tolist():
            if self._events.activity[name] != NO_ACTIVITY:
                reason = REASONS[self._events.activity[name]]
                # The driver loads code inside a call, so only a thread that is in one waits for that.
                held = (pick(self._overhead.ranges.name, overhead) == name) & (
                    in_call | (reason == "profiler")
                )
                numbers[held] = table[Doing(reason, op=self._text(name))]
        return numbers

    def _text(self, name: int) -> str:
        return (self._events.labels[name] or "") if name >= 0 else ""

    def _describe(self, wanted: Ints, table: Interner) -> Ints:
        """The `Doing` of each range in `wanted`, when it is the innermost."""
        ranges, parent = self._spans.ranges, self._spans.parent
        activity = self._events.activity[ranges.name]
        reason, cause = self._activities(activity)
        plain = activity == NO_ACTIVITY
        dispatching = np.isin(ranges.kind, [RangeKind.OP, RangeKind.CALL, RangeKind.PROFILER])
        reason = np.where(
            cause >= 0, reason, np.where(dispatching, REASONS.index("launch"), REASONS.index("python"))
        )
        op = outermost(parent, ranges.kind == RangeKind.OP)
        op = np.where(np.isin(reason, _WHOLES) | (op < 0), cause, op)
        op = np.where((op < 0) & dispatching, np.arange(len(op)), op)
        frame = nearest(parent, plain & (ranges.kind == RangeKind.FRAME))
        path, paths = self._paths(plain, wanted)

        rows = np.flatnonzero(np.bincount(wanted[wanted >= 0], minlength=len(parent)))
        columns = (reason[rows], path[rows], pick(ranges.name, op[rows]), pick(ranges.name, frame[rows]))
        number, first = group(*columns)
        distinct = [
            table[Doing(REASONS[why], paths[where], self._text(what), self._text(line))]
            for why, where, what, line in zip(*(column[first].tolist() for column in columns), strict=True)
        ]
        described = np.full(len(parent), -1)
        described[rows] = np.array(distinct, dtype=np.int64)[number]
        return described

    def _activities(self, activity: Ints) -> tuple[Ints, Ints]:
        """Each range's weightiest activity among those around it, and the range that stands for that."""
        parent, kind = self._spans.parent, self._spans.ranges.kind
        reason, cause = np.full(len(parent), NO_ACTIVITY), np.full(len(parent), -1)
        for number in sorted(set(distinct(activity).tolist()) - {NO_ACTIVITY}, reverse=True):
            # An annotation names an activity better than a library's frame does.
            for is_one in (activity == number, (activity == number) & (kind != RangeKind.FRAME)):
                around = outermost(parent, is_one)
                reason[around >= 0], cause[around >= 0] = number, around[around >= 0]
        return reason, cause

    def _paths(self, plain: Mask, wanted: Ints) -> tuple[Ints, list[str]]:
        """The modules around each range. Outside all modules, the annotations around it stand in."""
        ranges, parent = self._spans.ranges, self._spans.parent
        path = np.full(len(parent), -1)
        paths: list[str] = []
        for kind in (RangeKind.ANNOTATION, RangeKind.MODULE):
            is_one = plain & (ranges.kind == kind)
            around = nearest(parent, is_one)
            above = np.where(is_one, pick(around, parent), -1)
            chain, table = chains(above, ranges.name, with_ancestors(above, pick(around, wanted)))
            path = np.where(pick(chain, around) >= 0, pick(chain, around) + len(paths), path)
            paths += ["/".join(map(self._text, names)) for names in table]
        return path, [*paths, ""]


def doing_at(events: HostEvents, thread: Ints, time_ns: Ints, table: Interner) -> Ints:
    """For each moment, the number of its `Doing` in `table`."""
    if not len(thread):
        return np.empty(0, dtype=np.int64)
    return Host(events, Stretches(thread, time_ns, time_ns + 1)).doing(thread, time_ns, table)


def outermost(parent: Ints, wanted: Mask) -> Ints:
    """Each node's farthest wanted ancestor, itself included."""
    closest = nearest(parent, wanted)
    is_inner = wanted & (pick(closest, parent) >= 0)
    return nearest(parent, wanted & ~is_inner) if is_inner.any() else closest


def _cut_at(cuts: Ints, start_ns: Ints, end_ns: Ints) -> tuple[Ints, Ints, Ints]:
    first = np.searchsorted(cuts, start_ns, side="right")
    pieces = np.searchsorted(cuts, end_ns, side="left") - first + 1
    row = np.repeat(np.arange(len(first)), pieces)
    place = np.arange(len(row)) - np.repeat(np.cumsum(pieces) - pieces, pieces)
    cut = first[row] + place
    cuts = np.append(cuts, 0)
    return (
        row,
        np.where(place == 0, start_ns[row], cuts[cut - 1]),
        np.where(place == pieces[row] - 1, end_ns[row], cuts[cut]),
    )
