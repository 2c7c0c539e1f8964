"""Finds the transformer layers among the module calls, and gives their events parts and roles."""

from itertools import pairwise

import numpy as np

from tracediff.attribute.layers import MIN_REPEATS, attention_blocks, find_layers
from tracediff.attribute.replays import BUILTIN_RULES
from tracediff.attribute.roles import jobs_of
from tracediff.attribute.signs import Seen, Sign, home_of, maths_of, sign_of, traits_of
from tracediff.attribute.work import Work
from tracediff.base.terms import ROLES, UNSETTLED, Job, is_made_up
from tracediff.trace.arrays import (
    constant,
    group,
    narrow,
    nearest,
    pick,
    run_starts,
    with_ancestors,
    with_rows,
)
from tracediff.trace.columns import Interner, Ints, Mask

MAX_LAYER_KERNELS = 20_000  # a loop over 512 experts has about 7,000
_LAYER_WORDS = ("Layer", "Block")
_BY_CATEGORY = {"attention": Job("attention", "core"), "communication": Job("communication", "collective")}
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Jobs:
    """`of_event` indexes `table`, and is -1 outside the layers."""

    def __init__(self, work: Work, chain: Ints, paths: list[str]) -> None:
        self._work, self._ids = work, Interner()
        self.of_event = constant(len(work))
        self._distinct, self._seen = _distinct_kernels(work, chain, paths)
        self._depth = pick(np.array([path.count("/") + 1 for path in paths], dtype=np.int64), chain)
        self._category = np.array([seen.category for seen in self._seen], dtype=object)
        self.working = ~self._is(np.array(self._category == "runtime_overhead", dtype=bool))
        if len(work) and not work.trace.is_totals:
            layer = nearest(work.calls.parent, self._layers()).take(work.call)
            inside = (layer >= 0) & self.working
            self._forward(np.flatnonzero(inside & (work.direction == 0)), layer)
            self._backward(np.flatnonzero(inside & (work.direction > 0)))
        self.table: list[Job] = list(self._ids)
        del self._distinct  # it takes four bytes an event, and has served its purpose

    def _is(self, by_distinct: Mask) -> Mask:
        return by_distinct.take(self._distinct)

    def _calls_around(self, by_distinct: list[bool]) -> Mask:
        calls = self._work.calls
        if not any(by_distinct):
            return np.zeros(len(calls.parent), dtype=bool)
        rows = self._is(np.array(by_distinct, dtype=bool)) & (self._work.direction == 0)
        return with_ancestors(calls.parent, self._work.call[np.flatnonzero(rows)])

    def _layers(self) -> Mask:
        """The innermost calls that hold an attention module, or attention with more around it."""
        parent, kinds = self._work.calls.parent, list(self._work.calls.kinds)
        kind = self._work.calls.kind
        signs = [sign_of(seen.name, seen.category, seen.role) for seen in self._seen]
        has_core = self._calls_around([sign is Sign.CORE for sign in signs])
        has_softmax = self._calls_around([maths_of(seen.name) in ("softmax", "exp") for seen in self._seen])
        has_gemm = self._calls_around([sign in (Sign.GEMM, Sign.EXPERT, Sign.UNKNOWN) for sign in signs])
        inferred = np.array([each.inferred for each in kinds], dtype=bool)[kind]
        made_up = np.array([is_made_up(each.type) for each in kinds], dtype=bool)[kind]
        named_layer = np.array([each.type.endswith(_LAYER_WORDS) for each in kinds], dtype=bool)[kind]
        named_attention = np.array([home_of(each.type) == "attention" for each in kinds], dtype=bool)[kind]
        named_attention &= ~named_layer

        attends = has_core | (has_softmax & inferred)
        has_unknown = self._calls_around([sign is Sign.UNKNOWN for sign in signs])
        projects = self._calls_around([sign is Sign.GEMM for sign in signs])
        may_attend = (has_softmax & has_gemm) | (has_unknown & projects)
        attends |= with_ancestors(parent, np.flatnonzero(may_attend & named_attention))
        candidates = attends & has_gemm & ~named_attention & ~made_up
        layers = candidates & ~with_ancestors(parent, parent[candidates])
        # An attention module of an unknown name is the only one in its parent, which repeats.
        siblings = np.bincount(parent[attends & (parent >= 0)], minlength=len(parent))
        alone = layers & ~named_layer & ~inferred & (pick(siblings, parent, 0) == 1)
        alone &= pick(pick(siblings, parent, 0), parent, 0) > 1
        layers[alone] = False
        layers[parent[alone]] = True
        # A hybrid model may have layers that are only an MLP.
        beside_layers = np.isin(parent, parent[layers & (parent >= 0)])
        with_the_rest: Mask = layers | (beside_layers & named_layer & has_gemm & ~attends)
        return with_the_rest

    def _forward(self, rows: Ints, layer: Ints) -> None:
        """Layers that run like kernels in the same order are worked out once."""
        if not len(rows):
            return
        rows = rows[np.argsort(layer[rows], kind="stable")]
        starts = run_starts(layer[rows])
        sizes = np.diff(starts, append=len(rows))
        ids = Interner()
        traits = np.array([ids[traits_of(seen)] for seen in self._seen], dtype=np.uint64)
        position = np.arange(len(rows)) - np.repeat(starts, sizes)
        mixed = (traits[self._distinct[rows]] << np.uint64(32) | position.astype(np.uint64)) * _MIXER
        digests = np.add.reduceat((mixed ^ mixed >> np.uint64(29)) * _MIXER, starts)
        _, examples, like = np.unique(digests, return_index=True, return_inverse=True)
        jobs = np.full(len(rows), -1)
        for start, size in zip(starts[examples].tolist(), sizes[examples].tolist(), strict=True):
            depth = self._depth[layer[rows[start]]]
            seen = [self._seen[number] for number in self._distinct[rows[start : start + size]].tolist()]
            below = [kernel._replace(modules=kernel.modules[depth:]) for kernel in seen]
            jobs[start : start + size] = [self._ids[job] if job else -1 for job in _jobs_of_call(below)]
        jobs = jobs[np.repeat(starts[examples][like], sizes) + position]
        self.of_event = with_rows(self.of_event, rows, jobs)

    def _backward(self, rows: Ints) -> None:
        """Backward work has the job of its module's forward work, as far as that has only one."""
        if not len(rows):
            return
        work, table = self._work, list(self._ids)
        forward = np.flatnonzero((self.of_event >= 0) & (work.direction == 0))
        self.of_event = with_rows(self.of_event, rows, [self._ids[UNSETTLED]])
        whole_part = np.array([self._ids[Job(job.part, "other")] for job in table], dtype=np.int64)
        heavy = np.array([("gemm", "attention", "moe").count(each) for each in self._category], dtype=bool)
        category = np.unique(np.where(heavy, self._category, "").astype(str), return_inverse=True)[1]
        jobs = self.of_event[forward]
        by_call, by_category = work.call, group(work.call, category[self._distinct])[0]
        for key, job in (
            (by_call, whole_part[jobs]),
            (by_call, jobs),
            (by_category, jobs),
        ):
            only = _only_value(key[forward], job, int(key.max()) + 1)[key[rows]]
            self.of_event[rows[only >= 0]] = only[only >= 0]
        for name, known in _BY_CATEGORY.items():
            is_of_it = self._is(np.array(self._category == name, dtype=bool))[rows]
            self.of_event[rows[is_of_it]] = self._ids[known]


