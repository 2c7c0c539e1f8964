"""Decides the verdict, once. Every report reads the result."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches
from math import inf

from tracediff.base.errors import UsageError
from tracediff.base.terms import NOT_COMPUTE, is_made_up
from tracediff.diff.aligned import Aligned
from tracediff.diff.model import Diff
from tracediff.diff.samples import KindPair, weighted_figure
from tracediff.diff.selectors import Selector
from tracediff.diff.terms import change
from tracediff.gate.checks import PhaseGate
from tracediff.gate.count_ignores import names_place
from tracediff.gate.count_judging import others_grown
from tracediff.gate.judging import figures_text
from tracediff.gate.model import SEVERITY, Check, Comparison, HotSpot, Topic, Verdict, exit_code, on_inputs
from tracediff.gate.parts import without_parts
from tracediff.gate.row_doubts import may_be_unseen
from tracediff.gate.rules import Gate, Rule, Threshold
from tracediff.snapshot.core import Core, Warning
from tracediff.snapshot.metrics import BUSY_WALL, COMPUTE, COVERED, GATED_WALL, STEP, Metric
from tracediff.snapshot.restate import rewrite_rows
from tracediff.snapshot.tables import Node, Row

HOT_SPOT_THRESHOLD = Threshold(5)  # where no rule on compute time gives one
MAX_HOT_SPOTS = 8
_BLOCKING = ("different_clocks", "no_whole_step", "stepless", "no_common_kind")
_ABOUT_TIME = ("different_clocks", "warm_up", "host_left_out", "like_positions", "old_snapshot")


def judge(aligned: Aligned, diff: Diff, gate: Gate) -> Comparison:
    notices = diff.notices + _how_rules_were_read(gate)
    if gate.counts_alone:
        notices = [notice for notice in notices if notice.code not in _ABOUT_TIME]
    blocking = [on_inputs("not_comparable", n.code, n.message) for n in notices if n.code in _BLOCKING]
    if gate.require_same_device and not diff.same_device:
        message = f"The devices differ: {diff.base.device.name} against {diff.new.device.name}."
        advice = "Use a baseline from this device, or do not require the same device."
        blocking.append(on_inputs("not_comparable", "require-same-device", message, advice))
    for ignore in gate.ignores:  # it would take rows out of one side only
        blocking += filter(None, [without_parts(aligned, ignore, f"the ignore {ignore}")])
    gated = _without_ignored(aligned, gate, notices)
    checks: list[Check] = []
    if blocking and (gate.has_rules or gate.require_same_device):
        checks = blocking
    elif gate.has_rules:
        checks = _all_checks(aligned, gated, diff, gate, notices)
    checks.sort(key=_precedence)
    verdict: Verdict | None = checks[0].verdict if checks else None
    if diff.basis == "shares":
        headline = (checks or blocking)[0].message
    elif checks and gate.counts_alone:
        headline = f"{checks[0].message} {others_grown(checks)}".strip()
    elif checks and (blocking or not aligned.walls):
        headline = checks[0].message
    elif checks:
        headline = f"{checks[0].message} {_beside(checks[0], gated) or _total(aligned, diff)}"
    else:
        headline = _total(aligned, diff)
    return Comparison.model_construct(
        **dict(diff.model_copy(update={"notices": notices})),
        schema_version=1,
        verdict=verdict,
        exit_code=exit_code(verdict, gate.strict),
        headline=headline,
        findings=[],
        checks=checks,
        hot_spots=[] if blocking or gate.counts_alone else _hot_spots(gated, gate, checks),
    )


def _all_checks(
    aligned: Aligned, gated: Aligned, diff: Diff, gate: Gate, notices: list[Warning]
) -> list[Check]:
    from tracediff.gate.counts import count_checks  # a comparison without rules starts sooner without these
    from tracediff.gate.doubts import input_doubts

    names = diff.base.name, diff.new.name
    checks = gate_checks(aligned, gated, names, gate) + count_checks(aligned, diff, gate, notices)
    if gate.counts_alone:
        checks += input_doubts(aligned, aligned, names, gate)
    return checks


def gate_checks(aligned: Aligned, gated: Aligned, names: tuple[str, str], gate: Gate) -> list[Check]:
    """Of two sides that can be compared. `gated` is `aligned` without what the gate ignores."""
    from tracediff.gate.doubts import with_doubts

    return with_doubts(aligned, gated, names, gate, _rule_checks)


def _precedence(check: Check) -> tuple[int, bool, float]:
    """The most severe first, and wall time before the rest. Then the largest excess, or in a pass compute."""
    if check.verdict != "pass":
        size = (check.delta_us or 0) - (check.limit_us or 0)
    elif check.topic is Topic.COMPUTE:
        size = check.delta_pct or 0
    else:
        size = -inf
    return -SEVERITY.index(check.verdict), check.topic is not Topic.WALL, -size


def _figures(pairs: list[KindPair], metric: Metric) -> str:
    return figures_text(weighted_figure(pairs, 0, metric), weighted_figure(pairs, 1, metric))


def _beside(check: Check, aligned: Aligned) -> str:
    """Those of wall and compute time that the deciding check does not give, in its phase."""
    if check.phase not in aligned.walls or check.base_us is None:
        return ""
    pairs = aligned.phases[check.phase]
    wall, compute = _figures(pairs, GATED_WALL), _figures(pairs, COVERED)
    mean = ", as the mean of the ranks" if check.rank else ""
    if check.topic is Topic.WALL:
        return f"Compute time is {compute}{mean}."
    if check.topic is Topic.COMPUTE:
        return f"Wall time is {wall}{mean}."
    if check.topic is Topic.COVERAGE:
        return f"Over the base's mix of all kinds, wall time is {wall}, and compute time {compute}."
    return f"Wall time is {wall}, and compute time {compute}{mean}."


def _total(aligned: Aligned, diff: Diff) -> str:
    if not aligned.walls:
        clock = "CPU" if diff.new.clock == "cpu" else "Device"
        return f"{clock} time is {figures_text(diff.total.base_us or 0, diff.total.new_us or 0)}."
    wall = figures_text(diff.wall.base_us or 0, diff.wall.new_us or 0)
    pairs = [pair for own in aligned.phases.values() for pair in own]
    if not diff.same_device:  # wall time also holds what the two hosts and profilers do
        clock = "mean wall" if diff.wall.basis == "mean" else "wall"
        return f"Busy time is {_figures(pairs, BUSY_WALL)}, and {clock} time {wall}."
    compute = _figures(pairs, COVERED)
    return (
        f"{'Mean wall' if diff.wall.basis == 'mean' else 'Wall'} time is {wall}, and compute time {compute}."
    )


def _how_rules_were_read(gate: Gate) -> list[Warning]:
    return [
        Warning(
            code="threshold_read",
            message=f"{value:g} was read as {value:g}%. If you meant {100 * value:g}%, write that.",
        )
        for value in sorted({rule.threshold.value for rule in gate.rules if rule.threshold.doubtful})
    ]


def _without_ignored(aligned: Aligned, gate: Gate, notices: list[Warning]) -> Aligned:
    if not gate.ignores:
        return aligned
    for selector, reason in gate.ignores.items():
        tables = [table for core in aligned.originals for table in core.tables]
        used = any(selector.subjects(row, node.path) for table in tables for node, row in table.rows())
        used = used or any(selector.holds(row) for table in tables for row in table.idle)
        used = used or any(names_place(selector, row) for table in tables for row in table.counts)
        message = (
            f"Not gated: {selector} ({reason})."
            if used
            else f"The ignore {selector} matches no row. Remove it."
        )
        notices.append(Warning(code="ignored" if used else "ignore_unused", message=message))

    base, new = (without_ignored(core, gate.ignores) for core in aligned.originals)
    return Aligned(base, new, aligned.aliases)


def without_ignored(core: Core, ignores: Collection[Selector]) -> Core:
    """Their kernels leave the step, and so does the time that the device waits in their modules and ops."""

    def unless_ignored(node: Node, row: Row) -> Row | None:
        return None if any(selector.subjects(row, node.path) for selector in ignores) else row

    return rewrite_rows(core, unless_ignored, lambda row: any(selector.holds(row) for selector in ignores))


def _rule_checks(aligned: Aligned, gate: Gate) -> list[Check]:
    found = [pair for phase in aligned.phases for pair in PhaseGate(aligned, phase, gate).checks()]
    used = {(rule.phase, rule.target) for rule, _ in found}
    checks = [check for _, check in found]
    for rule in gate.rules:
        if rule.phase and rule.phase not in aligned.phases:
            if all(_has_phase(core, rule.phase) for core in (aligned.base, aligned.new)):
                continue  # their sizes differ, which is a doubt
            raise UsageError(
                f"rule {str(rule)!r}: the two sides have no {rule.phase} step in common; "
                f"they share {', '.join(aligned.phases)}"
            )
        if not any(target == rule.target for _, target in used) and isinstance(rule.target, Selector):
            if not may_be_unseen(aligned, rule.target):
                raise UsageError(f"rule {str(rule)!r} matches no row; {_suggestion(aligned, rule.target)}")
            message = f"The rule {rule} matches no row that both snapshots keep for the compared steps."
            advice = "Gate a module or a category, run the same requests on both sides, or choose a --phase."
            checks.append(on_inputs("inconclusive", str(rule), message, advice, topic=Topic.COVERAGE))
    return checks


def _has_phase(core: Core, phase: str) -> bool:
    return any(series.phase == phase for lane in core.lanes for series in lane.series)


def _suggestion(aligned: Aligned, selector: Selector) -> str:
    everything = Selector(selector.scope, "*")
    names = {
        name
        for side in aligned.entries
        for entry in side
        for name in everything.subjects(entry.row, entry.place)
    }
    close = get_close_matches(selector.pattern.strip("*"), sorted(names), 3, 0.5)
    return f"did you mean {' or '.join(close)}?" if close else f"`tracediff show` lists each {selector.scope}"


def _overlapped_growth(pairs: list[KindPair], phase: str, threshold: Threshold) -> Iterator[HotSpot]:
    """Kernels that take longer in sum, but run side by side."""
    sums, covered = (
        [weighted_figure(pairs, side, metric) for side in (0, 1)] for metric in (COMPUTE, COVERED)
    )
    if sums[1] - sums[0] > threshold.of(sums[0]) and covered[1] - covered[0] <= threshold.of(covered[0]):
        yield HotSpot(phase=phase, subject="sum of kernels", rule=f"category:*={threshold}", **change(*sums))


def _hot_spots(aligned: Aligned, gate: Gate, checks: list[Check]) -> list[HotSpot]:
    asked = {(check.phase, check.rows) for check in checks}
    spots: list[HotSpot] = []
    for phase in aligned.phases:
        limits = [rule.threshold for rule in gate.rules_for(phase) if rule.target in (STEP, COMPUTE)]
        threshold = next((limit for limit in limits if limit.is_percent), HOT_SPOT_THRESHOLD)
        spots += _overlapped_growth(aligned.phases[phase], phase, threshold)
        for selector in (Selector("category", "*"), Selector("module", "*")):
            for check in PhaseGate(aligned, phase, gate).rows(
                Rule(selector, threshold), selector, means_too=False
            ):
                if check.verdict != "fail" or not check.rows or (phase, check.rows) in asked:
                    continue
                if check.rows.pattern not in NOT_COMPUTE and not is_made_up(check.rows.pattern):
                    figures, rule = change(check.base_us, check.new_us), f"{check.rows}={threshold}"
                    spots.append(HotSpot(phase=phase, subject=check.subject, rule=rule, **figures))
    # By relative growth, so that a slow module comes before the modules around it.
    return sorted(spots, key=lambda spot: -(spot.delta_pct or inf))[:MAX_HOT_SPOTS]
