"""The result of `compare`: the difference, and what the gate made of it."""

from enum import Enum, auto
from typing import Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from tracediff.diff.model import Change, Diff
from tracediff.diff.selectors import Selector
from tracediff.diff.terms import change
from tracediff.snapshot.records import Model, Result, unwritten

Verdict = Literal["pass", "inconclusive", "not_comparable", "fail"]
SEVERITY: tuple[Verdict, ...] = ("pass", "inconclusive", "not_comparable", "fail")


def exit_code(verdict: str | None, strict: bool) -> int:
    if verdict == "fail" or (strict and verdict == "inconclusive"):
        return 1
    return 3 if verdict == "not_comparable" else 0


class Topic(Enum):
    """What a check is about. Code decides on this, and never on the check's words."""

    COMPUTE = auto()
    WALL = auto()
    METRIC = auto()  # any other of a whole step
    ROWS = auto()
    COUNT = auto()  # a counter, or the calls of an op
    INPUTS = auto()  # a side is damaged, or unlike the other
    COVERAGE = auto()  # some work was not compared


class CountFigures(Model):
    """Of a step, in the kind of step and on the rank that decided."""

    name: str = Field(description="A counter, or `calls:OP`.")
    unit: str
    base: float
    new: float
    limit: float = Field(description="The growth that the rule allows.")
    place: str | None = Field(description="Where it grew most.")
    source: str | None


class Check(Change):
    """One rule on one subject in one phase, or a remark on the inputs, which has no figures."""

    verdict: Verdict
    rule: str
    subject: str = Field(description="Such as `compute time`, `module Attention` or `inputs`.")
    phase: str | None = None
    rank: str | None = Field(default=None, description="The deciding rank, where there are several.")
    limit_us: float | None = Field(default=None, description="The growth that the rule allows.")
    lower_bound_us: float | None = None
    evidence: Literal["95%", "threshold only"] | None = None
    base_samples: int = 0
    new_samples: int = 0
    message: str = Field(description="A whole sentence with the figures.")
    advice: str | None = Field(default=None, description="What would settle it, or make it surer.")
    reason: str | None = Field(default=None, description="Why the policy has this rule.")
    count: CountFigures | None = Field(
        default=None, description="For a rule on a counter, in place of times."
    )
    topic: SkipJsonSchema[Topic] = Field(default=Topic.INPUTS, exclude=True)
    rows: SkipJsonSchema[Selector | None] = Field(default=None, exclude=True)  # one name, with no wildcard


def on_inputs(
    verdict: Verdict,
    rule: str,
    message: str,
    advice: str | None = None,
    phase: str | None = None,
    topic: Topic = Topic.INPUTS,
) -> Check:
    words = {"rule": rule, "subject": "inputs", "phase": phase, "message": message, "advice": advice}
    return Check.model_validate({"verdict": verdict, "topic": topic, **words, **change(None, None)})


def doubted(check: Check, reason: str, advice: str) -> Check:
    message = f"{check.message[:-1]}; but {reason}."
    return check.model_copy(update={"verdict": "inconclusive", "message": message, "advice": advice})


class HotSpot(Change):
    """A row that would have failed had it been gated."""

    phase: str
    subject: str
    rule: str = Field(description="The rule that would gate it.")


class Finding(Model):
    """One plain sentence on what changed, with its evidence, its cost and where to look."""

    code: str
    message: str
    phase: str
    cost_us: float = Field(description="A step, weighted as `total` is. Negative for a gain.")
    source: str | None = None
    worse: bool = Field(default=True, description="By its cost, or by its counts where time is noise.")
    proven: bool = Field(default=False, description="Counts bear it out, so it does not rest on time.")
    explains: SkipJsonSchema[frozenset[tuple[object, ...]]] = unwritten(frozenset())  # keys of entries


class Outcome(Model):
    schema_version: Literal[1]
    verdict: Verdict | None = Field(description="Null if no gate was asked for.")
    exit_code: int
    headline: str = Field(description="The deciding check, and the change of wall and of compute time.")
    findings: list[Finding] = Field(default=[], description="The costliest first.")
    checks: list[Check] = Field(description="The most severe first.")
    hot_spots: list[HotSpot]


class Comparison(Diff, Outcome, Result):
    """Two snapshots compared. Times are microseconds a step."""

    def _gist(self) -> str:
        sides = f"{self.base.name} against {self.new.name}"
        return f"{sides}, {self.verdict or 'not gated'}. {self.headline}"
