"""Checks which modules and layers were asked for, kernel by kernel."""

from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches

from tracediff.base.errors import UsageError
from tracediff.base.module_paths import type_of
from tracediff.base.units import listed
from tracediff.query.groups import largest_first
from tracediff.snapshot.core import Core
from tracediff.snapshot.tables import Detail

_SUGGESTIONS = 5  # for a mistyped module
_INDEXES_LISTED = 6


def check_detail(cores: Sequence[Core], detail: Detail) -> None:
    """A type must be on some side, and a layer index on all."""
    time_us: Counter[str] = Counter()
    for node in (
        (node for core in cores for table in core.tables for node in table.nodes) if detail.types else ()
    ):
        time_us.update(dict.fromkeys(node.path.split("/"), round(sum(row.total_us for row in node.rows))))
    types = largest_first(time_us)
    for asked in detail.types:
        if asked not in types:
            holding = [name for name in types if asked.lower() in name.lower()]
            near = holding or get_close_matches(asked, types) or types
            raise UsageError(
                f"--module {asked}: no module has that type; try {', '.join(near[:_SUGGESTIONS])}"
            )
    size = min(_layers(core, detail) for core in cores)
    for index in detail.indexes:
        if not 0 <= index < size:
            remedy = f"give 0 to {size - 1}" if size else "no module repeats here, so leave the option out"
            raise UsageError(f"--instance {index}: there is no such layer; {remedy}")


def _layers(core: Core, detail: Detail) -> int:
    blocks = [block for table in core.tables for block in table.blocks]
    asked_for = [block for block in blocks if type_of(block.path) in detail.types]
    return max((len(block.index_us) for block in asked_for or blocks), default=0)


def needs_trace(detail: Detail) -> str:
    indexes = listed(list(map(str, detail.indexes)), _INDEXES_LISTED)
    return (
        f"A snapshot keeps only median calls, so those stand in for layer {indexes}. "
        "Give the trace instead of its snapshot to see that layer."
    )
