"""Gives inferred layers to work that has no modules: graph replays, and traces of device activity only."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tracediff.attribute.captures import CapturedGraph, apply_captures
from tracediff.attribute.layers import MIN_REPEATS, find_layers, makeup, settle_variants, variant_id
from tracediff.attribute.replays import Replay, categories_of
from tracediff.attribute.templates import Template, stamp
from tracediff.attribute.work import CallKind, Work
from tracediff.base.terms import DRAFT_GRAPH, EPILOGUE, GRAPH, LAYER, MODEL, PROLOGUE, Notice
from tracediff.trace.arrays import group, members, with_ancestors
from tracediff.trace.columns import Ints, RangeKind

DRAFT_SHARE = 1 / 3  # of the target graph's attention blocks, at most
BARE_SHARE = 0.8  # of a step's events; with fewer under one annotation, annotations already give it a shape


class _Region(NamedTuple):
    """Events in which to look for layers."""

    name: str
    rows: Ints
    root: int  # the module call around it
    any_repeat: bool = True


def assign_layers(work: Work, replays: list[Replay], captures: list[CapturedGraph] | None) -> None:
    steps: dict[int, list[Replay]] = defaultdict(list)
    for replay in replays:
        steps[int(work.step[replay.rows[0]])].append(replay)
    traced = any(replay.graph.untraced < 0 for replay in replays)
    classes = _eager_layer_classes(work) if replays else {}
    named = apply_captures(work, steps, captures) if captures is not None else set()
    if work.events.scope is not None:
        named |= {replay for replay in replays if np.ptp(work.call[replay.rows])}
    launched_alone = np.flatnonzero(~work.replayed)
    eager = {step: launched_alone[rows] for step, rows in members(work.step[launched_alone])}
    regions = []
    for step, own in steps.items():
        left = [replay for replay in own if replay not in named]
        regions += _graph_regions(work, left, eager.get(step, np.empty(0, dtype=np.int64)), own)
    if not (work.on_cpu or work.trace.is_totals or (work.trace.ranges.kind == RangeKind.MODULE).any()):
        regions += _bare_regions(
            work, {step: rows for step, rows in eager.items() if step >= 0 and step not in steps}
        )

    alike: dict[tuple[str, bytes], list[_Region]] = defaultdict(list)
    for region in regions:
        alike[region.name, work.kernel[region.rows].tobytes()].append(region)
    found = plain = False
    for same in alike.values():
        template = _infer(work, same[0], classes)
        found |= len(template.kinds) > 1
        plain |= traced and len(template.kinds) == 1 and same[0].name == GRAPH
        if len(template.kinds) > 1 or same[0].name != MODEL:
            stamp(work, template, np.stack([r.rows for r in same]), np.array([r.root for r in same]))
    advice = _advice(work, has_replays=bool(replays), has_captures=captures is not None)
    if found:
        message = f"Layers are inferred from the repeating kernel sequence.{advice}"
        work.notices.append(Notice("layers_inferred", message))
    if plain:
        message = f"Nothing repeats in a replayed graph, so it is kept as one row.{advice}"
        work.notices.append(Notice("no_layers", message))


def _advice(work: Work, *, has_replays: bool, has_captures: bool) -> str:
    """How to get real modules, where anything would."""
    if work.events.scope is not None:
        return " Name the model's parts with jax.named_scope or tf.name_scope for real modules."
    if has_replays:
        return "" if has_captures else " Pass --capture DIR for real modules."
    if work.trace.has_stacks or work.trace.from_torch_profiler:  # without stacks, another warning says so
        return ""
    return " If the job uses PyTorch, a trace from its profiler with with_stack=True has real modules."


def _graph_regions(work: Work, replays: list[Replay], eager: Ints, everything: list[Replay]) -> list[_Region]:
    """The graphs of one step."""
    if not replays:
        return []
    roots = {replay: int(work.call[replay.rows[0]]) for replay in replays}
    most = max(replay.graph.attention_blocks for replay in everything)
    regions = []
    if pieces := _pieces(work, replays, roots, eager, most):
        between = eager[
            (work.launch_ns[eager] > pieces[0].launch_ns) & (work.launch_ns[eager] < pieces[-1].launch_ns)
        ]
        between = between[work.thread[between] == work.thread[pieces[0].rows[0]]]
        rows = np.sort(np.concatenate([between, *(piece.rows for piece in pieces)]))
        regions.append(_Region(GRAPH, rows, roots[pieces[0]]))
        most = max(most, len(pieces) - 1)
    largest = max(len(replay.rows) for replay in everything)
    for replay in replays:
        if replay not in pieces:
            blocks = replay.graph.attention_blocks
            small = (
                0 < blocks <= DRAFT_SHARE * most if most else len(replay.rows) <= largest * DRAFT_SHARE / 2
            )
            serving = (
                work.step[replay.rows[0]] >= 0 and work.steps[work.step[replay.rows[0]]].kind.phase != "step"
            )
            name = DRAFT_GRAPH if small and (most or serving) else GRAPH
            regions.append(_Region(name, replay.rows, roots[replay]))
    return regions


def _pieces(
    work: Work, replays: list[Replay], roots: dict[Replay, int], eager: Ints, most: int
) -> list[Replay]:
    """Replays that are parts of one forward pass: with attention between them, or a layer each."""
    without = [replay for replay in replays if not replay.graph.attention_blocks]
    pieces = without if len(without) >= MIN_REPEATS or most > 1 else replays
    if len(pieces) < MIN_REPEATS or len({roots[piece] for piece in pieces}) > 1:
        return []
    if pieces is replays and most:
        return pieces
    launches = np.sort(work.launch_ns[eager])
    gaps = np.diff(np.searchsorted(launches, [piece.launch_ns for piece in pieces]))
    return pieces if np.count_nonzero(gaps) > len(gaps) / 2 else []


def _bare_regions(work: Work, steps: dict[int, Ints]) -> list[_Region]:
    """Whole steps of a trace without modules, unless annotations or a backward pass give them their shape."""
    regions = []
    for rows in steps.values():
        calls, counts = np.unique(work.call[rows], return_counts=True)
        root = int(calls[counts.argmax()])
        if counts.max() > BARE_SHARE * len(rows) and not work.direction[rows].any():
            rows = rows[work.call[rows] == root]
            regions.append(_Region(MODEL, rows, root, any_repeat=not (work.site[rows] >= 0).any()))
    return regions


def _infer(work: Work, region: _Region, classes: dict[int, list[str]]) -> Template:
    order = np.argsort(region.rows)
    rows = region.rows[order]
    kernels, categories = [work.kernels[k] for k in work.kernel[rows].tolist()], categories_of(work, rows)
    edges = find_layers(kernels, categories, any_repeat=region.any_repeat)
    kinds, parts = [CallKind(region.name)], {}
    call = np.zeros(len(rows), dtype=np.int64)
    if edges:
        variants = settle_variants([makeup(kernels[a:b], categories[a:b]) for a, b in pairwise(edges)])
        types = classes.get(len(variants)) or [LAYER] * len(variants)
        parts = {variant_id(variant): dict(variant) for variant in variants}
        layers = [
            CallKind(name, variant_id(variant), True) for name, variant in zip(types, variants, strict=True)
        ]
        kinds += [CallKind(PROLOGUE), *layers, CallKind(EPILOGUE)]
        call[order] = np.searchsorted(edges, np.arange(len(rows)), side="right") + 1
    return Template(np.array([-1] + [0] * (len(kinds) - 1)), kinds, call, parts)


def _eager_layer_classes(work: Work) -> dict[int, list[str]]:
    """By their number, the classes of the layers that an eager pass in this trace ran."""
    rows = np.flatnonzero(~work.replayed & (work.call >= 0))
    if not len(rows) or not (work.trace.ranges.kind == RangeKind.MODULE).any():
        return {}
    number, first = group(work.kernel[rows], work.site[rows])
    categories = np.array(categories_of(work, rows[first]))
    parent, kinds = work.calls.parent, list(work.calls.kinds)
    is_layer = with_ancestors(parent, work.call[rows[(categories == "attention")[number]]])
    is_layer &= with_ancestors(parent, work.call[rows[(categories == "gemm")[number]]])
    layers = np.flatnonzero(is_layer & (parent >= 0))
    classes: dict[int, list[str]] = {}
    for _, own in members(parent[layers]):
        if len(own) > 1 and len(own) not in classes:
            classes[len(own)] = [kinds[kind].type for kind in work.calls.kind[layers[own]].tolist()]
    return classes
