"""Turns matched work into a ranked list of causes that adds up to the total change."""

import re
from collections.abc import Callable
from math import isclose

from tracediff.base.terms import WHOLE_GRAPH
from tracediff.diff import shapes
from tracediff.diff.entries import Entry, Scales, kernel_calls, main_category, op_calls, time_of
from tracediff.diff.matching import MATRIX_CATEGORIES, Unit, paired, run_as_often
from tracediff.diff.model import REMAINDER, Cause, CauseKind, KernelChange, job_fields
from tracediff.diff.terms import Match, change
from tracediff.query.groups import group_by, group_sides, largest

MAX_CAUSES = 200  # the rest go into the remainder
MAX_KERNELS = 4  # shown for a cause
EXPLAINS = 0.5  # of a cause's change, for a kind to be given
STANDS_OUT = 0.8  # of a cause, for one op or shape to be named
_SAME_CALLS = 1e-3  # relative; calls a step are weighted means, so equal ones can differ by rounding
_SAME_KERNELS = 0.2  # relative; an op may launch one more kernel for a few of its shapes
_MANY_MORE_CALLS = 2  # times; from here on the calls are the news, though the new ones have other shapes
_MULTI_TENSOR_OP = re.compile(r"aten::_(foreach_|fused_(adam|sgd|adagrad))")
SWAPS = ("replaced", "fused", "split")


def delta_of(unit: Unit) -> float:
    return round(round(time_of(unit.new), 3) - round(time_of(unit.base), 3), 3)


def ranked(units: list[Unit]) -> list[Unit]:
    def order(unit: Unit) -> tuple[object, ...]:
        first = (unit.base or unit.new)[0]
        return -abs(delta_of(unit)), first.phase, first.place, first.direction, first.op, first.kernel

    return sorted(filter(delta_of, units), key=order)[:MAX_CAUSES]


def with_remainder(causes: list[Cause], delta_us: float, phase: str) -> list[Cause]:
    """The remainder comes last whatever its size, since it points at nothing."""
    causes = sorted(causes, key=lambda cause: -abs(cause.delta_us or 0))
    left_us = round(delta_us - sum(cause.delta_us or 0 for cause in causes), 3)
    if left_us:
        rest = change(None, None) | {"delta_us": left_us}
        causes.append(
            Cause(kind="remainder", phase=phase, path=REMAINDER, category=REMAINDER, op=None, **rest)
        )
    return causes


def cause_of(unit: Unit, scales: Scales) -> Cause:
    everything = unit.base + unit.new
    old_op, new_op = _sole_op(unit.base), _sole_op(unit.new)
    kernels = [kernel_change(old, now, scales) for old, now in paired(unit, lambda entry: entry.kernel)]
    kind = kind_of(unit)
    if kind in SWAPS:  # a large kernel that took as long as the one before it is still the news
        kernels.sort(key=lambda k: -k.larger_us if k.base_kernel != k.new_kernel else -abs(k.delta_us or 0))
    else:
        kernels.sort(key=lambda kernel: -abs(kernel.delta_us or 0))
    old_inputs, new_inputs = telling_inputs(unit, kind)
    return Cause(
        kind=kind,
        phase=everything[0].phase,
        path=everything[0].place,
        direction=everything[0].direction,
        category=_changed_category(unit),
        **job_fields(unit.job),
        op=old_op or new_op,
        new_op=new_op if old_op and new_op != old_op else None,
        base_inputs=old_inputs,
        new_inputs=new_inputs,
        kernels=kernels[:MAX_KERNELS],
        source=main_text(unit.new, lambda e: e.row.source) or main_text(unit.base, lambda e: e.row.source),
        **scales.of_ops(unit.base, unit.new),
    )


def _sole_op(entries: list[Entry]) -> str | None:
    """None for work that was paired by category and is spread over several ops."""
    op = main_text(entries, lambda entry: entry.row.op)
    return op if time_of(e for e in entries if e.row.op == op) >= STANDS_OUT * time_of(entries) else None


def _changed_category(unit: Unit) -> str:
    groups = group_sides(unit.base, unit.new, lambda entry: entry.category)
    return max(sorted(groups), key=lambda name: abs(delta_of(Unit(*groups[name], unit.match))))


def kernel_change(old: list[Entry], now: list[Entry], scales: Scales) -> KernelChange:
    # FLOPs belong to ops, whose helper kernels take time too, so a kernel alone gets no rate.
    fields = scales.of_kernels(old, now, rated=False)
    if old and now and old[0].kernel != now[0].kernel and not run_as_often(old, now):
        fields["delta_pct"] = None  # they do not do the same work
    return KernelChange(
        category=main_category(old + now),
        op=main_text(old + now, lambda entry: entry.row.op),
        base_kernel=old[0].row.kernel if old else None,
        new_kernel=now[0].row.kernel if now else None,
        **fields,
    )


def main_text(entries: list[Entry], text: Callable[[Entry], str]) -> str | None:
    """The text that has most of the time."""
    return largest({key: time_of(group) for key, group in group_by(entries, text).items()}) or None


