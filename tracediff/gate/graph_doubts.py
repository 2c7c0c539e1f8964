"""What a replay that was traced as one span leaves in doubt. It also holds gaps, and perhaps collectives."""

from tracediff.base.terms import WHOLE_GRAPH
from tracediff.diff.likeness import Profile, agree_in
from tracediff.diff.pairing import Pairing
from tracediff.diff.samples import MIN_SAMPLES, KindPair
from tracediff.diff.selectors import Selector
from tracediff.diff.whole_graphs import OF_WHOLE_GRAPHS, sides_with_whole_graphs
from tracediff.gate.model import Check, Topic, doubted, on_inputs
from tracediff.gate.rules import Rule

TRACE_NODES = "Trace their kernels on both sides (in nsys, --cuda-graph-trace=node), or gate the whole step."


def unseen_in_graphs(rule: Rule, phase: str) -> Check:
    message = f"The rule {rule} cannot be checked inside graph replays whose kernels were not traced."
    return on_inputs("inconclusive", str(rule), message, TRACE_NODES, phase, Topic.COVERAGE)


def may_reach_into_graphs(selector: Selector, pairs: list[KindPair]) -> bool:
    """A module holds a replay whole or not at all, as long as both sides replay."""
    in_base, in_new = sides_with_whole_graphs(pairs)
    return in_base != in_new or (in_base and selector.scope != "module")


def unlike_subjects(selector: Selector, pairs: list[KindPair]) -> set[str]:
    """Those that hold spans on one side, and sums of kernels on the other."""
    in_base, in_new = sides_with_whole_graphs(pairs)
    if in_base == in_new:
        return set()
    tables = [table for pair in pairs for table in (*pair.base.tables, *pair.new.tables)]
    rows = [each for table in tables for each in table.rows() if each[1].kernel in OF_WHOLE_GRAPHS]
    return {name for node, row in rows for name in selector.subjects(row, node.path)}


def within_graph_doubt(check: Check, pairs: list[KindPair]) -> Check:
    """Of compute. A span is no shorter than its kernels, so one side's spans settle only one verdict."""
    in_base, in_new = sides_with_whole_graphs(pairs)
    if in_base == in_new or check.verdict != ("fail" if in_new else "pass"):
        return check
    return doubted(check, "one side's graph replays also hold the gaps between their kernels", TRACE_NODES)


def may_hold_lone_kinds(pairs: list[KindPair], pairing: Pairing) -> bool:
    """Spans all look alike, so steps that are kinds apart on the other side may be one kind here."""
    in_base, in_new = sides_with_whole_graphs(pairs)
    lone = pairing.lone[0 if in_new else 1] if in_base != in_new else []
    kinds = [series for _, steps in lone for _, series in steps.series]
    return any(series.phase == "step" and series.steps >= MIN_SAMPLES for series in kinds)


def are_cut_alike(pair: KindPair) -> bool:
    """Of steps that replays open. If so, some kernel beside the graphs runs as often a step."""
    if not any(sides_with_whole_graphs([pair])):
        return True
    old, now = Profile(pair.base.tables).calls(), Profile(pair.new.tables).calls()
    beside = (old.keys() & now.keys()) - {WHOLE_GRAPH}
    # A lone kernel may really run more often.
    return len(beside) < 2 or any(agree_in({name: old[name]}, now) for name in beside)
