"""Cuts a typical step into slices of equal length, and notes what fills each: the page's timeline."""

from string import ascii_letters

import numpy as np

from tracediff.attribute.idle import Idle
from tracediff.attribute.timeline import ends_of
from tracediff.attribute.work import Work
from tracediff.snapshot.build_rows import Placed, us
from tracediff.snapshot.lanes import FULL_SLICE, Strip, Track
from tracediff.trace.arrays import group, members, pick, sums
from tracediff.trace.columns import Interner, Ints

SLICES = 200  # with the streams, this keeps a strip at about 2 KB
MAX_STREAMS = 4  # the last one stands for all the others
MAX_STRIPS = 4  # a lane


def strip_of(placed: Placed, idle: Idle, step: int) -> Strip | None:
    window = placed.work.steps[step].window
    wall_ns = window.end_ns - window.begin_ns
    if wall_ns < SLICES:
        return None
    edges_ns = np.linspace(0, wall_ns, SLICES + 1).astype(np.int64)
    return Strip(
        wall_us=us(wall_ns),
        streams=_streams(placed, step, edges_ns),
        idle=_waits(placed.work, idle, step, edges_ns),
    )


def _streams(placed: Placed, step: int, edges_ns: Ints) -> list[Track]:
    """The busiest first."""
    work = placed.work
    events, begin_ns = np.flatnonzero(work.step == step), work.steps[step].window.begin_ns
    start_ns, end_ns = work.events.start_ns[events] - begin_ns, ends_of(work, events) - begin_ns
    names = Interner()
    category = np.array([names[row.category] for row in placed.rows], dtype=np.int64)[placed.row[events]]
    stream, streams = group(work.events.stream[events])
    busiest = np.argsort(-sums(stream, end_ns - start_ns, len(streams)), kind="stable")
    track = np.argsort(busiest).clip(max=MAX_STREAMS - 1)[stream]
    tracks = [
        _track(start_ns[rows], end_ns[rows], category[rows], list(names), edges_ns)
        for _, rows in members(track)
    ]
    return [each for each in tracks if each.names]


def _waits(work: Work, idle: Idle, step: int, edges_ns: Ints) -> Track:
    """A gap knows how long each of its reasons lasted and which came first, so they are laid end to end."""
    pieces, window = idle.of_step(step), work.steps[step].window
    order = np.argsort(pieces.event, kind="stable")
    event, duration_ns = pieces.event[order], pieces.duration_ns[order]
    gap_end_ns = pick(work.events.start_ns, event, window.end_ns).clip(max=window.end_ns) - window.begin_ns
    until_ns = np.cumsum(duration_ns)
    end_ns = gap_end_ns - (until_ns[np.searchsorted(event, event, side="right") - 1] - until_ns)
    names = Interner()
    reason = np.array([names[each.reason] for each in idle.doings], dtype=np.int64)[pieces.doing[order]]
    return _track(end_ns - duration_ns, end_ns, reason, list(names), edges_ns)


def _time_past(moments_ns: Ints, edges_ns: Ints) -> Ints:
    """For each edge, its distances from all the moments before it, summed."""
    moments_ns = np.sort(moments_ns)
    count = np.searchsorted(moments_ns, edges_ns)
    past_ns: Ints = count * edges_ns - np.append(0, np.cumsum(moments_ns))[count]
    return past_ns


def _track(start_ns: Ints, end_ns: Ints, name: Ints, names: list[str], edges_ns: Ints) -> Track:
    groups = sorted(members(name), key=lambda each: names[each[0]])[: len(ascii_letters)]
    if not groups:
        return Track()
    covered_ns = np.array(
        [
            np.diff(_time_past(start_ns[rows], edges_ns) - _time_past(end_ns[rows], edges_ns))
            for _, rows in groups
        ]
    )
    fills = np.rint(FULL_SLICE * covered_ns.sum(axis=0) / np.diff(edges_ns)).clip(0, FULL_SLICE).astype(int)
    letters = Interner()
    mains = [
        ascii_letters[letters[names[groups[main][0]]]] if fill else " "
        for main, fill in zip(covered_ns.argmax(axis=0).tolist(), fills.tolist(), strict=True)
    ]
    if not letters:
        return Track()
    return Track(names=list(letters), mains="".join(mains), fills="".join(map(str, fills.tolist())))
