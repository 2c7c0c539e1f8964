"""The difference of two snapshots.

Times are microseconds a step: each step kind's median, weighted by the base's step counts. A phase's
own figures are of a step of that phase; all other views cover every phase and add up to `total`.
"""

from typing import Literal, TypedDict

from pydantic import Field, InstanceOf
from pydantic.json_schema import SkipJsonSchema

from tracediff.base.terms import Direction, Job, Limit, Part, PartRole, RateName, Reason
from tracediff.diff.evidence import DiffEvidence
from tracediff.diff.terms import Match, change
from tracediff.query.parts import job_name
from tracediff.snapshot.core import Device, Warning
from tracediff.snapshot.metrics import with_metrics
from tracediff.snapshot.records import Model, unwritten
from tracediff.snapshot.tables import Item

REMAINDER = "(remainder)"  # medians do not add up, and rare step kinds have no rows

CauseKind = Literal[
    "slower",
    "faster",
    "more_calls",
    "fewer_calls",
    "replaced",
    "fused",
    "split",
    "shapes_changed",
    "precision_changed",
    "added",
    "removed",
    "remainder",
]


class Change(Model):
    """A time is null where it is unknown. Deltas are null then too, and when the basis is `shares`."""

    base_us: float | None
    new_us: float | None
    delta_us: float | None
    delta_pct: float | None

    @property
    def larger_us(self) -> float:
        return max(self.base_us or 0, self.new_us or 0)


class JobFields(TypedDict):
    part: Part | None
    role: PartRole | None


def job_fields(job: Job | None) -> JobFields:
    return JobFields(part=job.part, role=job.role) if job else JobFields(part=None, role=None)


class InRole(Model):
    part: Part | None = Field(default=None, description="Null outside the layers, or if a side has no parts.")
    role: PartRole | None = None

    @property
    def job(self) -> Job | None:
        return Job(self.part, self.role) if self.part and self.role else None


class RowChange(Change):
    base_calls: float = Field(default=0, description="A step: of a module or an op, else of kernels.")
    new_calls: float = 0
    base_tflops_per_s: float | None = None
    new_tflops_per_s: float | None = None
    base_pct_of_peak: float | None = None
    new_pct_of_peak: float | None = None
    base_limit: Limit | None = Field(default=None, description="The peak that the percentage is of.")
    new_limit: Limit | None = None
    base_tb_per_s: float | None = None
    new_tb_per_s: float | None = None


class Side(Model):
    name: str
    device: Device
    clock: Literal["device", "cpu"]
    format: str
    runs: int
    ranks: int
    steps: int | None = Field(description="Whole steps of one rank; null for a table of totals.")
    rated_pct: float | None = Field(description="The share of its time that has a FLOP or byte figure.")
    labels: dict[str, str]
    warnings: list[Warning]


class Difference(Model):
    """In the environment. Null where a side does not record it."""

    name: str
    base: str | None
    new: str | None


class SizedChange(Change):
    """Where sizes are near, the times are scaled to one size. Tokens are null where they are unknown."""

    base_tokens: float | None = Field(default=None, description="Of a mean step, as it ran.")
    new_tokens: float | None = None
    base_us_per_token: float | None = Field(default=None, description="Device time.")
    new_us_per_token: float | None = None
    per_token_pct: float | None = None


class KindChange(SizedChange):
    label: str
    weight: float = Field(description="Its share of the base's compared steps.")
    base_steps: int
    new_steps: int
    base_samples_us: list[float] = Field(description="Device time of the first rank's steps, or of its runs.")
    new_samples_us: list[float]


@with_metrics(lambda metric: (metric.name, Change | None, None))
class PhaseChange(SizedChange):
    name: str
    base_steps: int
    new_steps: int
    compute: Change
    communication: Change
    exposed: Change
    copies: Change
    idle: Change
    wall: Change
    busy: Change = Field(
        default_factory=lambda: Change(**change(None, None)),
        description="The time in which the device runs anything. Without a timeline, the sum of its kernels.",
    )
    kinds: list[KindChange]

    @property
    def weight(self) -> float:
        """Its share of the base's compared steps."""
        return sum(kind.weight for kind in self.kinds)


class LoneKind(Model):
    """A step kind that one side lacks. It is in no figure, and is not gated."""

    side: Literal["base", "new"]
    label: str
    steps: int
    step_us: float
    share_pct: float = Field(description="Of that side's time in steps.")


class CategoryChange(RowChange):
    name: str
    base_share_pct: float | None
    new_share_pct: float | None
    delta_share_points: float | None


class ModuleChange(RowChange):
    """Children included, in every direction. Listed depth first, the largest child first."""

    path: str
    type: str
    depth: int
    match: Match
    base_path: str | None
    new_path: str | None
    base_self_us: float
    new_self_us: float


class OpChange(RowChange):
    name: str
    new_name: str | None = Field(default=None, description="Where the new side runs another op for it.")
    category: str
    base_inputs: str | None
    new_inputs: str | None
    match: Match


class KernelChange(InRole, RowChange):
    """A kernel on both sides, on one side, or beside the kernel that replaced it."""

    category: str
    op: str | None
    base_kernel: str | None
    new_kernel: str | None
    net: Change | None = Field(default=None, description="In a part: the same, net of overlap.")


