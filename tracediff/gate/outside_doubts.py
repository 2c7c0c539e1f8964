"""Work that is in no compared step, such as set-up and warm-up, may have grown unseen."""

from collections.abc import Iterator
from statistics import median

from tracediff.base.units import format_time
from tracediff.diff.aligned import Aligned
from tracediff.diff.likeness import was_launched
from tracediff.diff.samples import figure, weighted_figure
from tracediff.diff.selectors import Selector
from tracediff.gate.model import Check, Topic, on_inputs
from tracediff.gate.rules import Gate, Rule
from tracediff.snapshot.core import Core
from tracediff.snapshot.metrics import COMPUTE, DEVICE, STEP
from tracediff.snapshot.tables import Node, Row

SET_UP_COPY_GROWTH = 0.5  # uploads from pageable memory vary by tens of percent
LONG_FIRST_STEP = 2  # times the usual step; on a device, mere warm-up seldom takes as long on both sides
FIRST_STEP_GROWTH = 0.5


def outside_doubts(aligned: Aligned, gate: Gate) -> list[Check]:
    return [*_left_over(aligned, gate), *_first_steps(aligned)]


def outside_steps(core: Core) -> Iterator[tuple[Node, Row]]:
    """Fragments and idle passes are not here: their amount is an accident of the capture."""
    for table, node, row in core.rows():
        if table.phase == "(no step)" and table.work in ("", "outside steps") and was_launched(table, node):
            yield node, row


def _left_over(aligned: Aligned, gate: Gate) -> Iterator[Check]:
    """Work in no step, and in kinds of `step` that found no match, is compared as one sum a side."""
    step_us = weighted_figure(aligned.pairing.pairs, 0, DEVICE)
    sides = []
    for core, lone in zip((aligned.base, aligned.new), aligned.pairing.lone, strict=True):
        tables = [table for _, steps in lone for table in steps.tables if table.phase == "step"]
        sides.append([*outside_steps(core), *(each for table in tables for each in table.rows())])
    for rule in gate.rules:
        if rule.phase not in (None, "step"):
            continue
        (base_us, copies_us), (new_us, _) = (
            _covered_us(rows, rule, len(core.lanes))
            for rows, core in zip(sides, (aligned.base, aligned.new), strict=True)
        )
        # On a CPU, set-up takes in a library's first calls, and is as erratic as an upload.
        erratic_us = base_us if aligned.base.clock == "cpu" else copies_us
        if new_us - base_us > rule.threshold.of(step_us + base_us) + SET_UP_COPY_GROWTH * erratic_us:
            message = (
                f"Work outside the compared steps grew from {format_time(base_us)} to {format_time(new_us)}."
            )
            advice = "Put it into steps with --step-marker, or start the profiler after the set-up."
            yield on_inputs("inconclusive", "work outside steps", message, advice, topic=Topic.COVERAGE)
            return


def _covered_us(rows: list[tuple[Node, Row]], rule: Rule, lanes: int) -> tuple[float, float]:
    """Of one rank in one run: the time that the rule covers, and the copies in it."""
    target = COMPUTE if rule.target is STEP else rule.target
    if isinstance(target, Selector):
        covered = [row for node, row in rows if target.subjects(row, node.path)]
    else:
        covered = [row for _, row in rows if target.holds and target.holds(row.category, row.role)]
    copies_us = sum(row.total_us for row in covered if row.role == "copy")
    return sum(row.total_us for row in covered) / lanes, copies_us / lanes


def _first_steps(aligned: Aligned) -> Iterator[Check]:
    """Without shapes, a first step that does more work of the same sort looks like warm-up."""
    if aligned.base.clock == "cpu":
        return
    for pair in aligned.pairing.pairs:
        if not (pair.base.warm_ups and pair.new.warm_ups):
            continue
        base_us, new_us = (
            median(series.values(COMPUTE)[0] for _, series in side.series) for side in (pair.base, pair.new)
        )
        is_long = base_us > LONG_FIRST_STEP * figure(pair.base.samples(COMPUTE))
        if is_long and new_us > (1 + FIRST_STEP_GROWTH) * base_us:
            message = (
                f"The first step, left out as warm-up, grew from {format_time(base_us)} "
                f"to {format_time(new_us)}."
            )
            advice = "Warm up before the profiler starts, or compare that step alone with --steps 0."
            yield on_inputs("inconclusive", "first step", message, advice, pair.phase, Topic.COVERAGE)
