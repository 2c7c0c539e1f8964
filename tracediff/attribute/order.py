"""One device's kernels in the order of their launches, with what tells one stretch of them from another."""

import re
from functools import cached_property

import numpy as np

from tracediff.attribute.layers import HEAVY, MATRIX, attention_blocks
from tracediff.attribute.replays import categories_of
from tracediff.attribute.work import Work, name_mask
from tracediff.base.terms import ROLES
from tracediff.kernels.names import base_name
from tracediff.trace.arrays import group, narrow
from tracediff.trace.columns import Interner, Ints, Mask

PIECE_TIME_RATIO = 2  # a piece of a step takes about as long as that part of a whole step
_SAMPLER = re.compile(r"arg_?max|multinomial|sampling|sampler|gumbel", re.I)
_SOFTMAX = re.compile(r"soft_?max", re.I)
# Scaling, masking, a cast or dropout lie between a softmax and its GEMMs. On a CPU their inner ops do too.
_SOFTMAX_TO_GEMM, _SOFTMAX_TO_GEMM_ON_CPU = 8, 40


def left_over(work: Work) -> Mask:
    """Unlinked work before the first linked event of its stream was launched before the capture."""
    if work.linked.all() or not work.linked.any():
        return np.zeros(len(work), dtype=bool)
    stream, streams = group(work.events.device, work.events.stream)
    first_ns = np.full(len(streams), np.iinfo(np.int64).max)
    np.minimum.at(first_ns, stream[work.linked], work.events.start_ns[work.linked])
    has_linked = np.bincount(stream[work.linked], minlength=len(streams)) > 0
    left: Mask = ~work.linked & has_linked[stream] & (work.events.start_ns < first_ns[stream])
    return left


