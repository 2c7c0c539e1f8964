"""Turns one counter's change in one phase into a check, with its sentence."""

from typing import NamedTuple

from tracediff.base.units import counted, format_amount, format_change, listed, percent
from tracediff.diff.counters import KindCounts, RankChange, changed_places
from tracediff.diff.growth import Growth, exceeds
from tracediff.diff.terms import change
from tracediff.gate.count_rules import CountRule
from tracediff.gate.model import SEVERITY, Check, CountFigures, Topic, Verdict, on_inputs
from tracediff.snapshot.lanes import lane_label
from tracediff.snapshot.metrics import Metric
from tracediff.snapshot.places import OTHER_PLACES

_OPS_NAMED = 18  # as many as there are counters
_NOWHERE = ("", OTHER_PLACES)
_SMALL_PCT = 1  # a smaller change is given as an amount, since the rounded figures may look alike


class Subject(NamedTuple):
    name: str  # a counter's, or `calls:OP`
    label: str
    metric: Metric


class _Ruling(NamedTuple):
    """On one rank, in one kind of step."""

    verdict: Verdict
    kind: KindCounts
    change: RankChange
    remark: str = ""
    advice: str | None = None

    @property
    def figures(self) -> tuple[float, float]:
        return self.change.base.figure(self.kind.metric), self.change.new.figure(self.kind.metric)

    def severity(self) -> tuple[int, float, float]:
        base, new = self.figures
        return SEVERITY.index(self.verdict), new - base, self.kind.pair.weight


def _ruled(rule: CountRule, kind: KindCounts, change: RankChange) -> _Ruling:
    ruling = _Ruling("pass", kind, change)
    base, new = ruling.figures
    allowed = rule.limit.of(base)
    if not exceeds(new, base, allowed):
        return ruling
    if change.growth is Growth.NONE:
        return ruling._replace(remark=" but within what the base's own steps differ by")
    if change.growth is Growth.LATE:
        remark = f", but only after the {counted(change.base.steps, 'step')} that the base has"
        return _Ruling("inconclusive", kind, change, remark, "Record as many steps on both sides.")
    if change.growth is Growth.UNSURE:
        remark = ", but both sides vary from step to step, by enough to explain that"
        return _Ruling(
            "inconclusive", kind, change, remark, "Feed both sides the same data, or widen the limit."
        )
    # Attention grows with the square of the tokens, and a library picks its kernels by size.
    if not exceeds(new, base * kind.size_ratio**2, allowed):
        remark = ", but the steps' sizes differ too"
        return _Ruling("inconclusive", kind, change, remark, "Run the same requests on both sides.")
    if change.new.smallest <= change.base.smallest == change.base.largest:
        advice = (
            "Only some steps do that. If the base's capture missed it, record the same steps on both sides."
        )
        return ruling._replace(verdict="fail", advice=advice)
    return ruling._replace(verdict="fail")


def judged(rule: CountRule, phase: str, subject: Subject, kinds: list[KindCounts]) -> Check:
    """Each kind and rank is judged against its counterpart, and the worst decides."""
    rulings = [_ruled(rule, kind, change) for kind in kinds for change in kind.ranks()]
    worst = max(rulings, key=_Ruling.severity, default=None)
    if worst is None or (worst.verdict == "pass" and not all(kind.is_whole for kind in kinds)):
        message = f"The snapshots keep no places for some steps, so the rule {rule} cannot be checked."
        advice = "Make them again, from fewer ranks or step sizes."
        return on_inputs("inconclusive", str(rule), message, advice, phase, Topic.COVERAGE)
    base, new = worst.figures
    places = changed_places([worst.kind]) if exceeds(new, base) else []
    place = next((each for each in places if each.new > each.base and each.place not in _NOWHERE), None)
    ranks = worst.kind.new.by_rank
    rank = lane_label(*worst.change.rank, several_devices=any(device for _, device in ranks))
    check = Check(
        verdict=worst.verdict,
        rule=str(rule),
        topic=Topic.COUNT,
        subject=subject.label,
        phase=phase,
        rank=rank if len(ranks) > 1 and base != new else None,
        base_samples=worst.kind.pair.base.count,
        new_samples=worst.kind.pair.new.count,
        message="",
        advice=worst.advice,
        reason=rule.reason,
        count=CountFigures(
            name=subject.name,
            unit=subject.metric.unit,
            base=round(base, 3),
            new=round(new, 3),
            limit=round(rule.limit.of(base), 3),
            place=place.place if place else None,
            source=place.source if place else None,
        ),
        **change(None, None),
    )
    where = worst.kind.pair.label if len(kinds) > 1 and base != new else phase
    check.message = _sentence(check, rule, subject, worst, where)
    if place and worst.verdict != "pass":
        check.message += f" Largest growth: {place.place}."
    return check


def _sentence(check: Check, rule: CountRule, subject: Subject, ruling: _Ruling, kind: str) -> str:
    (base, new), metric = ruling.figures, subject.metric
    opening = subject.label[0].upper() + subject.label[1:]
    if kind != "step":
        opening += f" in {kind}"
    if check.rank:
        opening += f" on {check.rank}"
    a_step = "" if metric.is_peak else " a step"
    if not (exceeds(new, base) or exceeds(base, new)):
        return f"{opening} stayed at {format_amount(new, metric.unit)}{a_step}."
    pct = percent(new - base, base)
    size = format_change(pct)
    if pct is None or abs(pct) < _SMALL_PCT or metric.unit == "count":
        size = format_amount(new - base, metric.unit, signed=True)
    figures = f"{format_amount(base, metric.unit)} -> {format_amount(new, metric.unit)}{a_step}"
    relation = "over" if exceeds(new, base, rule.limit.of(base)) else "within"
    verb = "grew" if new > base else "fell"
    return f"{opening} {verb} ({figures}, {size}), {relation} the limit of {rule.limit}{ruling.remark}."


def all_passed(checks: list[Check], rule: CountRule, noun: str) -> list[Check]:
    """Of a wildcard's many checks, those that did not pass, or else one for them all."""
    others = [check for check in checks if check.verdict != "pass"]
    if others or len(checks) < 2:
        return others or checks
    phase, figures = checks[0].phase, [check.count for check in checks if check.count]
    names = [each.name.removeprefix("calls:") for each in figures]
    beyond = ""
    if any(each.new - each.base > each.limit for each in figures):
        beyond = " beyond what varies from step to step"
    elif any(each.new > each.base for each in figures):
        beyond = f" beyond the limit of {rule.limit}"
    where = "" if phase == "step" else f" in {phase}"
    message = f"No {noun}{' was called more' if noun == 'op' else ' grew'}{where}{beyond}"
    message += f" ({len(names)} compared: {listed(names, _OPS_NAMED)})."
    check = on_inputs("pass", str(rule), message, None, phase, Topic.COUNT)
    return [check.model_copy(update={"subject": counted(len(names), noun), "reason": rule.reason})]


def others_grown(checks: list[Check]) -> str:
    """For the headline: the failed counters after the first check's."""
    failed = [check.subject for check in checks if check.count and check.verdict == "fail"]
    others = [subject for subject in dict.fromkeys(failed) if subject != checks[0].subject]
    return f"Also over the limit: {listed(others, _OPS_NAMED // 3)}." if others else ""