def _unshared(unit: Unit, key: Callable[[Entry], str]) -> Unit:
    groups = [sides for sides in group_sides(unit.base, unit.new, key).values() if not all(sides)]
    return Unit([e for old, _ in groups for e in old], [e for _, now in groups for e in now], unit.match)


def kind_of(unit: Unit) -> CauseKind:
    if not (unit.base and unit.new):
        return "added" if unit.new else "removed"
    if unit.match == "category":
        return _swap_kind(unit)
    delta = delta_of(unit)

    def explains(part_us: float) -> bool:
        return bool(delta) and part_us / delta >= EXPLAINS

    old, now = op_calls(unit.base), op_calls(unit.new)
    # Data-dependent shapes differ between any two runs, so a few that differ say nothing.
    reshaped = shapes.unshared(unit)
    if reshaped.base and reshaped.new and explains(delta_of(reshaped)):
        if shapes.differ_in_precision_only(reshaped):
            return "precision_changed"
        if max(old, now) < _MANY_MORE_CALLS * min(old, now) or (now > old) != (delta > 0):
            return "shapes_changed"
    if old and now and not isclose(old, now, rel_tol=_SAME_CALLS):
        a_call_us = (time_of(unit.base) / old + time_of(unit.new) / now) / 2
        other_inputs_us = delta_of(_unshared(unit, lambda entry: entry.row.inputs))
        if explains((now - old) * a_call_us) or ((now > old) == (delta > 0) and explains(other_inputs_us)):
            return "more_calls" if now > old else "fewer_calls"
    if explains(delta_of(_unshared(unit, lambda entry: entry.kernel))):
        return _swap_kind(unit)
    return "slower" if delta > 0 else "faster"


def is_multi_tensor(entry: Entry) -> bool:
    """Whether one call works on a list of tensors, as an optimizer's foreach and fused ops do."""
    return "multi_tensor_apply" in entry.row.kernel or any(map(_MULTI_TENSOR_OP.match, entry.row.ops))


def _swap_kind(unit: Unit) -> CauseKind:
    """`fused` and `split` say that the same work takes fewer or more kernels. In doubt it is `replaced`."""
    if any(entry.kernel == WHOLE_GRAPH for entry in unit.base + unit.new):
        return "replaced"
    listed = [any(map(is_multi_tensor, side)) for side in (unit.base, unit.new)]
    if listed[0] != listed[1]:
        return "split" if listed[0] else "fused"
    categories = {main_category(unit.base), main_category(unit.new)}
    # A library's kernel brings helpers of its own, and their number says nothing about fusion.
    one_for_another = len(categories) == 1 and unit.match == "category" and categories <= MATRIX_CATEGORIES
    if one_for_another or categories == {"attention"} or _has_one_main_kernel(unit):
        return "replaced"
    if any(entry.row.kernel.startswith("aten::") for entry in unit.base + unit.new):
        return "replaced"  # on a CPU, the ops nested in an op stand for its kernels
    old, now = _kernels_run(unit.base, unit.match), _kernels_run(unit.new, unit.match)
    if not old or not now or isclose(old, now, rel_tol=_SAME_KERNELS):
        return "replaced"
    return "split" if now > old else "fused"


def _has_one_main_kernel(unit: Unit) -> bool:
    """Whether one kernel has most of each side's time, and runs as often on both."""
    calls = []
    for side in (unit.base, unit.new):
        main = max(group_by(side, lambda entry: entry.kernel).values(), key=time_of)
        if time_of(main) < STANDS_OUT * time_of(side):
            return False
        calls.append(kernel_calls(main))
    return isclose(*calls, rel_tol=_SAME_CALLS)


def _kernels_run(entries: list[Entry], match: Match) -> float:
    """A step, for work paired by category. Else a call of the op, without its helpers."""
    kernels = [entry for entry in entries if entry.is_kernel]
    if match == "category":
        return kernel_calls(kernels)
    category = main_category(entries)
    return kernel_calls(entry for entry in kernels if entry.category == category) / (op_calls(entries) or 1)


def telling_inputs(unit: Unit, kind: CauseKind) -> tuple[str | None, str | None]:
    """The shapes that changed most, or else the one shape that has most of the change."""

    def inputs(entry: Entry) -> str:
        return entry.row.inputs if shapes.is_shaped(entry) else ""

    if kind in ("shapes_changed", "precision_changed"):
        parts = shapes.counterparts(shapes.unshared(unit))
        if not parts:  # calls moved to a shape that the base has too
            return None, None
        top = max(parts, key=lambda part: abs(delta_of(part)))
    else:
        parts = [Unit(old, now, unit.match) for old, now in paired(unit, inputs)]
        top = max(parts, key=lambda part: abs(delta_of(part)), default=unit)
        if abs(delta_of(top)) < STANDS_OUT * sum(abs(delta_of(part)) for part in parts):
            return None, None
    return main_text(top.base, inputs), main_text(top.new, inputs)
