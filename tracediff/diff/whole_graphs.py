"""A replay that was traced as one span may hold any of the other side's kernels, so they become one row."""

from collections import Counter

from tracediff.base.module_paths import is_within
from tracediff.base.terms import WHOLE_GRAPH
from tracediff.diff.likeness import SAME_AMOUNT
from tracediff.diff.samples import KindPair, Steps
from tracediff.query.counters import has_whole_graphs
from tracediff.snapshot.combine import add_nodes, add_rows
from tracediff.snapshot.tables import Node, Row, Table

GRAPH_WORK = "(kernels that the graph may hold)"
OF_WHOLE_GRAPHS = (WHOLE_GRAPH, GRAPH_WORK)


def sides_with_whole_graphs(pairs: list[KindPair]) -> tuple[bool, bool]:
    """Of the base, and of the new side."""
    base = any(has_whole_graphs(pair.base.tables) for pair in pairs)
    return base, any(has_whole_graphs(pair.new.tables) for pair in pairs)


def fold_for_whole_graphs(pair: KindPair) -> None:
    """Only a kernel that runs as often beside the graph is known not to be in it. The snapshots stay."""
    in_base, in_new = sides_with_whole_graphs([pair])
    if in_base == in_new:
        return
    closed, opened = (pair.base, pair.new) if in_base else (pair.new, pair.base)
    beside = _calls_a_step(closed)
    hidden = {name for name, calls in _calls_a_step(opened).items() if calls > SAME_AMOUNT * beside[name]}
    graphs = [each for table in closed.tables for each in table.rows() if each[1].kernel == WHOLE_GRAPH]
    path = max(graphs, key=lambda each: each[1].total_us)[0].path
    nodes = {node.path: node for table in closed.tables for node in table.nodes}
    lineage = [node for node in nodes.values() if is_within(path, node.path)]
    for steps in (closed, opened):
        steps.tables = [_folded(table, hidden, lineage, path) for table in steps.tables]


def _calls_a_step(steps: Steps) -> Counter[str]:
    """Rounded up, since a capture may begin or end between a graph and the kernels beside it."""
    calls: Counter[str] = Counter()
    for table in steps.tables:
        for _, row in table.rows():
            calls[row.kernel] += row.count
    return Counter({name: -(-count // steps.lane_steps) for name, count in calls.items()})


def _folded(table: Table, hidden: set[str], lineage: list[Node], path: str) -> Table:
    """The hidden kernels move to the graph's module, at `path`. `lineage` is that and those around it."""
    moved = add_rows(_as_graph_work(row) for _, row in table.rows() if row.kernel in hidden)
    if not moved:
        return table
    nodes = [
        node.model_copy(update={"rows": [row for row in node.rows if row.kernel not in hidden]})
        for node in table.nodes
    ]
    present = {node.path for node in nodes}
    nodes += [node.model_copy(update={"rows": []}) for node in lineage if node.path not in present]
    owner = next(node for node in nodes if node.path == path)
    owner.rows = owner.rows + moved
    working = {node.path for node in nodes if node.rows}
    kept = [node for node in nodes if any(is_within(each, node.path) for each in working)]
    return table.model_copy(update={"nodes": add_nodes(kept), "blocks": []})


def _as_graph_work(row: Row) -> Row:
    times = {"total_us": row.total_us, "samples_us": row.samples_us, "hidden_us": row.hidden_us}
    return Row.model_validate({"kernel": GRAPH_WORK, "category": "other", "count": row.count, **times})


def whole_graph_notices(pairs: list[KindPair]) -> dict[str, str]:
    if not any(len(set(sides_with_whole_graphs([pair]))) > 1 for pair in pairs):
        return {}
    message = (
        "One side's graph replays were traced without their kernels, so the other side's are compared as "
        f"one row, {GRAPH_WORK}. A replay's time includes the gaps and collectives in it."
    )
    return {"whole_graphs": message}
