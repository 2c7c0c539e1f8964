"""A trace's host ranges and launch calls, labelled, and found by the stretch of time that they touch."""

from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from tracediff.attribute.annotations import annotation_namer
from tracediff.attribute.backward import BACKWARD_NODE
from tracediff.attribute.marks import is_step_mark
from tracediff.attribute.modules import class_name
from tracediff.attribute.spans import Spans
from tracediff.attribute.timeline import linked_steps
from tracediff.attribute.work import Work, name_mask
from tracediff.base.terms import REASONS, Reason
from tracediff.kernels.names import op_name
from tracediff.trace.activity import activity_of
from tracediff.trace.arrays import constant, distinct, group, lowest, members, narrow, pick
from tracediff.trace.columns import HostRanges, Ints, Launches, Mask, RangeKind, from_rows, joined
from tracediff.trace.frames import is_named_user_frame, source_line

ANY_THREAD = -1  # of the profiler's own events, where it does not say which thread they held up
NO_ACTIVITY = len(REASONS)
_PAGE_ROWS = 256


class Stretches(NamedTuple):
    thread: Ints
    start_ns: Ints
    end_ns: Ints

    def take(self, rows: Ints | Mask) -> "Stretches":
        return Stretches(*(column[rows] for column in self))


class _Sort(NamedTuple):
    """Ranges that are labelled alike."""

    kind: int
    name: int
    blocks: int  # 1 for an asynchronous copy that blocks, as one does if the host's memory is pageable


class _Paged:
    """Rows come roughly in order of time, so most pages of them need no look."""

    def __init__(self, ranges: HostRanges) -> None:
        self.ranges = ranges
        pages = np.arange(0, len(ranges), _PAGE_ROWS)
        start_ns = np.minimum.reduceat(ranges.start_ns, pages)
        end_ns = np.maximum.reduceat(ranges.start_ns + ranges.duration_ns, pages)
        self._pages = Stretches(constant(len(pages)), start_ns, end_ns)

    def pages_near(self, stretches: Stretches) -> Ints:
        anywhere = stretches._replace(thread=constant(len(stretches.thread)))
        return np.flatnonzero(_touching(self._pages, anywhere))

    def touching(self, stretches: Stretches) -> HostRanges:
        rows = (self.pages_near(stretches)[:, None] * _PAGE_ROWS + np.arange(_PAGE_ROWS)).ravel()
        rows = rows[rows < len(self.ranges)]
        start_ns = self.ranges.start_ns[rows]
        near = Stretches(self.ranges.thread[rows], start_ns, start_ns + self.ranges.duration_ns[rows])
        return self.ranges.take(rows[_touching(near, stretches)])


class HostEvents:
    """In the ranges that it returns, a name is an index into `labels` and `activity`."""

    def __init__(self, work: Work) -> None:
        trace = work.trace
        # The launches stay a table of their own, which shares its columns with the trace.
        ranges, calls = trace.ranges.take(trace.ranges.kind != RangeKind.DEVICE_ANNOTATION), _calls(work)
        tables = [_sorted_out(ranges, constant(len(ranges), 0)), _sorted_out(calls, _blocking(work))]
        sorts = sorted({sort for _, own in tables for sort in own})
        named = [(RangeKind(kind), trace.names[name] if name >= 0 else "") for kind, name, _ in sorts]
        activities = [activity_of(kind, name) for kind, name in named]
        annotation_name = annotation_namer(trace)
        self.labels = [
            _label(kind, name, bool(does), annotation_name)
            for (kind, name), does in zip(named, activities, strict=True)
        ]
        self.activity = np.array([REASONS.index(a) if a else NO_ACTIVITY for a in activities], dtype=np.int8)
        self.activity[[number for number, sort in enumerate(sorts) if sort.blocks]] = REASONS.index("copy")
        of_program = [kind not in (RangeKind.CALL, RangeKind.PROFILER) for kind, _ in named]
        self.code = [label for label in compress(self.labels, of_program) if label]

        numbers = {sort: number for number, sort in enumerate(sorts)}
        ranges, calls = (
            replace(table, name=np.array([numbers[sort] for sort in own], dtype=np.int32).take(table.name))
            for table, own in tables
        )
        marks = np.array([is_step_mark(name) for _, name in named], dtype=bool)
        self.own_threads = _own_threads(work, distinct(ranges.thread[marks[ranges.name]]))
        ranges.take_in_place(np.array([label is not None for label in self.labels], dtype=bool)[ranges.name])
        self._tables = _Paged(ranges), _Paged(calls)
        self.overhead = Spans(
            ranges.take((ranges.kind == RangeKind.PROFILER) & (ranges.thread == ANY_THREAD))
        )

    def __len__(self) -> int:
        return sum(len(table.ranges) for table in self._tables)

    def touching(self, stretches: Stretches) -> HostRanges:
        return joined(*(table.touching(stretches) for table in self._tables))

    def count_near(self, stretches: Stretches) -> int:
        """At least as many as `touching` would give, and soon worked out."""
        return _PAGE_ROWS * sum(len(table.pages_near(stretches)) for table in self._tables)

    def doing(self, *reasons: Reason) -> HostRanges:
        wanted = np.isin(self.activity, [REASONS.index(reason) for reason in reasons])
        return joined(*(table.ranges.take(wanted.take(table.ranges.name)) for table in self._tables))

    def labelled(self, ranges: HostRanges, test: Callable[[str], object]) -> Mask:
        return np.array([bool(label and test(label)) for label in self.labels], dtype=bool)[ranges.name]


