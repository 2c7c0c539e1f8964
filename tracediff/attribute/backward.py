"""Backward work runs outside every module. This leads it back to the module and line of its forward op."""

import numpy as np

from tracediff.attribute.ops import sources_at
from tracediff.attribute.spans import Spans
from tracediff.attribute.work import Work, name_mask
from tracediff.base.terms import DIRECTIONS
from tracediff.trace.arrays import pick, with_rows
from tracediff.trace.columns import HostRanges, Ints, RangeKind

BACKWARD_NODE = "autograd::engine::evaluate_function: "
_BACKWARD, _RECOMPUTE = DIRECTIONS.index("backward"), DIRECTIONS.index("recompute")


def follow_backward(work: Work, ops: Spans, modules: Spans, frames: Spans) -> Ints:
    """Set `direction`, and `call` and `source` for backward work. Returns the modules' parents, with
    recomputed modules placed where they were in the forward pass."""
    names = work.trace.names
    is_node = name_mask(names, ops.ranges.name, lambda name: name.startswith(BACKWARD_NODE))
    if not is_node.any():  # before PyTorch 1.10, the node itself is the outermost op
        is_node = name_mask(
            names, ops.ranges.name, lambda name: name.rstrip("0123456789").endswith("Backward")
        )
    if not is_node.any():
        return modules.parent
    nodes = Spans(ops.ranges.take(is_node))
    node = nodes.enclosing(work.thread, work.launch_ns)
    # A module that opens inside a backward node is running its forward pass again.
    inner_module = (node >= 0) & (modules.start_of(work.call) >= nodes.start_of(node))
    are_modules = len(modules) > 0 and modules.ranges.kind[0] == RangeKind.MODULE
    checkpoints = name_mask(names, nodes.ranges.name, lambda name: "CheckpointFunctionBackward" in name)
    recomputed = (inner_module & are_modules) | (pick(checkpoints.astype(np.int8), node, 0) > 0)
    work.direction[node >= 0] = _BACKWARD
    work.direction[recomputed] = _RECOMPUTE

    forward_ops = _forward_ops(work, ops, nodes)
    forward = pick(modules.enclosing(*forward_ops), node)
    work.call = np.where((forward >= 0) & ~inner_module, forward, work.call)
    # A frame that opens inside a node is a hook, a custom backward or a recomputation, and keeps its line.
    # One that was open before only called `backward()`, which says nothing about this op.
    frame = frames.enclosing(work.thread, work.launch_ns)
    borrowed = np.flatnonzero((node >= 0) & ((frame < 0) | (frames.start_of(frame) < nodes.start_of(node))))
    work.source = with_rows(work.source, borrowed, sources_at(work, frames, *forward_ops)[node[borrowed]])
    return _with_recomputed_in_place(modules, nodes) if are_modules else modules.parent


def _latest_before(candidates: HostRanges, keys: Ints, wanted: Ints, before_ns: Ints) -> Ints:
    """For each wanted key, the last of the candidates with that key to start before the given time."""
    order = np.lexsort((np.concatenate([candidates.start_ns, before_ns]), np.concatenate([keys, wanted])))
    is_candidate = order < len(keys)
    last = np.maximum.accumulate(np.where(is_candidate, np.arange(len(order)), -1))
    found = np.empty(len(wanted), dtype=np.int64)
    found[order[~is_candidate] - len(keys)] = pick(order, last[~is_candidate])
    return np.where((pick(keys, found) == wanted) & (wanted >= 0), found, -1)


def _forward_ops(work: Work, ops: Spans, nodes: Spans) -> tuple[Ints, Ints]:
    """The thread and start of each node's forward op: by its flow, else by its sequence number."""
    numbered = ops.ranges.take(ops.ranges.sequence >= 0)
    forward = numbered.take(nodes.enclosing(numbered.thread, numbered.start_ns) < 0)
    # Ops that make no node carry the next node's number too, so the last with a number made it.
    op = _latest_before(forward, forward.sequence, nodes.ranges.sequence, nodes.ranges.start_ns)
    thread, time_ns = pick(forward.thread, op), pick(forward.start_ns, op)
    flows = work.trace.flows.take(np.argsort(work.trace.flows.forward_ns))
    node = nodes.enclosing(flows.backward_thread, flows.backward_ns)
    thread[node[node >= 0]], time_ns[node[node >= 0]] = (
        flows.forward_thread[node >= 0],
        flows.forward_ns[node >= 0],
    )
    return thread, time_ns


def _with_recomputed_in_place(modules: Spans, nodes: Spans) -> Ints:
    ranges, parent = modules.ranges, modules.parent.copy()
    node = nodes.enclosing(ranges.thread, ranges.start_ns)
    roots = np.flatnonzero((node >= 0) & (modules.start_of(parent) < nodes.start_of(node)))
    originals = np.flatnonzero(node < 0)
    same_object = _latest_before(
        ranges.take(originals), ranges.name[originals], ranges.name[roots], ranges.start_ns[roots]
    )
    original = pick(originals, same_object)
    parent[roots[original >= 0]] = modules.parent[original[original >= 0]]
    return parent
