"""Many gates as one result, the worst first."""

from collections import Counter
from collections.abc import Iterable
from typing import Final, Literal, get_args

from pydantic import Field

from tracediff.diff.model import Change
from tracediff.diff.terms import change
from tracediff.snapshot.records import Model

# The worst first.
Outcome = Literal[
    "fail", "error", "missing", "no_baseline", "not_comparable", "inconclusive", "not_gated", "pass"
]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
NO_RESULT: Final = 2  # the exit code of a gate that gave no comparison, as for any bad input

# What one gate does, and what several do.
_WORDS: dict[Outcome, tuple[str, str]] = {
    "fail": ("fails", "fail"),
    "error": ("ended in an error", "ended in an error"),
    "missing": ("is missing", "are missing"),
    "no_baseline": ("has no baseline", "have no baseline"),
    "not_comparable": ("is not comparable", "are not comparable"),
    "inconclusive": ("is inconclusive", "are inconclusive"),
    "not_gated": ("has no rule", "have no rule"),
    "pass": ("passes", "pass"),
}


def _unknown() -> Change:
    return Change(**change(None, None))


class GateResult(Model):
    """What a summary keeps of one gate."""

    name: str
    verdict: Outcome
    exit_code: Literal[0, 1, 2, 3]
    headline: str = Field(description="The comparison's, or why there is none.")
    device: str | None = None
    wall: Change = Field(default_factory=_unknown)
    total: Change = Field(default_factory=_unknown)
    cause: str | None = Field(default=None, description="Its first finding for the worse, or largest cause.")
    advice: str | None = Field(default=None, description="Of the deciding check.")
    notices: list[str] = Field(default=[], description="Reasons to doubt a pass, such as an edited policy.")

    @property
    def growth_pct(self) -> float:
        known = [pct for pct in (self.wall.delta_pct, self.total.delta_pct) if pct is not None]
        return max(known, default=0)


class Summary(Model):
    schema_version: Literal[1]
    verdict: Outcome = Field(description="Of the worst gate, as is the exit code.")
    exit_code: int
    headline: str
    gates: list[GateResult] = Field(description="The worst first.")


def missing(name: str, why: str = "Its report never came.") -> GateResult:
    return GateResult(name=name, verdict="missing", exit_code=NO_RESULT, headline=why)


def _precedence(gate: GateResult) -> tuple[bool, int, float, str]:
    """A gate that stops the build comes before any that does not, whatever their verdicts."""
    return not gate.exit_code, OUTCOMES.index(gate.verdict), -gate.growth_pct, gate.name


def _headline(gates: list[GateResult]) -> str:
    counts = Counter(gate.verdict for gate in gates)
    if len(gates) == 1:
        return f"The only gate {_WORDS[gates[0].verdict][0]}."
    if len(counts) == 1:
        return f"All {len(gates):,} gates {_WORDS[gates[0].verdict][1]}."
    parts = []
    for outcome, count in counts.items():
        one, several = _WORDS[outcome]
        parts.append(f"{count:,} {one if count == 1 else several}")
    return f"Of {len(gates):,} gates, {', '.join(parts[:-1])} and {parts[-1]}."


def summarize(gates: Iterable[GateResult], expected: Iterable[str] = (), *, strict: bool = False) -> Summary:
    """Each name in `expected` that no gate has is missing. So is everything, if there is no gate at all."""
    rows = list(gates)
    came = {gate.name for gate in rows}
    rows += [missing(name) for name in dict.fromkeys(expected) if name not in came]
    rows = rows or [missing("(every gate)", "No report came.")]
    for at, row in enumerate(rows):
        if strict and row.verdict == "inconclusive":
            rows[at] = row.model_copy(update={"exit_code": 1})
    rows.sort(key=_precedence)
    worst = rows[0]
    return Summary(
        schema_version=1,
        verdict=worst.verdict,
        exit_code=worst.exit_code,
        headline=_headline(rows),
        gates=rows,
    )
