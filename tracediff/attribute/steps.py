"""Puts each device event into the step that launched it."""

import numpy as np

from tracediff.attribute.aside import set_aside
from tracediff.attribute.iterations import inferred_marks
from tracediff.attribute.layers import HEAVY
from tracediff.attribute.marks import Mark, Marks, written_marks
from tracediff.attribute.order import KernelOrder, left_over
from tracediff.attribute.phases import is_serving, name_serving_phases
from tracediff.attribute.replays import Replay, categories_of
from tracediff.attribute.sizes import size_by_lookups
from tracediff.attribute.work import Step, UnusableTraceError, Work
from tracediff.base.patterns import UserPattern
from tracediff.base.terms import ASIDES, INFERRED_SOURCES, ROLES, Notice
from tracediff.trace.arrays import distinct, last_up_to, lowest, narrow, pick
from tracediff.trace.columns import Ints

STUB_SHARE = 0.1  # of the events of the step before
TRAILING_SHARE = 0.25  # of a step's matrix kernels; so many more after the last mark are other work
MIN_MARKS_FOR_TRAILING = 2
_EARLIEST, _LATEST = -(1 << 62), 1 << 62


def assign_steps(work: Work, replays: list[Replay], marker: UserPattern | None, lost_ns: Ints) -> Ints:
    """Fill in `work.step` and `work.steps`. Returns the steps of `lost_ns`, launches without work."""
    if work.events.step is not None and (work.events.step >= 0).any() and not marker:
        numbers = distinct(work.events.step[work.events.step >= 0])
        work.step = narrow(np.where(work.events.step >= 0, np.searchsorted(numbers, work.events.step), -1))
        work.steps, work.marked_by = [Step() for _ in numbers], "the file's step numbers"
        return np.full(len(lost_ns), -1)
    serving = bool(replays) and is_serving(work)  # it only changes what a replay is taken for
    found = _find_marks(work, replays, marker, serving)
    by_launch = bool(work.linked.any()) and not found.on_device
    on_host = by_launch and bool(found.source)
    timed = work.linked if by_launch else np.ones(len(work), dtype=bool)
    times_ns = work.launch_ns if by_launch else work.events.start_ns
    work_ns = np.concatenate([times_ns[timed], lost_ns])
    marks = _with_work(found.marks, work_ns)
    marks = _without_stub(marks, work_ns) if found.source == "ProfilerStep" else marks
    if found.source and found.source not in INFERRED_SOURCES and marks:
        marks = _with_edges(work, marks, by_launch)
    starts_ns = [mark.start_ns for mark in marks]

    def step_at(moments_ns: Ints) -> Ints:
        return last_up_to(np.array(starts_ns, dtype=np.int64), moments_ns)

    work.step = np.where(timed, narrow(step_at(times_ns)), -1)
    work.steps = [
        Step(m.kind, m.lengths, (m.start_ns, m.end_ns) if on_host else None, is_beside_loop=m.is_beside_loop)
        for m in marks
    ]
    work.marked_by = found.source
    if by_launch:
        _place_unlinked(work)
    if found.on_device:
        work.step[left_over(work)] = -1
    if work.linked.any():
        work.aside[~work.linked & (work.step < 0)] = ASIDES.index("before the capture")
    name_serving_phases(work, replays if serving else [], starts_ns)
    lost = _steps_of_neighbours(work, lost_ns) if found.on_device else step_at(lost_ns)
    renumbered = set_aside(work, {number: mark.aside for number, mark in enumerate(marks) if mark.aside})
    size_by_lookups(work)
    return pick(renumbered, lost)


def _find_marks(work: Work, replays: list[Replay], marker: UserPattern | None, serving: bool) -> Marks:
    whole = Marks([Mark(_EARLIEST, _LATEST)], "")
    if work.trace.is_totals:
        return whole
    found = written_marks(work.trace, distinct(work.events.device), marker)
    if marker and not found:
        raise UnusableTraceError(
            f"no annotation, op, module or frame matches --step-marker {marker.pattern!r}",
            "wrap each step in torch.profiler.record_function(name), and match that name",
        )
    times_ns = (
        work.launch_ns[work.linked]
        if found and not found.on_device and work.linked.any()
        else work.events.start_ns
    )
    if found and (not len(work) or _with_work(found.marks, times_ns)):
        return found
    if len(work) and (found := inferred_marks(work, replays, serving=serving)):
        return found
    if len(work) and not work.on_cpu and not (work.events.role == ROLES.index("kernel")).any():
        return whole  # a device that only copies has no iterations to mark
    remedy = (
        "Give the profiler a schedule and call its step() after"
        if work.trace.from_torch_profiler
        else "Put a range named step around"
    )
    if work.events.scope is not None:
        remedy = "Put jax.profiler.StepTraceAnnotation or tf.profiler.experimental.Trace around"
    message = (
        "No step marks or repeating iterations were found, so the whole trace is one step. "
        f"{remedy} each iteration, or name your own range with --step-marker."
    )
    work.notices.append(Notice("no_steps", message))
    return whole


