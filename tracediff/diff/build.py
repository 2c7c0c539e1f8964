"""Assembles the difference of two aligned snapshots."""

from collections.abc import Mapping, Sequence
from typing import Any

from tracediff.base.units import counted, percent
from tracediff.diff import tables
from tracediff.diff.aligned import Aligned
from tracediff.diff.blocks import block_changes, standing_out
from tracediff.diff.causes import SWAPS, cause_of, ranked, with_remainder
from tracediff.diff.counters import counter_changes
from tracediff.diff.entries import Scales, net_time_of, time_of
from tracediff.diff.environment import differences, same_device, side_of
from tracediff.diff.evidence import DiffEvidence
from tracediff.diff.matching import Unit, units
from tracediff.diff.model import (
    BlockChange,
    CategoryChange,
    Cause,
    Change,
    Diff,
    KindChange,
    LoneKind,
    PhaseChange,
)
from tracediff.diff.parts import part_changes, tiny_kernels_of, without_unlike_percentages
from tracediff.diff.samples import KindPair, Steps, figure, weighted_figure, whole_input
from tracediff.diff.selectors import Selector
from tracediff.diff.sizes import step_notices, token_fields
from tracediff.diff.terms import ChangeFields, change
from tracediff.diff.unknown import unknown_notices
from tracediff.diff.wall import slowing_options, wall_change
from tracediff.diff.whole_graphs import whole_graph_notices
from tracediff.kernels.peaks import Peaks
from tracediff.query.detail import needs_trace
from tracediff.query.groups import group_sides
from tracediff.query.parts import PART_NAMES
from tracediff.query.rates import peaks_of
from tracediff.snapshot.core import Warning
from tracediff.snapshot.metrics import BESIDE_DEVICE, BUSY_WALL, DEVICE, Metric
from tracediff.snapshot.tables import Detail
from tracediff.snapshot.versions import is_from_version_1

_LEVELS = ("categories", "layers", "modules")
_MAX_SAMPLES_SHOWN = 200


def build_diff(
    aligned: Aligned,
    names: tuple[str, str],
    devices: Sequence[Peaks],
    ignores: Mapping[Selector, str],
    detail: Detail,
) -> Diff:
    base, new = aligned.base, aligned.new
    scales = Scales(peaks_of(base, devices), peaks_of(new, devices), comparable=not aligned.by_shares)
    pairs = [pair for own in aligned.phases.values() for pair in own]
    total = Change(**_weighted(pairs, DEVICE, scales.comparable))
    work = list(units(*aligned.entries))
    # The kind with the most time stands for its phase.
    main = {
        phase: max(own, key=lambda p: p.weight * figure(p.base.samples(DEVICE)))
        for phase, own in aligned.phases.items()
    }
    blocks = _blocks(aligned, main, Detail())
    wall, wall_causes = wall_change(aligned.walls)
    diff = Diff(
        base=side_of(aligned.originals[0], names[0]),
        new=side_of(aligned.originals[1], names[1]),
        basis="shares" if aligned.by_shares else "steps",
        level=min((alignment.level for alignment in aligned.alignments.values()), key=_LEVELS.index),
        total=total,
        wall=wall,
        wall_causes=wall_causes,
        counters=counter_changes(aligned),
        matched_pct=_matched_pct(aligned),
        same_device=same_device(base, new),
        environment=differences(base, new),
        notices=[],
        phases=[] if aligned.by_shares else [_phase(name, own) for name, own in aligned.phases.items()],
        lone_kinds=[] if aligned.by_shares else _lone_kinds(aligned),
        causes=[],
        categories=tables.categories(*aligned.entries, total, scales) + _unrecorded(aligned),
        modules=tables.modules(
            aligned.entries, aligned.calls, list(aligned.alignments.values()), total, scales
        ),
        ops=tables.ops(work, total, scales),
        kernels=tables.kernels(work, total, scales),
        blocks=_blocks(aligned, main, detail) if detail.types or detail.indexes else blocks,
    )
    diff.parts = list(part_changes(aligned, diff.phases, scales))
    without_unlike_percentages(diff)
    diff.tiny_kernels = list(tiny_kernels_of(aligned, diff.phases))
    explained = []
    if total.delta_us is not None:
        explained = [(_cause(unit, scales, diff, blocks, main, ignores), unit) for unit in ranked(work)]
        causes = [cause for cause, _ in explained]
        diff.causes = with_remainder(causes, total.delta_us, next(iter(main)) if len(main) == 1 else "all")
    by_mean = {phase for phase, each in aligned.walls.items() if each.basis == "mean"}
    diff.evidence = DiffEvidence(work, scales, explained, aligned.phases, by_mean)
    notices = _notices(aligned, diff) | _on_detail(diff, detail)
    diff.notices = [Warning(code=code, message=message) for code, message in notices.items()]
    return diff