def _only_value(key: Ints, value: Ints, size: int) -> Ints:
    """For each key, its value if it has exactly one, else -1."""
    _, first = group(key, value)
    only = np.full(size, -1)
    only[key[first]] = value[first]
    only[np.bincount(key[first], minlength=size) != 1] = -1
    return only


def _distinct_kernels(work: Work, chain: Ints, paths: list[str]) -> tuple[Ints, list[Seen]]:
    """Each event's index into the list. Shapes make no difference."""
    stacks, path_ids = Interner(), Interner()
    stack = pick(np.array([stacks[site.stack] for site in work.sites], dtype=np.int32), work.site, stacks[()])
    path = pick(np.array([path_ids[text] for text in paths], dtype=np.int32), chain).take(work.call)
    number, first = group(work.kernel, work.events.role, stack, path, work.events.stream)
    ops_of, text_of, distinct = list(stacks), list(path_ids), []
    for row in first.tolist():
        name, role = work.kernels[work.kernel[row]], ROLES[work.events.role[row]]
        ops, text = ops_of[stack[row]], text_of[path[row]]
        category = BUILTIN_RULES.category(name, ops, text, role)
        distinct.append(Seen(name, category, role, tuple(text.split("/")), int(work.events.stream[row])))
    return narrow(number), distinct


def _jobs_of_call(kernels: list[Seen]) -> list[Job | None]:
    """A compiled or functional model is one module call, which holds all of its layers."""
    categories = [kernel.category for kernel in kernels]
    edges = [0, len(kernels)]
    if len(attention_blocks(categories)) >= MIN_REPEATS:
        edges = find_layers([kernel.name for kernel in kernels], categories, any_repeat=False)
    jobs: list[Job | None] = [None] * len(kernels)
    for start, stop in pairwise(edges):
        layer = kernels[start:stop]
        inside = jobs_of(layer) if len(layer) <= MAX_LAYER_KERNELS else []
        if any(job.part not in ("other", "communication") for job in inside):
            jobs[start:stop] = inside
    return jobs
