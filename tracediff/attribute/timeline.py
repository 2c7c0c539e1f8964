"""Where each step begins and ends on the device, so that steps tile its timeline."""

import re
from typing import NamedTuple

import numpy as np

from tracediff.attribute.work import Window, Work, ranges_of
from tracediff.trace.arrays import group, highest, lowest, pick, sums
from tracediff.trace.columns import Ints, RangeKind

# A queued kernel starts within microseconds. A first step that is held longer is behind unrecorded work.
UNRECORDED_WORK_NS = 1_000_000
_NEVER = -(1 << 62)
_ALL = slice(None)
_STEP_NUMBER = re.compile(r"ProfilerStep#(\d{1,18})")


def union_ns(start_ns: Ints, duration_ns: Ints) -> int:
    """The time in which at least one event runs. Events are sorted by start."""
    if not len(start_ns):
        return 0
    reach_ns = start_ns + duration_ns
    np.maximum.accumulate(reach_ns, out=reach_ns)
    gaps_ns = start_ns[1:] - reach_ns[:-1]
    return int(reach_ns[-1] - start_ns[0] - gaps_ns.clip(min=0, out=gaps_ns).sum())


def ends_of(work: Work, rows: Ints | slice = _ALL) -> Ints:
    """When each event ends. On a CPU an event is an op's self time, and ends with the op."""
    if work.on_cpu:
        return work.events.start_ns[rows] + work.trace.launches.duration_ns[work.events.launch[rows]]
    return work.events.start_ns[rows] + work.events.duration_ns[rows]


def launch_ends_of(work: Work, rows: Ints | slice = _ALL) -> Ints:
    end_ns = pick(work.trace.launches.duration_ns, work.events.launch[rows], 0)
    end_ns += work.launch_ns[rows]
    return end_ns


def linked_steps(work: Work) -> Ints:
    """The step of each event that has a launch, and -1 for the others."""
    return np.where(work.linked, work.step, -1)


class _Extent(NamedTuple):
    """Of one step's events, on the device's clock."""

    first_event: int
    end_ns: int
    main_stream: int  # the one with most of its time
    main_first_event: int
    main_start_ns: int
    main_end_ns: int
    streams: frozenset[int]

    def runs_beside(self, other: "_Extent") -> bool:
        apart = self.main_stream not in other.streams and other.main_stream not in self.streams
        return apart and self.main_start_ns < other.main_end_ns and other.main_start_ns < self.main_end_ns


def _step_extents(work: Work, end_ns: Ints) -> dict[int, _Extent]:
    number, first = group(work.step, work.events.stream)
    columns = (
        work.step[first],
        sums(number, work.events.duration_ns, len(first)),
        work.events.stream[first],
        first,
        highest(number, end_ns, len(first)),
    )
    by_step: dict[int, list[list[int]]] = {}
    for step, *stream in zip(*(column.tolist() for column in columns), strict=True):
        by_step.setdefault(step, []).append(stream)
    by_step.pop(-1, None)
    extents = {}
    for step, streams in by_step.items():
        _, main, main_first, main_end_ns = max(streams)
        _, numbers, firsts, ends = zip(*streams, strict=True)
        main_start_ns = int(work.events.start_ns[main_first])
        extents[step] = _Extent(
            min(firsts), max(ends), main, main_first, main_start_ns, main_end_ns, frozenset(numbers)
        )
    return extents


def _without_stragglers(extents: dict[int, _Extent]) -> dict[int, _Extent]:
    """Side work that outlasts the whole next step, such as a checkpoint's copy, does not end its own."""
    settled = dict(extents)
    following: dict[int, int] = {}  # by main stream, the end of the next step on it
    for step, extent in reversed(extents.items()):
        if extent.main_end_ns < following.get(extent.main_stream, _NEVER) <= extent.end_ns:
            settled[step] = extent._replace(end_ns=extent.main_end_ns)
        following[extent.main_stream] = settled[step].end_ns
    return settled


def _host_starts(work: Work) -> list[int]:
    """When the host began each step: at its mark, else at its first launch."""
    first_launch_ns = lowest(linked_steps(work), work.launch_ns, len(work.steps)).tolist()
    return [
        step.mark_ns[0] if step.mark_ns else ns for step, ns in zip(work.steps, first_launch_ns, strict=True)
    ]


def _after_cuts(work: Work, host_starts: list[int]) -> set[int]:
    """The steps that follow a jump in the profiler's step numbers: the steps between were not recorded."""
    marks = ranges_of(work.trace, RangeKind.ANNOTATION, _STEP_NUMBER.fullmatch)
    numbers = [int(work.trace.names[name].partition("#")[2]) for name in marks.name.tolist()]
    present, first = set(numbers), min(numbers, default=0)
    cuts = [
        ns
        for n, ns in zip(numbers, marks.start_ns.tolist(), strict=True)
        if n > first and n - 1 not in present
    ]
    return set(np.searchsorted(np.maximum.accumulate(host_starts), cuts).tolist())


