"""The closed vocabularies that code, JSON and docs share."""

from collections.abc import Collection
from typing import Literal, NamedTuple, get_args

Phase = Literal["prefill", "decode", "mixed", "step"]
PHASES: tuple[Phase, ...] = get_args(Phase)
Reading = Literal["ranks", "runs"]  # what several input files are

# What steps are found by in a trace that has no marks.
INFERRED_SOURCES = frozenset(
    {
        "optimizer steps",
        "a repeated root module",
        "calls of a compiled function",
        "graph replays",
        "optimizer kernels",
        "embedding lookups",
        "a repeating kernel sequence",
    }
)

FORWARD = "forward"  # the work of a step that does not train, and so of every serving step

# Why work is in no step.
Aside = Literal["outside steps", "before the capture", "fragment", "idle", "late start"]
ASIDES: tuple[Aside, ...] = get_args(Aside)

# Where a step's tokens come from, if not from its mark. The kernel's name follows BY_GRIDS.
BY_SHAPES = "shapes"
BY_GRIDS = "the grid of"

Direction = Literal["forward", "backward", "recompute"]
DIRECTIONS: tuple[Direction, ...] = get_args(Direction)

# What the file itself says a device event is. `runtime` is a wait, a dispatch or other bookkeeping.
Role = Literal["kernel", "copy", "fill", "collective", "runtime"]
ROLES: tuple[Role, ...] = get_args(Role)

# Where a kernel is in a transformer layer, and what it does there. Both are in the order of a layer.
Part = Literal["attention", "mlp", "moe", "communication", "other"]
PARTS: tuple[Part, ...] = get_args(Part)
PartRole = Literal[
    "norm",
    "qkv_proj",
    "rope_cache",
    "core",
    "o_proj",
    "gate_up",
    "activation",
    "down",
    "router",
    "experts",
    "shared_expert",
    "collective",
    "other",
]
PART_ROLES: tuple[PartRole, ...] = get_args(PartRole)


class Job(NamedTuple):
    part: Part
    role: PartRole

    def __str__(self) -> str:
        return f"{self.part}/{self.role}"


UNSETTLED = Job("other", "other")

Bound = Literal["unknown", "memory", "communication", "matrix", "vector"]
BOUNDS: tuple[Bound, ...] = get_args(Bound)

# The peak that a percentage is of: the matrix units', or the memory's.
Limit = Literal["compute", "bandwidth"]
RateName = Literal["tflops_per_s", "tb_per_s", "pct_of_peak"]

# Why a device was idle. Where the host is in several of the first eight at once, the earliest holds.
Reason = Literal[
    "profiler",
    "gc",
    "compile",
    "data_loading",
    "no_work",
    "allocator",
    "copy",
    "sync",
    "launch",
    "python",
    "device_gap",
    "unknown",
]
REASONS: tuple[Reason, ...] = get_args(Reason)
NEVER_GATED: frozenset[Reason] = frozenset({"profiler", "no_work"})
HOST_REASONS = frozenset(REASONS) - NEVER_GATED - {"device_gap", "unknown"}


# The parts of a place's name. An annotation counts as a module.
CodeLevel = Literal["function", "module", "op"]

Vendor = Literal["nvidia", "amd", "ascend", "cpu", "unknown"]

CATEGORIES = (
    "gemm",
    "attention",
    "moe",
    "communication",
    "normalization",
    "quantization",
    "embedding",
    "conv",
    "elementwise",
    "reduction",
    "memory",
    "sampling",
    "optimizer",
    "runtime_overhead",
    "other",
)
NOT_COMPUTE = frozenset({"communication", "runtime_overhead"})

COPIES = "copies"  # among what a format cannot record: copies and fills, but not the kernels of `memory`

# Owners of what no module owns. Parentheses mark every name that tracediff made up.
OUTSIDE_MODULES = "(outside modules)"
OPTIMIZER = "(optimizer)"
NO_LAUNCH = "(no launch)"
OVERRUN = "(overrun)"
GRAPH = "(graph)"
DRAFT_GRAPH = "(draft graph)"
MODEL = "(model)"
PROLOGUE = "(prologue)"
EPILOGUE = "(epilogue)"
LAYER = "Layer"

# The one device event of a replay whose kernels were not traced. What it holds is unknown, not nothing.
TO_PYTHON = "aten::resolve_neg"  # outside other ops, all that `.tolist()` and `.numpy()` leave in a CPU trace
WHOLE_GRAPH = "(graph launch without its kernels)"


def phases_named(phase: str | None, present: Collection[str], marked_by: str) -> set[str]:
    """What a phase in a flag or a rule stands for. `step` also names phases that no engine's mark gave."""
    if phase is None or (phase == "step" and marked_by not in ("annotations", "Python frames")):
        return set(present)
    return {phase} & set(present)


def is_made_up(name: str) -> bool:
    return name.startswith("(") and name.endswith(")")


class Notice(NamedTuple):
    """A warning on its way into a snapshot. The message names its remedy, and no path or host."""

    code: str
    message: str


class Lengths(NamedTuple):
    """Sequence lengths from a step mark, summed over the step's requests."""

    query_tokens: int
    kv_tokens: int
    context_sqsq: int  # sum of (query length)^2 over prefill requests
    context_sqsk: int  # sum of query length x KV length over prefill requests
    generation_sqsk: int  # the same over decode requests

    @property
    def doubled_pairs(self) -> int:
        """Twice the query-key pairs that a causal mask keeps."""
        return 2 * self.context_sqsk - self.context_sqsq + 2 * self.generation_sqsk


SHORT_HASH = 10  # characters of a commit that reports show