class PartChange(RowChange):
    """One role over all layers, in a step of its phase. Net of overlap, so parts add up to busy time."""

    phase: str
    part: Part
    role: PartRole
    matched_step_us: float | None = Field(
        default=None, description="The busy time of the side that is slower here, if it matched the other."
    )
    closing_gain_pct: float | None = Field(default=None, description="What that side's step would gain.")
    base_at_limit_us: float | None = Field(default=None, description="What it would take at its limit.")
    new_at_limit_us: float | None = None
    base_at_least: list[RateName] = Field(default=[], description="The rates that are lower bounds.")
    new_at_least: list[RateName] = []
    base_shapes: list[str] = []
    new_shapes: list[str] = []
    base_note: str = Field(default="", description="Why it has only a bound, or no rate.")
    new_note: str = ""
    unlike: str = Field(
        default="", description="Why the sides do different work in this role, which then has no percentage."
    )

    @property
    def job(self) -> Job:
        return Job(self.part, self.role)


class TinyKernels(Model):
    """Where much of a side's step is in many kernels of a few microseconds."""

    phase: str
    side: Literal["base", "new"]
    kernels: float = Field(description="A step.")
    time_us: float
    share_pct: float
    shortest_us: float = Field(description="The mean duration of the shortest kernel that runs often.")


class Cause(InRole, RowChange):
    kind: CauseKind
    phase: str
    path: str
    direction: Direction = "forward"
    category: str
    op: str | None = Field(description="The base's, else the new side's. Null for several ops, or none.")
    new_op: str | None = Field(default=None, description="Where the new side runs another op for it.")
    base_inputs: str | None = Field(default=None, description="Where one shape has most of the change.")
    new_inputs: str | None = None
    kernels: list[KernelChange] = Field(default=[], description="The few that changed most.")
    source: str | None = None
    layer_index: int | None = Field(default=None, description="Where one layer has most of the change.")
    closing_gain_pct: float | None = Field(
        default=None,
        description="Across devices: the step time that the side which is slower here would gain.",
    )
    ignored: str | None = Field(default=None, description="The policy's reason for not gating it.")

    @property
    def role_name(self) -> str:
        """Where it is the best name: kernels of other names took over, maybe many for many."""
        if self.job and self.role != "other" and self.kind in ("replaced", "fused", "split"):
            return job_name(self.job)
        return ""


class ItemPair(InRole, Change):
    """`delta_pct` is null unless the two are known to do the same work."""

    base: Item | None
    new: Item | None


class VariantChange(Change):
    """The kernel time of one call: the median one of each side."""

    base_variant: str | None
    new_variant: str | None
    letter: str
    name: str = Field(default="", description="Of a transformer layer, such as `MoE layer`.")
    index: int | None = Field(default=None, description="The layer, where one was asked for.")
    description: str
    match: Match
    base_calls: int = Field(description="Layers of this variant.")
    new_calls: int
    kernels: list[ItemPair]


class BlockChange(Model):
    """A repeated module, in the step kind of its phase that has the most time."""

    phase: str
    path: str
    type: str
    direction: Direction
    base_index_us: list[float] = Field(description="The mean time of a call at each layer index.")
    new_index_us: list[float]
    asked: bool = Field(default=False, description="It was chosen with --module or --instance.")
    variants: list[VariantChange]


class WallChange(Change):
    basis: Literal["median", "mean"] = Field(
        default="median", description="`mean` where, in some phase, a few steps hold the change."
    )


class WallCause(Model):
    phase: str
    reason: Reason | Literal["kernels", "overlap", "communication", "waiting_for_rank", "remainder"]
    place: str = Field(description="Module path, op and source line, as far as they were recorded.")
    source: str | None = None
    delta_us: float


class PlaceChange(Model):
    """Where a counter changed. For memory: what held it at the peak."""

    path: str
    op: str
    stack: list[str] = Field(description="All ops around it, outermost first, itself included.")
    kernel: str
    source: str | None
    place: str = Field(description="The same as one text.")
    base: float
    new: float


class CounterChange(Model):
    """Of one rank's step: the mean, or for memory the peak. Null where it is unknown."""

    phase: str
    name: str
    base: float | None
    new: float | None
    unit: Literal["count", "bytes", "flops"]
    trend: Literal["grew", "shrank", "same"] | None = Field(
        description="Beyond what varies from step to step. Null where the sides cannot be compared."
    )
    places: list[PlaceChange] = Field(
        default=[], description="The largest first, in the direction of the change. Renames are left out."
    )


class Diff(Model):
    base: Side
    new: Side
    basis: Literal["steps", "shares"] = Field(
        description="`shares` where a side has no whole step, or no known number of steps."
    )
    level: Literal["modules", "layers", "categories"] = Field(description="The finest that both sides have.")
    total: Change
    wall: WallChange = Field(default_factory=lambda: WallChange(**change(None, None)))
    wall_causes: list[WallCause] = []
    counters: list[CounterChange] = []
    matched_pct: float
    same_device: bool
    environment: list[Difference]
    notices: list[Warning]
    phases: list[PhaseChange]
    lone_kinds: list[LoneKind]
    causes: list[Cause]
    parts: list[PartChange] = []
    tiny_kernels: list[TinyKernels] = []
    categories: list[CategoryChange]
    modules: list[ModuleChange]
    ops: list[OpChange]
    kernels: list[KernelChange]
    blocks: list[BlockChange]
    evidence: SkipJsonSchema[InstanceOf[DiffEvidence] | None] = unwritten()

    @property
    def extent(self) -> str:
        """What a time is of."""
        return "in all" if self.basis == "shares" or None in (self.base.steps, self.new.steps) else "a step"

    @property
    def unlike_jobs(self) -> set[Job]:
        return {part.job for part in self.parts if part.unlike}

    @property
    def busy(self) -> Change:
        """Weighted over the phases, as `total` is."""
        base_us = sum(phase.weight * (phase.busy.base_us or 0) for phase in self.phases)
        new_us = sum(phase.weight * (phase.busy.new_us or 0) for phase in self.phases)
        return Change(**change(base_us, new_us))