def _opening(work: Work, step: int, extent: _Extent, free_from_ns: int, held_from_ns: int) -> int:
    """A step that follows no recorded step begins at its mark, or when the device is free for it.

    From `held_from_ns` on, its main stream has work queued, and no recorded event keeps that from starting.
    """
    first_ns, mark_ns = int(work.events.start_ns[extent.first_event]), work.steps[step].mark_ns
    if mark_ns is None:
        return first_ns
    begin_ns = min(max(mark_ns[0], free_from_ns), first_ns)
    if extent.main_start_ns - held_from_ns > max(UNRECORDED_WORK_NS, held_from_ns - begin_ns):
        return extent.main_start_ns
    return begin_ns


def tile(work: Work) -> None:
    """Give each step its window: from the end of the step before it to the end of its own last event."""
    if work.trace.is_totals or not work.steps:
        return
    end_ns, launch_end_ns = ends_of(work), launch_ends_of(work)
    extents = _without_stragglers(_step_extents(work, end_ns))
    host_starts = _host_starts(work)
    host_ends = _host_ends(work, host_starts, launch_end_ns)
    after_cuts = _after_cuts(work, host_starts)
    outside_until_ns = np.maximum.accumulate(np.where(work.step < 0, end_ns, _NEVER))
    busy_until_ns = np.append(_NEVER, np.maximum.accumulate(end_ns))  # before each event
    latest: dict[int, _Extent] = {}  # by main stream
    for number, extent in extents.items():
        step = work.steps[number]
        before = [other.end_ns for other in latest.values() if not other.runs_beside(extent)]
        free_from_ns = max([min(int(outside_until_ns[extent.first_event]), extent.main_start_ns), *before])
        # A step that lost kernels has no known end.
        opens = not before or number in after_cuts or not work.steps[number - 1].complete
        begin_ns = free_from_ns
        if opens:
            first = extent.main_first_event
            held_from_ns = max(int(launch_end_ns[first]), int(busy_until_ns[first]))
            opening_ns = _opening(work, number, extent, free_from_ns, held_from_ns)
            begin_ns = max([opening_ns, *before])
        step_end_ns = max(extent.end_ns, begin_ns)
        if len(work.steps) == 1 and step.mark_ns:  # no later step waits for what the host does last
            step_end_ns = max(step_end_ns, step.mark_ns[1])
        calls_ns = host_starts[number] if opens else host_ends[number - 1], host_ends[number]
        if len(work.steps) == 1 and not work.marked_by and (work.step >= 0).all():
            calls_ns = _NEVER, -_NEVER
        step.window = Window(begin_ns, step_end_ns, host_starts[number], *calls_ns, opens)
        latest[extent.main_stream] = extent._replace(end_ns=step_end_ns)


def _host_ends(work: Work, host_starts: list[int], launch_end_ns: Ints) -> list[int]:
    """Calls between two marks count in the later step, so that only the first step can lack them.

    The profiler's closing sync comes after the last end.
    """
    last_launch_ns = highest(work.step, launch_end_ns, len(work.steps)).tolist()
    ends = []
    for step, launch_ns, next_ns in zip(work.steps, last_launch_ns, [*host_starts[1:], None], strict=True):
        end_ns = max(launch_ns, step.mark_ns[1]) if step.mark_ns else launch_ns
        if next_ns is not None:
            end_ns = min(end_ns, next_ns) if step.mark_ns else next_ns
        ends.append(end_ns)
    return ends


def marked_times(work: Work) -> Ints:
    """Each step's device work, widened to its mark. Format 1 took this for wall time."""
    size = len(work.steps)
    start_ns, end_ns = work.events.start_ns, work.events.start_ns + work.events.duration_ns
    first = lowest(work.step, np.arange(len(work)), size)
    steps = np.flatnonzero(first < len(work))
    first = first[steps]
    begin, end = start_ns[first], highest(work.step, end_ns, size)[steps]
    marks = [work.steps[step].mark_ns or own for step, *own in zip(steps, begin, end, strict=True)]
    mark_begin, mark_end = np.array(marks, dtype=np.int64).reshape(-1, 2).T
    free_from = np.where(first > 0, np.maximum.accumulate(end_ns)[first - 1], mark_begin)
    wall = np.zeros(size, dtype=np.int64)
    begin = np.minimum(begin, np.maximum(mark_begin, free_from))
    # A step's first kernel may run early on a side stream, while the step before still holds the device.
    begin[1:] = np.maximum(begin[1:], np.maximum.accumulate(end)[:-1])
    wall[steps] = np.maximum(end, mark_end) - begin
    return wall