class KernelOrder:
    """A stretch is a `range` of positions in this order.

    Communication and copies are left out: they run beside the rest, so their place wanders.
    """

    def __init__(self, work: Work, rows: Ints, times_ns: Ints) -> None:
        """`rows` are events in order, and `times_ns` the time of every event of `work`."""
        self.work = work
        number, first = group(work.kernel[rows], work.events.role[rows])
        number, categories = narrow(number), categories_of(work, rows[first], with_ops=False)
        is_kernel = work.events.role[rows[first]] == ROLES.index("kernel")
        is_steady = is_kernel & np.array([name != "communication" for name in categories], dtype=bool)
        steady = is_steady.take(number)
        self._number, self._categories = number[steady], categories
        self.rows, self.other_rows = rows[steady], rows[~steady]
        self.times_ns, self.other_times_ns = times_ns[self.rows], times_ns[self.other_rows]
        self.kernel: Ints = work.kernel[self.rows]
        self._kernels = [work.kernels[kernel] for kernel in work.kernel[rows[first]].tolist()]

    @classmethod
    def by_launch(cls, work: Work) -> "KernelOrder":
        rows = np.flatnonzero(work.linked)
        return cls(work, rows[np.argsort(work.launch_ns[rows], kind="stable")], work.launch_ns)

    @classmethod
    def by_start(cls, work: Work) -> "KernelOrder":
        return cls(work, np.flatnonzero(~left_over(work)), work.events.start_ns)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def heavy(self) -> Mask:
        return self.of_category(*HEAVY)

    @cached_property
    def _heavy_before(self) -> Ints:
        return _running(self.heavy)

    @cached_property
    def family(self) -> Ints:
        """The name of a matrix kernel changes with the batch's size, so only its category counts."""
        families = Interner()
        family = [
            families[category if category in HEAVY else base_name(kernel)]
            for kernel, category in zip(self._kernels, self._categories, strict=True)
        ]
        of_kernel: Ints = np.array(family, dtype=np.int32).take(self._number)
        return of_kernel

    def of_category(self, *categories: str) -> Mask:
        wanted = np.array([name in categories for name in self._categories], dtype=bool)
        return wanted.take(self._number) if wanted.any() else np.zeros(len(self), dtype=bool)

    def named(self, pattern: re.Pattern[str]) -> Mask:
        return name_mask(self.work.kernels, self.kernel, pattern.search)

    @cached_property
    def samplers(self) -> Mask:
        return self.named(_SAMPLER)

    @cached_property
    def block_starts(self) -> Mask:
        """The first kernel of each attention block. Without fused attention, a softmax between GEMMs."""
        attention = self.of_category("attention")
        if not attention.any():
            softmax = np.flatnonzero(self.named(_SOFTMAX))
            gemms = _running(self.of_category("gemm"))
            reach = _SOFTMAX_TO_GEMM_ON_CPU if self.work.on_cpu else _SOFTMAX_TO_GEMM
            before = gemms[softmax] - gemms[(softmax - reach).clip(min=0)]
            after = gemms[(softmax + reach).clip(max=len(self))] - gemms[softmax]
            attention[softmax[(before > 0) & (after > 0)]] = True
        positions = np.flatnonzero(attention)
        matrix_before = _running(self.of_category(*MATRIX) & ~attention)[positions]
        attention[positions[1:][np.diff(matrix_before) == 0]] = False
        return attention

    @cached_property
    def _blocks_before(self) -> Ints:
        return _running(self.block_starts)

    def depth(self, stretch: range) -> int:
        """Its attention blocks: a model's pass has as many whatever the batch."""
        return int(self._blocks_before[stretch.stop] - self._blocks_before[stretch.start])

    def layers(self, stretch: range) -> int:
        """Its layers with fused attention. Slower than `depth`, but a layer with two kernels is one."""
        return len(attention_blocks([self._categories[n] for n in self._number[cut(stretch)].tolist()]))

    def heavy_count(self, stretch: range) -> int:
        return int(self._heavy_before[stretch.stop] - self._heavy_before[stretch.start])

    def after_heavy(self, start: int, count: int) -> int:
        """The position after `count` heavy kernels, counted from `start`."""
        wanted = self._heavy_before[start] + np.int32(count)  # a wider number would widen the whole column
        return max(min(int(np.searchsorted(self._heavy_before, wanted)), len(self)), start)

    def time_ns(self, stretch: range) -> int:
        return int(self.work.events.duration_ns[self.rows[cut(stretch)]].sum())

    def between(self, start_ns: int, end_ns: int) -> range:
        return range(*np.searchsorted(self.times_ns, [start_ns, end_ns]).tolist())

    def likeness(self, a: range, b: range) -> float:
        """The share of their kernels that both have, in any order."""
        families = len(self._categories)
        counts = [np.bincount(self.family[cut(stretch)], minlength=families) for stretch in (a, b)]
        return 2 * int(np.minimum(*counts).sum()) / max(len(a) + len(b), 1)

    def starts_like(self, piece: range, whole: range) -> bool:
        """`piece` is the beginning of a step like `whole`."""
        if self.heavy_count(piece) and self.heavy_count(whole):
            piece, whole = (range(self.after_heavy(s.start, 1) - 1, s.stop) for s in (piece, whole))
        return len(piece) < len(whole) and self._same(piece, whole[: len(piece)])

    def ends_like(self, piece: range, whole: range) -> bool:
        """`piece` is the end of a step like `whole`."""
        if not 0 < self.heavy_count(piece) <= self.heavy_count(whole):
            return 0 < len(piece) < len(whole) / 2 and self._same(piece, whole[-len(piece) :])
        piece, whole = (
            range(s.start, self.after_heavy(s.start, self.heavy_count(s))) for s in (piece, whole)
        )
        if len(piece) >= len(whole):
            return False
        end = whole[-len(piece) :]
        # With all the matrix work of a step, it may as well be a short prefill, but for its kernels' names.
        lacks_work = self.heavy_count(piece) < self.heavy_count(whole)
        return self._same(piece, end) and (
            lacks_work or np.array_equal(self.kernel[cut(piece)], self.kernel[cut(end)])
        )

    def _same(self, a: range, b: range) -> bool:
        shorter_ns, longer_ns = sorted((self.time_ns(a), self.time_ns(b)))
        same_kernels = np.array_equal(self.family[cut(a)], self.family[cut(b)])
        return same_kernels and longer_ns <= PIECE_TIME_RATIO * shorter_ns


class StepOrder(KernelOrder):
    """The kernels that are in steps, step after step."""

    def __init__(self, work: Work) -> None:
        rows = np.flatnonzero(work.step >= 0)
        times_ns = work.launch_ns if work.linked[rows].all() else work.events.start_ns
        super().__init__(work, rows[np.lexsort((times_ns[rows], work.step[rows]))], times_ns)
        edges = np.searchsorted(work.step[self.rows], np.arange(len(work.steps) + 1)).tolist()
        self.steps = list(map(range, edges, edges[1:]))


def cut(stretch: range) -> slice:
    return slice(stretch.start, stretch.stop)


def shared_start(a: Ints, b: Ints) -> int:
    """How many values two arrays have in common at their start."""
    size = min(len(a), len(b))
    differs = a[:size] != b[:size]
    return int(differs.argmax()) if differs.any() else size


def _running(flags: Mask) -> Ints:
    """How many are set before each position, and before the end."""
    running = np.zeros(len(flags) + 1, dtype=np.int32)
    np.cumsum(flags, dtype=np.int32, out=running[1:])
    return running