def _calls(work: Work) -> HostRanges:
    launches = from_rows(Launches) if work.on_cpu else work.trace.launches
    none, innermost = constant(len(launches)), constant(len(launches), np.iinfo(np.int32).max)
    kind = np.full(len(launches), RangeKind.CALL, dtype=np.int8)
    return HostRanges(
        launches.start_ns, launches.duration_ns, launches.thread, kind, launches.name, innermost, none, none
    )


def _blocking(work: Work) -> Ints:
    """`_Sort.blocks` of each of `_calls`."""
    if work.on_cpu:
        return constant(0)
    blocks = np.zeros(len(work.trace.launches), dtype=np.int8)
    pageable = name_mask(work.kernels, work.kernel, lambda name: "pageable" in name.lower())
    blocks[work.events.launch[pageable & work.linked]] = 1
    return blocks


def _sorted_out(ranges: HostRanges, blocks: Ints) -> tuple[HostRanges, list[_Sort]]:
    """The ranges with their names as indexes into the list."""
    columns = (ranges.kind, ranges.name, blocks)
    number, first = group(*columns)
    sorts = map(_Sort, *(column[first].tolist() for column in columns))
    return replace(ranges, name=narrow(number)), list(sorts)


def _own_threads(work: Work, marking_threads: Ints) -> Ints:
    """The thread that runs each step: the one that marks the steps, else that of its first launch."""
    steps = len(work.steps)
    if len(marking_threads) == 1:
        return np.full(steps, marking_threads[0], dtype=np.int32)
    step = linked_steps(work)
    earliest = np.flatnonzero(work.launch_ns == pick(lowest(step, work.launch_ns, steps), step))
    first = lowest(step[earliest], earliest, steps)
    return pick(work.thread, np.where(first < len(work), first, -1))


def _label(
    kind: RangeKind, name: str, is_activity: bool, annotation_name: Callable[[str], str]
) -> str | None:
    """How a range is named in a place. None for one that tells nothing, such as a step's mark."""
    if kind == RangeKind.FRAME:
        return source_line(name) if is_activity or is_named_user_frame(name) else None
    if is_step_mark(name):
        return None
    if kind == RangeKind.MODULE:
        return class_name(name)
    if kind == RangeKind.ANNOTATION and not is_activity:
        return annotation_name(name)
    return op_name(name.removeprefix(BACKWARD_NODE)) if name else ""


def _touching(ranges: Stretches, stretches: Stretches) -> Mask:
    touching = np.zeros(len(ranges.thread), dtype=bool)
    for thread, rows in members(stretches.thread):
        rows = rows[np.argsort(stretches.start_ns[rows], kind="stable")]
        start_ns, reach = stretches.start_ns[rows], np.maximum.accumulate(stretches.end_ns[rows])
        near = (ranges.start_ns < reach[-1]) & (ranges.end_ns > start_ns[0])
        own = np.flatnonzero(near & (ranges.thread == thread))
        first = np.searchsorted(reach, ranges.start_ns.take(own), side="right")
        touching[own] = start_ns.take(first) < ranges.end_ns.take(own)
    return touching
