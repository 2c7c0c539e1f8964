"""Turns the ranks' estimates of one change into a check, with its sentence."""

from collections.abc import Callable
from typing import NamedTuple

from tracediff.base.units import format_change, format_time
from tracediff.diff.samples import Rank
from tracediff.diff.terms import change
from tracediff.gate.measure import ByRank
from tracediff.gate.model import SEVERITY, Check, Topic, Verdict
from tracediff.gate.rules import Rule
from tracediff.gate.statistics import MIN_SAMPLES, Estimate
from tracediff.snapshot.lanes import lane_label

_ROUNDING_US = 1e-6
MORE_STEPS = (
    f"Record at least {MIN_SAMPLES} steps a side, or better {MIN_SAMPLES} runs, to tell a change from noise."
)
_UNSETTLED = "Record more steps, or three or more runs a side, to settle it."


class Ruling(NamedTuple):
    """On one rank."""

    verdict: Verdict
    limit_us: float  # the growth that was allowed
    estimate: Estimate
    by_mean: bool = False
    remark: str = ""  # goes on from the sentence with the figures
    advice: str | None = None


Judge = Callable[[Estimate, Rank | None], Ruling]


def over(value_us: float, limit_us: float) -> bool:
    return value_us > limit_us + _ROUNDING_US


def ruled(estimate: Estimate, limit_us: float, *, sure: bool) -> Ruling:
    if not over(estimate.delta_us, limit_us):
        return Ruling("pass", limit_us, estimate)
    return Ruling("fail" if sure else "inconclusive", limit_us, estimate)


def severity(ruling: Ruling) -> tuple[int, float]:
    return SEVERITY.index(ruling.verdict), ruling.estimate.delta_us - ruling.limit_us


def worst(rule: Rule, phase: str, topic: Topic, subject: str, estimates: ByRank, judge: Judge) -> Check:
    """Each rank is judged against its counterpart, and the worst decides."""
    rulings = {rank: judge(estimate, rank) for rank, estimate in estimates.items()}
    rank = max(rulings, key=lambda each: severity(rulings[each]))
    ruling = rulings[rank]
    estimate = ruling.estimate
    several_devices = any(each and each[1] for each in estimates)
    check = Check(
        verdict=ruling.verdict,
        rule=str(rule),
        topic=topic,
        subject=f"mean {subject}" if ruling.by_mean else subject,
        phase=phase,
        rank=lane_label(*rank, several_devices=several_devices) if rank and len(estimates) > 1 else None,
        limit_us=round(ruling.limit_us, 3),
        base_samples=estimate.base_samples,
        new_samples=estimate.new_samples,
        message="",
        advice=_advice(ruling),
        reason=rule.reason,
        **change(estimate.base_us, estimate.new_us),
    )
    if not ruling.by_mean:
        check.lower_bound_us = round(estimate.lower_us, 3)
        check.evidence = "95%" if estimate.bounded else "threshold only"
    check.message = _sentence(check, rule, ruling)
    return check


def _advice(ruling: Ruling) -> str | None:
    if ruling.advice:
        return ruling.advice
    if not ruling.estimate.bounded:
        return MORE_STEPS
    return _UNSETTLED if ruling.verdict == "inconclusive" else None


def figures_text(base_us: float, new_us: float) -> str:
    """Such as `+5.0% (2.00 ms -> 2.10 ms a step)`."""
    fields = change(base_us, new_us)
    size = format_change(fields["delta_pct"]) if base_us else format_time(new_us, signed=True)
    return f"{size} ({format_time(base_us)} -> {format_time(new_us)} a step)"


def _sentence(check: Check, rule: Rule, ruling: Ruling) -> str:
    where = "" if check.phase == "step" else f" in {check.phase}"
    if check.rank:
        where += f" on {check.rank}"
    estimate = ruling.estimate
    plain = abs(ruling.limit_us - rule.threshold.of(estimate.base_us)) < 0.01
    limit = f"the {rule.threshold} limit" if plain else f"the limit of {format_time(ruling.limit_us)}"
    relation = "over" if over(estimate.delta_us, ruling.limit_us) else "within"
    subject = f"{check.subject[0].upper()}{check.subject[1:]}{where}"
    return (
        f"{subject} is {figures_text(estimate.base_us, estimate.new_us)}, {relation} {limit}{ruling.remark}."
    )
