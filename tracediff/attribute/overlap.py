"""Shares out the time in which events run side by side, so that their net times add up to the busy time."""

import numpy as np

from tracediff.attribute.batches import Batch
from tracediff.attribute.work import Work
from tracediff.trace.arrays import group, highest, lowest
from tracediff.trace.columns import Ints, Mask


def overlaps_ns(work: Work, working: Mask, batches: list[Batch]) -> Ints:
    """What to take off each event's duration. Only `working` events of one step overlap one another.

    On one stream the overlap is the later kernel's wait for the earlier. Across streams it is shared evenly.
    """
    overlap_ns = np.zeros(len(work), dtype=np.int64)
    in_no_step = Batch(range(-1, 0), slice(0, len(work)))
    for batch in [] if work.on_cpu else [in_no_step, *batches]:
        rows = batch.rows(work, working)
        overlap_ns[rows] = _overlaps_ns(work, rows)
    return overlap_ns


def _overlaps_ns(work: Work, rows: Ints) -> Ints | int:
    start, duration = work.events.start_ns[rows], work.events.duration_ns[rows]
    end = start + duration
    if not _any_meet(start, end):
        return 0
    step = work.step[rows]
    start = _after_earlier(group(step, work.events.stream[rows])[0], start, end)
    left = end > start
    if not _any_meet(start[left], end[left]):  # as on a single stream
        return duration - (end - start)
    shift = _laid_end_to_end(group(step)[0], start, end)
    net, shared = end - start, _meeting(start + shift, end + shift)
    net[shared] = _even_shares(start[shared] + shift[shared], end[shared] + shift[shared])
    return duration - net


def _any_meet(start: Ints, end: Ints) -> bool:
    """Whether any interval begins before the one ahead of it in the list ends."""
    return bool((start[1:] < end[:-1]).any())


def _meeting(start: Ints, end: Ints) -> Ints:
    """The rows of the intervals that meet another, in order of start. They are mostly few."""
    order = np.argsort(start, kind="stable")
    meets_earlier = np.append(False, start[order[1:]] < np.maximum.accumulate(end[order])[:-1])
    meeting: Ints = order[meets_earlier | np.roll(meets_earlier, -1)]
    return meeting


def _after_earlier(number: Ints, start: Ints, end: Ints) -> Ints:
    """Each interval's start, put off until the earlier ones of its group have ended."""
    shift = _laid_end_to_end(number, start, end)
    order = np.argsort(start + shift, kind="stable")
    reach = np.empty_like(start)
    reach[order] = np.append(0, np.maximum.accumulate((end + shift)[order])[:-1])
    put_off: Ints = np.clip(reach - shift, start, end)
    return put_off


def _laid_end_to_end(number: Ints, start: Ints, end: Ints) -> Ints:
    """What to add to each interval so that no two groups meet."""
    size = int(number.max()) + 1
    first = lowest(number, start, size)
    length = highest(number, end, size) - first
    shift: Ints = (np.cumsum(length) - length - first)[number]
    return shift


def _even_shares(start: Ints, end: Ints) -> Ints:
    # Both halves are nearly in order, so that a stable sort does little more than merge them.
    moments = np.concatenate([start, end])
    order = np.argsort(moments, kind="stable")
    running = np.cumsum(np.where(order < len(start), np.int8(1), np.int8(-1)), dtype=np.int32)[:-1]
    moments = moments[order]
    share_ns = np.divide(np.diff(moments), running, out=np.zeros(len(running)), where=running > 0)
    del moments
    so_far = np.zeros(len(order))
    so_far[order[1:]] = np.cumsum(share_ns, out=share_ns)
    at_start, at_end = np.split(so_far, 2)
    shares: Ints = np.rint(at_end - at_start).astype(np.int64)
    return shares