def _blocks(aligned: Aligned, main: dict[str, KindPair], detail: Detail) -> list[BlockChange]:
    return [
        block
        for phase, pair in main.items()
        for block in block_changes(pair, aligned.alignments[phase], aligned.roles[phase], detail)
    ]


def _on_detail(diff: Diff, detail: Detail) -> dict[str, str]:
    notices = {}
    if detail.indexes and any(each.index is None for block in diff.blocks for each in block.variants):
        notices["instance_needs_trace"] = needs_trace(detail)
    if len({block.type for block in diff.blocks}) < len(detail.types):
        lacking = [name for name in detail.types if all(block.type != name for block in diff.blocks)]
        notices["module_needs_trace"] = (
            f"No call of {', '.join(lacking)} is recorded on both sides. Give two traces that have it."
        )
    return notices


def _weighted(pairs: list[KindPair], metric: Metric, comparable: bool = True) -> ChangeFields:
    def of_side(side: int) -> float | None:
        known = all((pair.base, pair.new)[side].knows(metric) for pair in pairs)
        return weighted_figure(pairs, side, metric) if known else None

    return change(of_side(0), of_side(1), comparable=comparable)


def _phase(name: str, pairs: list[KindPair]) -> PhaseChange:
    def shown(steps: Steps) -> list[float]:
        values = min(steps.samples(DEVICE).items())[1]
        return [round(value, 3) for value in values[:: 1 + (len(values) - 1) // _MAX_SAMPLES_SHOWN]]

    kinds = [
        KindChange(
            label=pair.label,
            weight=round(pair.weight, 6),
            base_steps=pair.base.count,
            new_steps=pair.new.count,
            base_samples_us=shown(pair.base),
            new_samples_us=shown(pair.new),
            **_weighted([pair], DEVICE),
            **token_fields([pair]),
        )
        for pair in pairs
    ]
    beside: dict[str, Any] = {metric.name: Change(**_weighted(pairs, metric)) for metric in BESIDE_DEVICE}
    busy = _weighted(pairs, BUSY_WALL)
    return PhaseChange(
        name=name,
        busy=Change(**(_weighted(pairs, DEVICE) if busy["delta_us"] is None else busy)),
        base_steps=sum(kind.base_steps for kind in kinds),
        new_steps=sum(kind.new_steps for kind in kinds),
        kinds=kinds,
        **beside,
        **_weighted(pairs, DEVICE),
        **token_fields(pairs),
    )


def _lone_kinds(aligned: Aligned) -> list[LoneKind]:
    kinds = []
    for number, lone in enumerate(aligned.pairing.lone):
        paired = [pair.new if number else pair.base for pair in aligned.pairing.pairs]
        times = [(steps.count, figure(steps.samples(DEVICE))) for steps in [s for _, s in lone] + paired]
        whole_us = sum(count * step_us for count, step_us in times)
        kinds += [
            LoneKind(
                side="new" if number else "base",
                label=label,
                steps=count,
                step_us=round(step_us, 3),
                share_pct=percent(count * step_us, whole_us) or 0,
            )
            for (label, _), (count, step_us) in zip(lone, times, strict=False)
        ]
    return kinds


def _matched_pct(aligned: Aligned) -> float:
    groups = group_sides(*aligned.entries, lambda entry: (entry.phase, entry.place, entry.category)).values()
    matched_us = sum(time_of(old + now) for old, now in groups if old and now)
    return percent(matched_us, sum(map(time_of, aligned.entries))) or 0


def _unrecorded(aligned: Aligned) -> list[CategoryChange]:
    rows = []
    for name in sorted(aligned.unrecorded):
        times = [
            None
            if name in core.unrecorded
            else sum(v[0] for _, row, v in whole_input(core).rows() if row.category == name)
            for core in aligned.originals
        ]
        if any(times):
            unknown = dict.fromkeys(("base_share_pct", "new_share_pct", "delta_share_points"))
            rows.append(CategoryChange.model_validate({"name": name, **unknown, **change(*times)}))
    return rows


def _closing_gain_pct(unit: Unit, delta_us: float, diff: Diff) -> float | None:
    """In a role it is net of overlap. None where only overlap makes that side's kernels look slower."""
    step, gap_us = diff.total, delta_us
    if unit.job and diff.phases:
        step, gap_us = diff.busy, net_time_of(unit.new) - net_time_of(unit.base)
    if gap_us * delta_us <= 0:
        return None
    return percent(abs(gap_us), (step.new_us if gap_us > 0 else step.base_us) or 0)


def _cause(
    unit: Unit,
    scales: Scales,
    diff: Diff,
    blocks: list[BlockChange],
    main: dict[str, KindPair],
    ignores: Mapping[Selector, str],
) -> Cause:
    cause = cause_of(unit, scales)
    own = [block for block in blocks if block.phase == cause.phase]
    cause.layer_index = standing_out(cause, own, main[cause.phase].weight)
    if unit.job in diff.unlike_jobs and cause.kind in SWAPS:
        cause.delta_pct = None
    elif not diff.same_device and cause.delta_us:
        cause.closing_gain_pct = _closing_gain_pct(unit, cause.delta_us, diff)
    for selector, reason in ignores.items():
        if all(selector.subjects(entry.row, entry.path) for entry in unit.base + unit.new):
            cause.ignored = reason
    return cause


def _notices(aligned: Aligned, diff: Diff) -> dict[str, str]:
    base, new = aligned.base, aligned.new
    notices = step_notices(aligned) | unknown_notices(aligned.pairing.pairs)
    notices |= whole_graph_notices(aligned.pairing.pairs)
    sides = ((diff.base.name, base), (diff.new.name, new))
    if base.clock != new.clock:
        notices["different_clocks"] = (
            "One side is CPU time and the other device time. Record both in the same way."
        )
    elif not diff.same_device:
        notices["different_devices"] = f"The devices differ: {base.device.name} against {new.device.name}."
    if empty := [name for name, core in sides if not any(lane.series for lane in core.lanes)]:
        notices["no_whole_step"] = (
            f"No whole step is left in {' and '.join(empty)}: the capture is incomplete, so only shares "
            "of time are compared. Record it again, synchronising before the profiler stops."
        )
    elif aligned.by_shares:
        notices["stepless"] = (
            f"{sides[new.stepless][0]} is a table of totals, so only shares of time are compared. "
            "Give its number of steps with --total-steps N."
        )
    elif not aligned.pairing.alike:
        kinds = [
            ", ".join(sorted({s.label() for lane in core.lanes for s in lane.series})[:4])
            for _, core in sides
        ]
        notices["no_common_kind"] = (
            f"No step kind is in common ({kinds[0]} against {kinds[1]}), so unlike steps are compared. "
            "Run the same requests on both sides."
        )
    elif bool(base.marked_by) != bool(new.marked_by) and not (base.stepless or aligned.by_wholes):
        notices["unmarked"] = (
            f"{sides[bool(base.marked_by)][0]} has no step marks, so all of it is compared with one step of "
            "the other. Mark its steps, or name the mark with --step-marker."
        )
    old = [name for (name, _), core in zip(sides, aligned.originals, strict=True) if is_from_version_1(core)]
    if old:
        notices["old_snapshot"] = (
            f"{old[0]} is of an older format, which lacks overlap, the reasons for idle time and the time "
            "between step marks. Those are left out of both sides. Make it again, as with "
            "`tracediff baseline update`."
        )
    if aligned.walls and (slowing := slowing_options(base, new)):
        notices["host_left_out"] = (
            f"{diff.new.name} was recorded with {' and '.join(slowing)}, which slows the host, so idle "
            "time is not gated. Record both sides in the same way."
        )
    if aligned.unrecorded:
        names = ", ".join(sorted(aligned.unrecorded))
        notices["unrecorded"] = (
            f"One side's format cannot record {names}, so both sides' totals leave that out."
        )
    if diff.level != "modules" and any(
        entry.place != entry.path for side in aligned.entries for entry in side
    ):
        if diff.level == "layers":
            compared = "they are compared role by role" if diff.parts else "whole layers are compared"
            message = f"One side's layers are inferred, so {compared}. Pass --capture DIR for modules."
        else:
            compared = "roles, categories and ops" if diff.parts else "categories and ops"
            message = f"The two sides have no modules in common, so {compared} are compared."
        notices["coarser_level"] = message
    joined = sorted({part for roles in aligned.roles.values() for part in roles.whole_parts})
    if joined and not diff.same_device:
        where = "the layers" if "other" in joined else " and ".join(PART_NAMES[part] for part in joined)
        notices["roles_joined"] = (
            f"The order of the kernels does not settle the roles in {where} on one side, so they are joined "
            "as `other` on both. Record with with_stack=True, or pass --capture DIR."
        )
    dropped = [sum(len(getattr(p, side).warm_ups) for p in aligned.pairing.pairs) for side in ("base", "new")]
    if any(dropped) and not aligned.by_shares:
        parts = [
            f"{counted(count, 'first step')} of {name}"
            for count, (name, _) in zip(dropped, sides, strict=True)
            if count
        ]
        notices["warm_up"] = f"Left out as warm-up, being over 1.1 times the rest: {' and '.join(parts)}."
    return notices
