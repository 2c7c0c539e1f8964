"""What the way that steps were found, sized and paired leaves in doubt."""

from collections.abc import Callable
from dataclasses import replace
from operator import mul
from typing import NamedTuple

from tracediff.base.terms import INFERRED_SOURCES, PHASES, phases_named
from tracediff.diff.aligned import Aligned
from tracediff.diff.likeness import Profile, agreeing_calls, found_differently
from tracediff.diff.samples import MIN_SAMPLES, KindPair, figure
from tracediff.diff.selectors import Selector
from tracediff.diff.wholes import has_same_work
from tracediff.gate.allowances import (
    added_by_cut,
    added_by_merging,
    added_by_mix,
    added_by_position,
    added_by_size,
    hidden_by_mix,
    hidden_by_size,
)
from tracediff.gate.graph_doubts import TRACE_NODES, are_cut_alike, may_hold_lone_kinds
from tracediff.gate.model import Check, Topic, doubted, on_inputs
from tracediff.gate.outside_doubts import outside_doubts, outside_steps
from tracediff.gate.rules import Gate, Rule
from tracediff.snapshot.metrics import DEVICE, GATED_WALL, MARKED, STEP

MAX_HIDDEN = 2  # times the limit, that a pass may be off by if all of a small step's time is fixed
SET_UP_COPY_SHARE = 0.02  # of an input; with more, its whole time is too noisy to fail on
_RECORD_ALIKE = "Record both sides with the same marks and profiler options, or refresh the baseline."
_SAME_REQUESTS = "Run the same requests on both sides, and record the same steps of them."
_OTHER_MIX = "the steps are of several sizes, in another mix on each side"
_MARK_SIZES = "Mark the steps with their sizes, or run the same requests on both sides."
_MARK_WHOLE = "Mark whole iterations as steps on both sides, or refresh the baseline."


class _Doubt(NamedTuple):
    reason: str
    advice: str


def with_step_doubts(
    aligned: Aligned, gate: Gate, apply: Callable[[Aligned, Gate], list[Check]]
) -> list[Check]:
    """The checks that `apply` makes of the rules, less those that the steps cannot bear, and the doubts."""
    by_precedence = sorted(gate.rules, key=lambda rule: rule.phase != "step")
    rules = [each for rule in by_precedence for each in for_these_phases(rule, aligned)]
    doubts = outside_doubts(aligned, gate)
    if aligned.by_wholes:
        for rule in [rule for rule in rules if not _applies_to_wholes(rule)]:
            rules.remove(rule)
            message = f"The steps were found in different ways, so the rule {rule} cannot be checked."
            doubts.append(on_inputs("inconclusive", str(rule), message, _RECORD_ALIKE, topic=Topic.COVERAGE))
    checks = apply(aligned, replace(gate, rules=tuple(rules)))
    for phase, pairs in aligned.phases.items():
        if not aligned.by_wholes and not all(is_shown_alike(pair, aligned) for pair in pairs):
            if any(check.phase == phase for check in checks):
                doubts.append(unlike_steps(aligned, phase))
            checks = [check for check in checks if check.phase != phase]
    return [within_doubt(check, aligned) for check in checks] + doubts


def for_these_phases(rule: Rule, aligned: Aligned) -> list[Rule]:
    """A rule for `step` outlives the naming of its steps' phases."""
    if rule.phase != "step":
        return [rule]
    phases = {
        phase for core in aligned.originals for phase in phases_named("step", aligned.phases, core.marked_by)
    }
    return [replace(rule, phase=phase) for phase in sorted(phases)] or [rule]


def _applies_to_wholes(rule: Rule) -> bool:
    is_of_rows = isinstance(rule.target, Selector) or rule.target is STEP or rule.target.holds is not None
    return is_of_rows and rule.phase in (None, "step")


def is_shown_alike(pair: KindPair, aligned: Aligned) -> bool:
    if found_differently(aligned.base, aligned.new):
        return has_same_work(pair)
    if aligned.base.marked_by == "graph replays":
        return are_cut_alike(pair)
    if aligned.base.marked_by != "a repeating kernel sequence":
        return True
    # Something runs once a step however the code changed, unless one side's step is several of the other's.
    agreeing = agreeing_calls(Profile(pair.base.tables), Profile(pair.new.tables))
    return agreeing[True] > 0 or not agreeing[False]


def unlike_steps(aligned: Aligned, phase: str) -> Check:
    base, new = (core.marked_by or "no marks" for core in aligned.originals)
    found = f"in different ways ({base} against {new})" if base != new else "differently on the two sides"
    message = f"The steps were found {found}, and are not shown to hold the same work."
    return on_inputs("inconclusive", "steps", message, _RECORD_ALIKE, phase, Topic.INPUTS)


def within_doubt(check: Check, aligned: Aligned) -> Check:
    """A verdict is firm only if no other reading of the steps would overturn it."""
    pairs = aligned.phases.get(check.phase or "", [])
    if not pairs or check.delta_us is None or check.limit_us is None:
        return check
    doubt, wall_grew = None, check.verdict != "pass" and check.topic is Topic.WALL
    if check.verdict == "pass" and check.topic is Topic.COMPUTE:
        doubt = _doubt_of_pass(check, pairs, aligned)
    elif wall_grew and _begin_at_other_moments(aligned, pairs[0].phase):
        doubt = _Doubt("the steps were found in different ways, and begin at other moments", _RECORD_ALIKE)
    elif check.verdict == "fail":
        doubt = _doubt_of_fail(check, pairs, aligned)
    return doubted(check, *doubt) if doubt else check