def _with_work(marks: list[Mark], times_ns: Ints) -> list[Mark]:
    times_ns = distinct(times_ns)
    first = np.searchsorted(times_ns, [mark.start_ns for mark in marks])
    after = np.searchsorted(times_ns, [mark.end_ns for mark in marks], side="right")
    # A moment on the border of two marks is the later one's.
    after[:-1] = np.minimum(after[:-1], first[1:])
    return [mark for mark, busy in zip(marks, (after > first).tolist(), strict=True) if busy]


def _without_stub(marks: list[Mark], times_ns: Ints) -> list[Mark]:
    """The last `profiler.step()` opens a mark that catches what the script does before it stops.

    As a step, that would make a lone real step before it look like warm-up.
    """
    if len(marks) < 2:
        return marks
    both, last = (np.count_nonzero(times_ns >= mark.start_ns) for mark in marks[-2:])
    return marks[:-1] if last < STUB_SHARE * (both - last) else marks


def _with_edges(work: Work, marks: list[Mark], by_launch: bool) -> list[Mark]:
    """Marks for the matrix work before the first mark, and for more of it than is usual after the last.

    A mark that was open when the capture began or ended is not recorded, so these are often fragments.
    """
    times_ns = work.launch_ns if by_launch else work.events.start_ns
    outside = (times_ns < marks[0].start_ns) | (times_ns > marks[-1].end_ns)
    outside &= work.linked | (not by_launch)
    if set(categories_of(work, np.flatnonzero(outside), with_ops=False)).isdisjoint(HEAVY):
        return marks
    order = KernelOrder.by_launch(work) if by_launch else KernelOrder.by_start(work)
    ends_ns = [*(mark.start_ns for mark in marks[1:]), _LATEST]
    steps = [order.between(mark.start_ns, end_ns) for mark, end_ns in zip(marks, ends_ns, strict=True)]
    head = range(steps[0].start)
    added = []
    if order.heavy_count(head):
        is_piece = marks[0].kind.phase != "step" and order.depth(head) <= max(map(order.depth, steps))
        if is_piece or any(order.ends_like(head, step) for step in steps[:2]):
            added.append(Mark(_EARLIEST, marks[0].start_ns, aside="fragment"))
    tails = [order.between(mark.end_ns + 1, end_ns) for mark, end_ns in zip(marks, ends_ns, strict=True)]
    if len(marks) >= MIN_MARKS_FOR_TRAILING:
        usual = max(order.heavy_count(tail) if tail else 0 for tail in tails[:-1])
        tail, last = tails[-1], range(steps[-1].start, tails[-1].start)
        if order.heavy_count(tail) - usual > max(TRAILING_SHARE * order.heavy_count(last), 1):
            rest = range(order.after_heavy(tail.start, usual), tail.stop)
            is_piece = marks[-1].kind.phase != "step" and order.depth(rest) < order.depth(last)
            mark = Mark(int(order.times_ns[rest.start]), _LATEST, aside="outside steps")
            if is_piece or order.starts_like(rest, last):
                mark.aside = "fragment"
            added.append(mark)
    return sorted(marks + added, key=lambda mark: mark.start_ns)


def _place_unlinked(work: Work) -> None:
    rows = np.flatnonzero(~work.linked & ~left_over(work))
    if len(rows) and work.steps:
        first_ns = lowest(work.step, work.events.start_ns, len(work.steps))
        first_ns = np.minimum.accumulate(first_ns[::-1])[::-1]
        step = last_up_to(first_ns, work.events.start_ns[rows])
        work.step[rows] = step if work.marked_by else 0


def _steps_of_neighbours(work: Work, launches_ns: Ints) -> Ints:
    """With marks on the device, a launch is placed by the launch before it."""
    rows = np.flatnonzero(work.linked & (work.step >= 0))
    if not len(rows) or not len(launches_ns):
        return np.full(len(launches_ns), -1)
    rows = rows[np.argsort(work.launch_ns[rows], kind="stable")]
    before = last_up_to(work.launch_ns[rows], launches_ns)
    return pick(work.step[rows], before.clip(min=0))
