"""Finds what the profiler lost or mistimed, so that a broken capture never looks fast."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from tracediff.attribute.replays import Replay, categories_of
from tracediff.attribute.spans import Spans
from tracediff.attribute.work import StepKind, Work
from tracediff.base.terms import ROLES, Notice
from tracediff.base.units import counted, format_time
from tracediff.trace.arrays import group, members, pick
from tracediff.trace.columns import HostRanges, Ints, Launches, LaunchKind, Mask, Trace

MAX_DURATION_NS = 30 * 60 * 10**9  # longer is an overflowed counter: 2^32 us is 72 minutes
# Dependent launches overlap a neighbour or two. A mistimed kernel covers many, and is out of character.
OVERRUN_COVERS = 4
OVERRUN_TIMES_USUAL = 20
OVERRUN_FROM_NS = 20_000_000
# A shorter one must also be a rare sight: on some streams, such as a graph's, kernels do run side by side.
SHORT_OVERRUN_SHARE = 0.001  # of the stream's events, or else one or two of them
MAX_SHORT_OVERRUNS = 2
MANY_COVERED = 16  # a kernel that covers so many is out of character at a few times its usual time
FEW_TIMES_USUAL = 3
OVERRUN_ANYWAY_NS = 500_000_000
OVERRUN_NEIGHBOURS = 20_000  # events on each side that give a kernel's usual time: several steps' worth
UNPAIRED_SHARE = 0.8  # of the kernels without a launch; fewer launches without a kernel are true losses
GRAPHS_TRIED = 16  # the largest of a place, against which the others are tried as cut copies
SHORT_REPLAY = 0.9  # of the kernels in the other replays of its graph


@dataclass
class Damage:
    """Of a whole trace."""

    mistimed: Mask  # per device event
    zeroed: int
    missing_ns: Ints  # kernel launches without a kernel


def launch_spans(launches: Launches, start_ns: Ints, duration_ns: Ints) -> Spans:
    blank = np.zeros(len(launches), dtype=np.int8)
    return Spans(HostRanges(start_ns, duration_ns, launches.thread, blank, blank, blank, blank, blank))


def capture_spans(launches: Launches) -> Spans:
    """From each StreamBeginCapture to its end. Launches in there are recorded, not run."""
    begins = launches.take(launches.kind == LaunchKind.BEGIN_CAPTURE)
    ends = launches.take(launches.kind == LaunchKind.END_CAPTURE)
    end_ns = np.full(len(begins), 1 << 62)
    for thread, rows in members(begins.thread):
        own = np.append(np.sort(ends.start_ns[ends.thread == thread]), 1 << 62)
        end_ns[rows] = own[np.searchsorted(own, begins.start_ns[rows])]
    return launch_spans(begins, begins.start_ns, end_ns - begins.start_ns)


def find_damage(trace: Trace) -> Damage:
    events, launches = trace.events, trace.launches
    zeroed = (events.start_ns == 0) & (events.duration_ns == 0) & (not trace.is_totals)
    mistimed = (
        zeroed | (events.duration_ns < 0) | ((events.duration_ns > MAX_DURATION_NS) & (not trace.is_totals))
    )
    answered = np.zeros(len(launches), dtype=bool)
    answered[events.launch[events.launch >= 0]] = True
    missing = launches.take(~answered & (launches.kind <= LaunchKind.GRAPH))
    if len(missing):
        missing = missing.take(capture_spans(launches).enclosing(missing.thread, missing.start_ns) < 0)
        missing = missing.take(~_nested_with(missing, launches.take(answered)))
    return Damage(mistimed, int(zeroed.sum()), missing.start_ns)


def _nested_with(calls: Launches, others: Launches) -> Mask:
    """A runtime launch and the driver launch inside it share one kernel."""
    outer = launch_spans(others, others.start_ns, others.duration_ns)
    nested = outer.enclosing(calls.thread, calls.start_ns)
    inside = pick(outer.end_ns, nested) >= calls.start_ns + np.maximum(calls.duration_ns, 1)
    inside &= calls.duration_ns < pick(outer.ranges.duration_ns, nested)
    for thread, rows in members(calls.thread):
        own = others.take(others.thread == thread)
        own = own.take(np.argsort(own.start_ns))
        following = np.searchsorted(own.start_ns, calls.start_ns[rows], side="right")
        end_ns = np.append(own.start_ns + own.duration_ns, 1 << 62)[following]
        inside[rows] |= end_ns < calls.start_ns[rows] + calls.duration_ns[rows]
    result: Mask = inside
    return result


def clip_overruns(work: Work) -> None:
    """A kernel that seems to run over many later ones on its stream is cut at the next one's start."""
    events = work.events
    if work.on_cpu or work.trace.is_totals:
        return
    is_kernel = events.role == ROLES.index("kernel")
    overrun_ns = np.zeros(len(work), dtype=np.int64)
    for _, rows in members(group(events.device, events.stream)[0]):
        start_ns = events.start_ns[rows]
        end_ns = start_ns + events.duration_ns[rows]
        covers = end_ns[:-OVERRUN_COVERS] > end_ns[OVERRUN_COVERS:]
        suspects = np.flatnonzero(covers & is_kernel[rows[:-OVERRUN_COVERS]])
        are_rare = len(suspects) <= max(MAX_SHORT_OVERRUNS, SHORT_OVERRUN_SHARE * len(rows))
        for at in suspects.tolist():
            row, duration_ns = rows[at], int(events.duration_ns[rows[at]])
            if duration_ns < OVERRUN_FROM_NS and not (are_rare and _computes(work, row)):
                continue
            near = slice(max(row - OVERRUN_NEIGHBOURS, 0), row + OVERRUN_NEIGHBOURS)
            usual_ns = np.median(events.duration_ns[near][work.kernel[near] == work.kernel[row]])
            covers_many = at + MANY_COVERED < len(rows) and end_ns[at] > end_ns[at + MANY_COVERED]
            times_usual = FEW_TIMES_USUAL if are_rare and covers_many else OVERRUN_TIMES_USUAL
            if duration_ns >= min(times_usual * usual_ns, OVERRUN_ANYWAY_NS):
                overrun_ns[row] = duration_ns - (start_ns[at + 1] - start_ns[at])
    if clipped := int(np.count_nonzero(overrun_ns)):
        work.overrun_ns = overrun_ns
        work.events = events = replace(events, duration_ns=events.duration_ns - work.overrun_ns)
        excess, kept = int(work.overrun_ns.sum()), int(events.duration_ns[work.overrun_ns > 0].sum())
        message = (
            f"{counted(clipped, 'kernel')} ran over many later ones on the same stream: "
            f"{format_time((excess + kept) / 1000)} as recorded, {format_time(kept / 1000)} clipped. "
            "Steps use the clipped time; (overrun) holds the rest. A newer profiler may mend this."
        )
        work.notices.append(Notice("overrunning_kernels", message))