def _doubt_of_pass(check: Check, pairs: list[KindPair], aligned: Aligned) -> _Doubt | None:
    delta_us, limit_us = check.delta_us or 0, check.limit_us or 0
    if aligned.by_wholes and delta_us > limit_us * _smallest_phase_share(aligned):
        return _Doubt("the inputs are compared whole, and the growth may all be in one phase", _RECORD_ALIKE)
    hidden_us = _part_us(check, pairs, hidden_by_size)
    if hidden_us and delta_us + hidden_us > MAX_HIDDEN * limit_us:
        return _Doubt("small steps gain from more tokens, which could hide a slowdown", _SAME_REQUESTS)
    hidden_us = _part_us(check, pairs, hidden_by_mix)
    if hidden_us and delta_us + hidden_us > limit_us:
        return _Doubt(f"{_OTHER_MIX}, and the shortest or the longest grew", _MARK_SIZES)
    if pairs[0].phase == "step" and may_hold_lone_kinds(pairs, aligned.pairing):
        reason = "one side has a kind of step that the other's graph replays may hold unseen"
        return _Doubt(reason, TRACE_NODES)
    return None


def _doubt_of_fail(check: Check, pairs: list[KindPair], aligned: Aligned) -> _Doubt | None:
    if check.topic is Topic.WALL and _excuses(check, _unseen_wait_us(pairs)):
        reason = "the base's only step opens its capture, and so lacks the time before its mark"
        return _Doubt(reason, "Record more steps of the base.")
    if check.topic is Topic.WALL and _are_strays(pairs, aligned):
        reason = "these few steps lie beside the loop, and with no marks their waits may be another step's"
        return _Doubt(reason, "Mark the steps, or name their range with --step-marker.")
    if aligned.by_wholes and not _are_steady_wholes(aligned):
        return _Doubt("the inputs are compared whole, set-up and warm-up included", _RECORD_ALIKE)
    if _excuses(check, _part_us(check, pairs, lambda pair: added_by_size(pair, check.topic))):
        return _Doubt("the steps' sizes differ, and time need not be in proportion to tokens", _SAME_REQUESTS)
    if _excuses(check, _part_us(check, pairs, lambda pair: added_by_position(pair, aligned))):
        reason = "steps lengthen through the run, and the new side may have been captured later in it"
        return _Doubt(reason, _SAME_REQUESTS)
    if _excuses(check, _part_us(check, pairs, added_by_mix)):
        return _Doubt(_OTHER_MIX, _MARK_SIZES)
    lone = [steps for _, steps in aligned.pairing.lone[0]]
    if _excuses(check, _part_us(check, pairs, lambda pair: added_by_merging(pair, lone))):
        return _Doubt("the step now holds kernels that were a step of their own in the base", _MARK_WHOLE)
    if _excuses(check, _part_us(check, pairs, lambda pair: added_by_cut(pair, aligned))):
        reason = "a step that runs only once has fewer kernels in the base, whose capture may have cut it"
        return _Doubt(reason, "Mark the steps, and start and stop the profiler between two of them.")
    return None


def _begin_at_other_moments(aligned: Aligned, phase: str) -> bool:
    """Lost graphs are no accident of how steps were found: they are why the sides were cut otherwise."""
    if not found_differently(aligned.base, aligned.new):
        return False
    wall = aligned.walls.get(phase)
    return not (wall and any(claim.topic == "graphs" for claim in wall.losses))


def _are_strays(pairs: list[KindPair], aligned: Aligned) -> bool:
    """Pieces of an unmarked generation loop that are neither its prefills nor its decode steps."""
    if pairs[0].phase != "step" or len(aligned.phases) == 1 or aligned.base.marked_by not in INFERRED_SOURCES:
        return False
    return all(pair.base.count < MIN_SAMPLES * pair.base.runs for pair in pairs)


def _unseen_wait_us(pairs: list[KindPair]) -> float:
    """The new side's time between marks, in the kinds of which the base could record none."""
    wait_us = 0.0
    for pair in pairs:
        if pair.new.knows(MARKED) and all(each.opens and each.steps == 1 for _, each in pair.base.series):
            wall_us, marked_us = (figure(pair.new.samples(metric)) for metric in (GATED_WALL, MARKED))
            wait_us += pair.weight * max(wall_us - marked_us, 0)
    return wait_us / sum(pair.weight for pair in pairs)


def _part_us(check: Check, pairs: list[KindPair], share_of: Callable[[KindPair], float]) -> float:
    """Of the check's base, from a share of each kind's time."""
    shares = [share_of(pair) for pair in pairs]
    if not any(shares):
        return 0
    times_us = [pair.weight * figure(pair.base.samples(DEVICE)) for pair in pairs]
    return (check.base_us or 0) * sum(map(mul, times_us, shares)) / (sum(times_us) or 1)


def _smallest_phase_share(aligned: Aligned) -> float:
    """Of an input's launched time, on either side."""
    shares = [1.0]
    for core in aligned.originals:
        whole_us = Profile(core.tables, steps=1).time_us or 1
        for phase in {table.phase for table in core.tables} & set(PHASES):
            tables = [table for table in core.tables if table.phase == phase]
            shares.append(Profile(tables, steps=1).time_us / whole_us)
    return min(shares)


def _excuses(check: Check, excused_us: float) -> bool:
    return excused_us > 0 and (check.delta_us or 0) - excused_us <= (check.limit_us or 0)


def _are_steady_wholes(aligned: Aligned) -> bool:
    """A trace with no steps is always gated whole."""
    if not all(core.marked_by for core in aligned.originals):
        return True
    for core in aligned.originals:
        copies_us = sum(row.total_us for _, row in outside_steps(core) if row.role == "copy")
        if core.clock == "cpu" or copies_us > SET_UP_COPY_SHARE * core.lanes[0].total_us:
            return False
    return True
