"""Gives each device event its module call and its direction."""

import re
import zlib
from collections import Counter
from collections.abc import Callable

import numpy as np

from tracediff.attribute.annotations import annotation_namer
from tracediff.attribute.backward import follow_backward
from tracediff.attribute.layers import variant_id
from tracediff.attribute.marks import is_step_mark
from tracediff.attribute.spans import Spans
from tracediff.attribute.work import CallKind, Work, check_depth, ranges_of, renamed
from tracediff.base.patterns import UserPattern
from tracediff.base.terms import NO_LAUNCH, OPTIMIZER, OUTSIDE_MODULES
from tracediff.trace.arrays import depths, group, pick
from tracediff.trace.columns import Interner, Ints, RangeKind

# Children are counted up to "many", so that the number of layers or of experts in use is no variant.
MANY = 4
_OPTIMIZER = ("Optimizer.step#", "Optimizer.zero_grad#")
_NOT_A_PLACE = re.compile(
    r"(nccl|gloo|rccl|hccl|xccl|mpi):|Optimizer\.|## Call CompiledFxGraph|Torch-Compiled Region"
    r"|CompiledFunction|enumerate\(DataLoader\)|capture_\d|\[pl\]\[profile\]"
)
_LIGHTNING_MODULE = re.compile(r"\[pl\]\[module\](?:[\w<>]+\.)*(\w+)")
# Lightning runs the whole training step as the optimizer's closure.
_CLOSURE = re.compile(r"\[pl\]\[profile\].*\.(training_step|backward)$")


def class_name(text: str) -> str:
    return re.sub(r"_\d+$", "", text).replace("/", ":") or "?"


def _lightning_class(text: str) -> str:
    """`[pl][module]package.Class: attribute.path` is `Class`."""
    match = _LIGHTNING_MODULE.match(text)
    return match[1] if match else "?"


def assign_modules(work: Work, ops: Spans, frames: Spans, marker: UserPattern | None) -> None:
    """In a trace without modules, annotations stand in for them."""
    ranges = ranges_of(work.trace, RangeKind.MODULE)
    rename: Callable[[str], str] = class_name
    if not len(ranges):
        ranges, rename = (
            ranges_of(work.trace, RangeKind.ANNOTATION, _LIGHTNING_MODULE.match),
            _lightning_class,
        )
    real = len(ranges) > 0
    if not real:

        def is_place(name: str) -> bool:
            return not (is_step_mark(name) or _NOT_A_PLACE.match(name) or (marker and marker.found_in(name)))

        ranges, rename = ranges_of(work.trace, RangeKind.ANNOTATION, is_place), annotation_namer(work.trace)
    modules = Spans(ranges)
    check_depth(depths(modules.parent), "modules")
    kind, types = renamed(work.trace.names, modules.ranges.name, rename)
    work.call[:] = modules.enclosing(work.thread, work.launch_ns)
    parent = follow_backward(work, ops, modules, frames)
    check_depth(depths(parent), "modules")
    kinds = _kinds_by_structure(work, modules.parent if real else np.full(len(modules), -1), kind, types)
    work.calls.extend(parent, kinds)
    optimizer = Spans(ranges_of(work.trace, RangeKind.ANNOTATION, lambda name: name.startswith(_OPTIMIZER)))
    optimizing = optimizer.enclosing(work.thread, work.launch_ns)
    rows = np.flatnonzero(optimizing >= 0)
    # A closure runs the model inside the optimizer's step; that work stays the model's.
    closure = Spans(ranges_of(work.trace, RangeKind.ANNOTATION, _CLOSURE.match))
    own = (
        (optimizer.start_of(optimizing[rows]) >= modules.start_of(work.call[rows]))
        & (work.direction[rows] == 0)
        & (closure.enclosing(work.thread[rows], work.launch_ns[rows]) < 0)
    )
    work.call[rows[own]] = work.calls.add_root(OPTIMIZER)


def assign_scopes(work: Work) -> None:
    """Some formats give each device event its modules. A call is then all of one module's work in a step."""
    scope, direction = work.events.scope, work.events.direction
    if scope is None or direction is None:
        return
    work.direction = direction.astype(np.int8)
    rows = np.flatnonzero(scope >= 0)
    if not len(rows):
        return
    number, first = group(work.step[rows], scope[rows])
    calls, innermost = Interner(), np.empty(len(first), dtype=np.int64)  # of a step, a parent and a name
    for each in np.argsort(first).tolist():
        step, call = int(work.step[rows[first[each]]]), -1
        for name in work.trace.names[scope[rows[first[each]]]].split("/"):
            call = calls[step, call, name]
        innermost[each] = call
    names = Interner()
    parent = np.array([above for _, above, _ in calls], dtype=np.int64)
    name_ids = np.array([names[name] for _, _, name in calls], dtype=np.int64)
    kinds = _kinds_by_structure(work, parent, *renamed(list(names), name_ids, class_name))
    earlier = len(work.calls.parent)
    work.calls.extend(np.where(parent >= 0, parent + earlier, -1), kinds)
    work.call[rows] = innermost[number] + earlier


def assign_the_rest(work: Work) -> None:
    if len(work.trace.launches):
        work.call[(work.call < 0) & ~work.linked] = work.calls.add_root(NO_LAUNCH)
    work.call[work.call < 0] = work.calls.add_root(OUTSIDE_MODULES)


def _kinds_by_structure(work: Work, parent: Ints, kind: Ints, types: list[str]) -> Ints:
    """Calls of one type are one variant if they have the same children, two levels down."""
    codes = np.array([zlib.crc32(name.encode(errors="replace")) for name in types], dtype=np.int64)[kind]
    structure = _digest_children(parent, _digest_children(parent, codes) * 31 + codes)
    number, first = group(kind, np.unique(structure, return_inverse=True)[1])
    by_parent = np.argsort(parent, kind="stable")
    parents = parent[by_parent]

    def children(call: int) -> list[int]:
        rows: list[int] = by_parent[slice(*np.searchsorted(parents, [call, call + 1]))].tolist()
        return rows

    kinds = []
    for call in first.tolist():
        parts = Counter(types[kind[child]] for child in children(call))
        for child in children(call):
            below = Counter(f"{types[kind[child]]}/{types[kind[inner]]}" for inner in children(child))
            for part, count in below.items():
                parts[part] = max(parts[part], count)
        capped = {part: min(count, MANY) for part, count in sorted(parts.items())}
        variant = variant_id(capped) if capped else ""
        work.calls.parts[variant] = capped
        kinds.append(work.calls.kinds[CallKind(types[kind[call]], variant)])
    return pick(np.array(kinds, dtype=np.int64), number)


def _digest_children(parent: Ints, code: Ints) -> Ints:
    """A number that tells each call's children apart by their codes and capped counts, in any order."""
    rows = np.flatnonzero(parent >= 0)
    number, first = group(parent[rows], np.unique(code[rows], return_inverse=True)[1])
    mixed = (code[rows[first]] * 8 + np.bincount(number).clip(max=MANY)) * np.int64(0x2545F4914F6CDD1D)
    digest = np.zeros(len(parent), dtype=np.int64)
    np.add.at(digest, parent[rows[first]], mixed ^ (mixed >> 29))
    return digest
