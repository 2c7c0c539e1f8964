"""From the base's time to the new side's, cause by cause: of wall time and of kernels, for each phase."""

from collections.abc import Iterator, Sequence

from tracediff.diff.model import REMAINDER, Cause, Change, PhaseChange, WallCause
from tracediff.diff.terms import WHOLE_STEP
from tracediff.gate.lead import wall_of
from tracediff.gate.model import Comparison
from tracediff.query.groups import group_by
from tracediff.query.idle import KERNELS
from tracediff.reports.compare import words
from tracediff.reports.compare.links import phase_id
from tracediff.reports.compare.parts import a_step
from tracediff.reports.compare.places import Places
from tracediff.reports.document import Chart, Widget
from tracediff.reports.drill import waits
from tracediff.reports.drill.ids import ALL_KERNELS, reason_id

OF_WALL, OF_KERNELS = "wall waterfall", "kernel waterfall"  # the names of the charts in a document
_BARS = 8
_SMALLEST_BAR = 0.005  # of the largest; smaller ones join the rest
_ONE_PLACE = 0.8  # of a reason's change, for one place to be given as its own


def waterfalls(result: Comparison, labels: Sequence[str], places: Places) -> Iterator[Chart]:
    """The phase that changed most comes first."""
    of_ranks = " The mean of the ranks." if max(result.base.ranks, result.new.ranks) > 1 else ""
    for phase in sorted(result.phases, key=lambda each: -abs(each.wall.delta_pct or each.delta_pct or 0)):
        own = phase_id(phase.name) if len(result.phases) > 1 else ""
        where = f" in {phase.name}" if own else ""
        causes = [each for each in result.causes if each.phase == phase.name and each.kind != "remainder"]
        if causes:
            bars = [_cause_bar(cause, phase, labels, places) for cause in causes]
            title = f"Why the {'kernels' if result.new.clock == 'device' else 'ops'}' time changed{where}"
            card = {
                "group": OF_KERNELS,
                "title": title,
                "note": f"Their sum {a_step(result, phase)}.{of_ranks}",
            }
            yield _waterfall(card, labels, phase, bars, own or ALL_KERNELS)
        waited = [
            each for each in places.wall_causes if each.phase == phase.name and each.reason != "remainder"
        ]
        if any(cause.reason != KERNELS for cause in waited):
            reasons = group_by(waited, lambda cause: cause.reason).values()
            bars = sorted((_reason_bar(each, own) for each in reasons), key=lambda bar: -abs(bar["delta"]))
            wall = wall_of(result, phase)
            note = "Of the mean step, as a few steps hold the change." if wall.basis == "mean" else ""
            card = {"group": OF_WALL, "title": f"Why the wall time changed{where}", "note": note + of_ranks}
            yield _waterfall(card, labels, wall, bars, own or waits.WALL)


def _waterfall(card: Widget, labels: Sequence[str], ends: Change, bars: list[Widget], rest: str) -> Chart:
    """`bars` come largest first. The small ones and the remainder are one bar, which links to `rest`."""
    least_us = _SMALLEST_BAR * abs(bars[0]["delta"])
    shown = [bar for bar in bars[:_BARS] if abs(bar["delta"]) >= least_us]
    rest_us = round((ends.delta_us or 0) - sum(bar["delta"] for bar in shown), 3)
    if len(bars) > len(shown) or abs(rest_us) >= least_us:
        label = f"({len(bars) - len(shown):,} more)" if len(bars) > len(shown) else REMAINDER
        shown.append({"label": label, "detail": "", "delta": rest_us, "link": rest})
    times = {"labels": labels, "base": ends.base_us, "new": ends.new_us}
    return Chart({"type": "waterfall", **card, **times, "steps": shown})


def _cause_bar(cause: Cause, phase: PhaseChange, labels: Sequence[str], places: Places) -> Widget:
    doing = places.doing(cause)
    return {
        "label": doing if cause.path == WHOLE_STEP else f"{cause.path}, {doing}",
        "detail": cause.kind.replace("_", " "),
        "delta": round((cause.delta_us or 0) / phase.weight, 3),
        "link": places.locate(cause).link,
        "tip": words.cause_facts(cause, labels).split("; "),
    }


def _reason_bar(causes: list[WallCause], phase_link: str) -> Widget:
    reason, delta_us = causes[0].reason, round(sum(cause.delta_us for cause in causes), 3)
    if reason == KERNELS:
        return {
            "label": "Compute kernels",
            "detail": "",
            "delta": delta_us,
            "link": phase_link or ALL_KERNELS,
        }
    main = max(causes, key=lambda cause: cause.delta_us * delta_us)
    is_spread = abs(main.delta_us) < _ONE_PLACE * abs(delta_us)
    label, meaning = waits.REASONS[reason]
    return {
        "label": label,
        "lead": "most of all in" if is_spread and main.place else "",
        "detail": main.place,
        "delta": delta_us,
        "link": reason_id(reason),
        "tip": [meaning],
    }
