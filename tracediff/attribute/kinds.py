"""Tells apart the steps of one phase that do different work.

Only what a change of shapes, of routing or of vendor leaves alone may split steps: whether they go backward
or update weights, which sorts of matrix work they hold, and how many attention blocks.
"""

import re
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tracediff.attribute.aside import edge_steps, set_aside
from tracediff.attribute.order import StepOrder, cut
from tracediff.attribute.phases import name_generation_phases
from tracediff.attribute.sizes import size_steps
from tracediff.attribute.work import CallKind, Work
from tracediff.base.terms import FORWARD, OPTIMIZER
from tracediff.trace.arrays import distinct
from tracediff.trace.columns import Mask

DEPTH_RATIO = 1.25  # between two depths; closer ones are one model, with a kernel or two lost or added
MAX_DEPTHS = 4  # with more, the depth follows the data
MAX_GROUPS = 8  # the same for any other difference
MIN_SHARED_KERNELS = 0.5  # of the smaller step's sorts of kernel, for two steps to do the same work
MIN_STEADY_STEPS = 2  # after the first, that agree on their shapes, to show that shapes do not vary
_BACKWARD_KERNEL = re.compile(r"backward|bwd|wgrad", re.I)
_NAMES = {  # by whether a step has matrix work, goes backward, and updates weights
    (True, True, True): "training",
    (True, True, False): "forward and backward",
    (True, False, True): "training",
    (False, True, True): "training",
    (False, True, False): "forward and backward",
    (False, False, True): "optimizer",
}


class _Outline(NamedTuple):
    is_beside_loop: bool
    has_matrix_work: bool
    has_conv: bool
    depth: int
    families: frozenset[int]


def settle_steps(work: Work) -> None:
    """Once ops and modules are known: set distorted steps apart, and give the others their kinds."""
    if work.trace.is_totals or not work.steps:
        return
    order = StepOrder(work)
    reasons = edge_steps(order)
    if reasons:
        set_aside(work, reasons)
        order = StepOrder(work)
    name_generation_phases(order)
    size_steps(order)
    for step, name in zip(work.steps, _names_of_work(order), strict=True):
        step.kind = step.kind._replace(work=name)


def _names_of_work(order: StepOrder) -> list[str]:
    work = order.work
    names = [FORWARD] * len(work.steps)
    if all(step.kind.phase != "step" for step in work.steps):
        return names
    backward, updates = _backward(order), _updating(order)
    alike: dict[str, list[int]] = defaultdict(list)
    for number, step in enumerate(order.steps):
        if work.steps[number].kind.phase == "step":
            facts = (
                order.heavy_count(step) > 0,
                bool(backward[cut(step)].any()),
                bool(updates[cut(step)].any()),
            )
            alike[_NAMES.get(facts, FORWARD)].append(number)
    for name, numbers in alike.items():
        # A step that lost kernels is in no kind, and must not make one.
        groups = _groups(order, [number for number in numbers if work.steps[number].complete])
        for position, members in enumerate(groups):
            ordinal = f" {position}" if position > 1 else ""
            for number in members:
                names[number] = f"other {name}{ordinal}" if position else name
    return names


def _backward(order: StepOrder) -> Mask:
    backward: Mask = order.work.direction[order.rows] > 0
    if order.work.sites and not order.work.replayed.any():
        return backward
    return backward | order.named(_BACKWARD_KERNEL)


def _updating(order: StepOrder) -> Mask:
    work = order.work
    updating = order.of_category("optimizer")
    if work.on_cpu or not updating.any():
        kind = work.calls.kinds.get(CallKind(OPTIMIZER), -1)
        # Zeroing the gradients is the optimizer's too, but it only fills.
        updating = (work.calls.kind[work.call[order.rows]] == kind) & ~order.of_category("memory")
    return updating


def _groups(order: StepOrder, numbers: list[int]) -> list[list[int]]:
    """The one with the most steps first, and the others as they come."""
    if len(numbers) < 2:
        return [numbers]
    outlines = _outlines(order, numbers)
    leaders: list[_Outline] = []
    position = {}
    for outline, _ in Counter(outlines).most_common():
        position[outline] = next(
            (at for at, each in enumerate(leaders) if _alike(each, outline)), len(leaders)
        )
        if position[outline] == len(leaders):
            leaders.append(outline)
        if len(leaders) > MAX_GROUPS:
            return [numbers]
    members: dict[int, list[int]] = defaultdict(list)
    for number, outline in zip(numbers, outlines, strict=True):
        members[position[outline]].append(number)
    main = max(members.values(), key=lambda own: (len(own), not order.work.steps[own[0]].is_beside_loop))
    groups = [main]
    is_settled = 2 * len(main) >= sum(not order.work.steps[number].is_beside_loop for number in numbers)
    for own in members.values():
        # Other work recurs, or comes before or after the usual steps. One odd step among them is chance.
        is_other = is_settled and (len(own) > 1 or not main[0] < own[0] < main[-1])
        if own is not main and (is_other or order.work.steps[own[0]].is_beside_loop):
            groups.append(own)
    apart = {number for own in groups[1:] for number in own}
    groups[0] = main = [number for number in numbers if number not in apart]
    if main[0] == 0 and _first_does_other_work(order, main):
        groups.insert(1, [main.pop(0)])
    return groups


def _outlines(order: StepOrder, numbers: list[int]) -> list[_Outline]:
    steps, convs = [order.steps[number] for number in numbers], order.of_category("conv")
    depths = sorted({order.depth(step) for step in steps})
    are_apart = len(depths) <= MAX_DEPTHS and all(b >= DEPTH_RATIO * a for a, b in pairwise(depths))
    return [
        _Outline(
            is_beside_loop=order.work.steps[number].is_beside_loop,
            has_matrix_work=order.heavy_count(step) > 0,
            has_conv=bool(convs[cut(step)].any()),
            depth=order.depth(step) if are_apart else min(order.depth(step), 1),
            families=frozenset(np.flatnonzero(np.bincount(order.family[cut(step)])).tolist()),
        )
        for number, step in zip(numbers, steps, strict=True)
    ]


def _alike(a: _Outline, b: _Outline) -> bool:
    if a._replace(families=b.families) != b:
        return False
    return len(a.families & b.families) >= MIN_SHARED_KERNELS * min(len(a.families), len(b.families))


def _first_does_other_work(order: StepOrder, numbers: list[int]) -> bool:
    """Warm-up runs the shapes and the matrix kernels of the steps after it, if also others while it tunes."""
    work = order.work
    sites, gemms = list(work.sites), order.of_category("gemm", "conv")

    def shapes(step: slice) -> set[object]:
        used = distinct(work.site[order.rows[step][gemms[step]]]).tolist()
        return {sites[site].operands.shapes for site in used if site >= 0}

    def kernels(step: slice) -> set[object]:
        return set(order.kernel[step][order.heavy[step]].tolist())

    if len(numbers) <= MIN_STEADY_STEPS:
        return False
    first, second, *later = (cut(order.steps[number]) for number in numbers)
    for of_step in (shapes, kernels):
        usual = of_step(second)
        is_unlike = 2 * len(of_step(first) & usual) <= len(usual) and bool(of_step(first) - usual)
        if usual and is_unlike and all(of_step(step) == usual for step in later):
            return True
    return False