def _computes(work: Work, row: int) -> bool:
    """A collective may really wait for so long."""
    return categories_of(work, np.array([row])) != ["communication"]


def mark_incomplete(work: Work, replays: list[Replay], missing: Ints, mistimed: Ints, zeroed: int) -> None:
    """`missing` and `mistimed` are the steps of launches without a kernel, and of events left out."""
    missing = _unexplained(work, missing[missing >= 0])
    short = _steps_with_short_replays(work, replays)
    for number in {*missing.tolist(), *mistimed[mistimed >= 0].tolist(), *short}:
        work.steps[number].complete = False
    remedy = "Their steps are left out. Synchronise before the profiler stops, or record fewer steps."
    if len(missing):
        message = f"{counted(len(missing), 'kernel launch', 'kernel launches')} had no kernel. {remedy}"
        work.notices.append(Notice("lost_kernels", message))
    if short:
        message = f"In {counted(len(short), 'step')}, a graph replay lacks many of its kernels. {remedy}"
        work.notices.append(Notice("short_replays", message))
    if len(mistimed):
        message = (
            f"{counted(len(mistimed), 'device event')} with a zeroed, negative or overflowed time are not "
            "counted, and their steps are left out. Record it again, with a newer profiler if it recurs."
        )
        work.notices.append(Notice("zeroed_times" if zeroed else "bad_times", message))


def _unexplained(work: Work, missing: Ints) -> Ints:
    """roctracer gives some kernels no correlation: they and their launches are both there, unpaired."""
    unpaired = work.step[~work.linked & (work.step >= 0) & (work.events.role == ROLES.index("kernel"))]
    if len(missing) < UNPAIRED_SHARE * len(unpaired):
        return missing
    excess = np.bincount(missing, minlength=len(work.steps)) - np.bincount(
        unpaired, minlength=len(work.steps)
    )
    return np.repeat(np.arange(len(excess)), excess.clip(min=0) * (len(missing) > len(unpaired)))


def _steps_with_short_replays(work: Work, replays: list[Replay]) -> set[int]:
    """Replays are of one graph if they hold the same place in steps of one kind."""
    by_step: dict[int, list[Replay]] = defaultdict(list)
    for replay in replays:
        by_step[int(work.step[replay.rows[0]])].append(replay)
    by_step.pop(-1, None)
    places: dict[tuple[StepKind, int, int], list[tuple[int, Replay]]] = defaultdict(list)
    for step, own in by_step.items():
        for position, replay in enumerate(own):
            places[work.steps[step].kind, len(own), position].append((step, replay))
    short = set()
    for peers in places.values():
        sizes = {replay.graph: len(replay.rows) for _, replay in peers}
        largest = sorted(sizes, key=sizes.__getitem__)[-GRAPHS_TRIED:]
        cut = {g for g in sizes if any(sizes[g] < SHORT_REPLAY * sizes[o] and g.within(o) for o in largest)}
        short |= {step for step, replay in peers if replay.graph in cut}
    return short
