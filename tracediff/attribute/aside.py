"""Sets apart the work that is no step's, and says what it is."""

from statistics import median

import numpy as np

from tracediff.attribute.order import StepOrder, cut
from tracediff.attribute.replays import categories_of
from tracediff.attribute.work import Work
from tracediff.base.terms import ASIDES, Aside, Notice
from tracediff.base.units import format_time
from tracediff.trace.arrays import highest, narrow, pick, sums
from tracediff.trace.columns import Ints

WHOLE_SHARE = 0.9  # of the other steps' depth or matrix kernels; an edge step with fewer may be a piece
OTHER_PHASE_SHARE = 0.5  # the same against steps of another phase, which may run a draft model too
LATE_START_RATIO = 10  # times the longest collective of the other steps
LATE_START_SHARE = 0.5  # of the step's device time, in that one collective
LEFT_OVER_SHARE = 0.1  # of the time; more from before the capture is worth a warning
LAUNCHED_SHARE = 0.02  # the same for work that was launched within it
_WHAT: dict[Aside, str] = {
    "outside steps": "ran before the first step or after the last, as set-up does",
    "before the capture": "was launched before the capture",
    "fragment": "is a piece of a step that the edge of the capture cut",
    "idle": "is in passes that served no request",
    "late start": "is a first step that waited for other ranks",
}


def set_aside(work: Work, reasons: dict[int, Aside]) -> Ints:
    """Take these steps out of `work.steps`. Returns each step's new number, or -1."""
    kept = [number for number in range(len(work.steps)) if number not in reasons]
    renumbered = np.full(len(work.steps), -1)
    renumbered[kept] = np.arange(len(kept))
    if reasons:
        codes = np.zeros(len(work.steps), dtype=np.int8)
        codes[list(reasons)] = [ASIDES.index(reason) for reason in reasons.values()]
        work.aside = np.where(work.step >= 0, pick(codes, work.step, 0), work.aside)
        work.step, work.steps = pick(narrow(renumbered), work.step), [work.steps[number] for number in kept]
    return renumbered


def edge_steps(order: StepOrder) -> dict[int, Aside]:
    """The first and the last step, where the way that the capture began or ended distorts them."""
    last = len(order.steps) - 1
    if last < 1:
        return {}
    reasons: dict[int, Aside] = {number: "fragment" for number in (0, last) if _is_fragment(order, number)}
    if 0 not in reasons and _starts_late(order.work):
        reasons[0] = "late start"
    return reasons if len(reasons) <= last else {}


def _is_fragment(order: StepOrder, number: int) -> bool:
    steps, piece = order.work.steps, order.steps[number]
    step = steps[number]
    others = [
        n for n, other in enumerate(steps) if n != number and other.complete and not other.is_beside_loop
    ]
    if not step.complete or step.is_beside_loop or not others:
        return False
    peers = [n for n in others if steps[n].kind.phase == step.kind.phase]
    depth = median(order.depth(order.steps[n]) for n in peers or others)
    if step.kind.phase != "step" and depth > 1:
        whole = min((order.steps[n] for n in _inner(peers or others, len(steps))), key=order.depth)
        return _lacks_layers(order, piece, whole, is_first=number == 0, same_phase=bool(peers))
    if not peers:
        return False
    whole = min((order.steps[n] for n in _inner(peers, len(steps))), key=order.heavy_count)
    if order.heavy_count(piece) >= WHOLE_SHARE * order.heavy_count(whole):
        return False
    if number == 0:
        return order.ends_like(piece, whole)
    return order.starts_like(piece, whole) and not _is_whole_forward(order, piece, whole)


def _lacks_layers(order: StepOrder, piece: range, whole: range, *, is_first: bool, same_phase: bool) -> bool:
    """A serving step runs every layer, though its kernels and its time change with its batch."""
    share = WHOLE_SHARE if same_phase else OTHER_PHASE_SHARE
    if order.depth(piece) >= share * order.depth(whole) or len(piece) >= share * len(whole):
        return False
    if not same_phase and order.time_ns(piece) > order.time_ns(whole):
        return False
    ours, theirs = (order.family[cut(each)][order.heavy[cut(each)]] for each in (piece, whole))
    uncut = -1 if is_first else 0
    return not len(ours) or not len(theirs) or bool(ours[uncut] == theirs[uncut])


def _inner(numbers: list[int], steps: int) -> list[int]:
    """Without the steps at the edges, which may be pieces themselves, if there are others."""
    return [number for number in numbers if 0 < number < steps - 1] or numbers


def _is_whole_forward(order: StepOrder, piece: range, whole: range) -> bool:
    """An evaluation step is like the beginning of a training step."""
    forward = order.heavy & (order.work.direction[order.rows] == 0)
    return order.heavy_count(piece) == np.count_nonzero(forward[cut(piece)]) == forward[cut(whole)].sum()


def _starts_late(work: Work) -> bool:
    """Ranks start their profilers at different times, and the first collective waits for the last of them."""
    peers = [n for n, step in enumerate(work.steps) if n and step.kind.phase == work.steps[0].kind.phase]
    first = np.flatnonzero(work.step == 0)
    if not peers or not len(first) or not work.steps[0].complete:
        return False
    durations_ns = work.events.duration_ns
    longest = first[durations_ns[first].argmax()]
    if durations_ns[longest] < LATE_START_SHARE * durations_ns[first].sum():
        return False
    if categories_of(work, np.array([longest])) != ["communication"]:
        return False
    longest_ns = highest(work.step, durations_ns, len(work.steps))[peers]
    step_ns = sums(work.step, durations_ns, len(work.steps))[peers]
    return bool(durations_ns[longest] > max(LATE_START_RATIO * np.median(longest_ns), 2 * np.median(step_ns)))


def aside_notices(work: Work) -> list[Notice]:
    outside, durations_ns = work.step < 0, work.events.duration_ns
    times_ns = dict(
        zip(ASIDES, sums(work.aside[outside], durations_ns[outside], len(ASIDES)).tolist(), strict=True)
    )
    left_ns = times_ns["before the capture"]
    launched_ns = int(durations_ns.sum()) - left_ns
    much_left = left_ns > LEFT_OVER_SHARE * (left_ns + launched_ns)
    much_launched = sum(times_ns.values()) - left_ns > LAUNCHED_SHARE * launched_ns
    if not (much_left or much_launched):
        return []
    parts = [f"{format_time(ns / 1000)} of work {_WHAT[aside]}" for aside, ns in times_ns.items() if ns]
    message = f"{'; '.join(parts)}. It is in the totals, but in no step."
    if much_left:
        message += " To avoid work from before the capture, synchronise before the profiler starts."
    if times_ns["late start"]:
        message += " To avoid the wait, put a barrier after the profiler starts."
    return [Notice("work_outside_steps", message)]
