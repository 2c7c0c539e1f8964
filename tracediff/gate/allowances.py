"""By what share of its time a kind of step may differ between the sides, though the code is the same.

The sides may have recorded other sizes, another mix of sizes, other parts of a run, or other cuts of it.
"""

from itertools import pairwise
from statistics import median

from tracediff.base.terms import INFERRED_SOURCES
from tracediff.diff.aligned import Aligned
from tracediff.diff.likeness import SAME_AMOUNT, Profile
from tracediff.diff.samples import MIN_SAMPLES, KindPair, Steps
from tracediff.gate.model import Topic
from tracediff.snapshot.metrics import COMPUTE

# Reading a model's weights takes as long as computing this many tokens does, on today's accelerators.
FIXED_COST_TOKENS = 300
SIZES_APART = 1.2  # the ratio of two steps' compute times with none between them; noise leaves no such gap
_JUMP = 1.1  # of a median that moved to another size, or halfway there


class _Sizes:
    """The sizes within one kind, on the rank whose steps are longest.

    Marks without sizes put steps of several sizes into one kind, as a server's batch buckets. Its median is
    then the time of the most common size, and jumps when another size becomes the most common.
    """

    def __init__(self, steps: Steps) -> None:
        times_us = sorted(max(steps.samples(COMPUTE, every_step=True).values(), key=sum))
        self.median_us = median(times_us or [0])
        cuts = [at for at in range(1, len(times_us)) if times_us[at] > SIZES_APART * times_us[at - 1]]
        sizes = [times_us[start:stop] for start, stop in pairwise([0, *cuts, len(times_us)])]
        self.times_us = [median(size) for size in sizes if len(size) >= MIN_SAMPLES and size[0]]

    def nearest(self, time_us: float) -> int:
        return min(range(len(self.times_us)), key=lambda size: abs(self.times_us[size] - time_us))

    @property
    def middle(self) -> int:
        return self.nearest(self.median_us)


def _of_several_sizes(pair: KindPair) -> tuple[_Sizes, _Sizes] | None:
    """On a CPU, noise alone can part the steps."""
    if pair.base.core.clock == "cpu" or not (pair.base.series and pair.new.series):
        return None
    base, new = _Sizes(pair.base), _Sizes(pair.new)
    return (base, new) if min(len(base.times_us), len(new.times_us)) > 1 and base.median_us else None


def added_by_mix(pair: KindPair) -> float:
    """How much longer than its median the base's steps are of the size that is now in the middle."""
    if not (sides := _of_several_sizes(pair)):
        return 0
    base, new = sides
    like = new.middle if len(base.times_us) == len(new.times_us) else base.nearest(new.median_us)
    growth = min(base.times_us[like], new.median_us) / base.median_us
    return growth - 1 if growth > _JUMP else 0


def hidden_by_mix(pair: KindPair) -> float:
    """Where the median fell to a shorter size, how much more than that the shortest or the longest grew."""
    if not (sides := _of_several_sizes(pair)):
        return 0
    base, new = sides
    if len(base.times_us) == len(new.times_us) and new.middle >= base.middle:
        return 0
    of_median = new.median_us / base.median_us
    of_sizes = max(new.times_us[end] / base.times_us[end] for end in (0, -1))
    return of_sizes - of_median if of_sizes > _JUMP * of_median else 0


def added_by_merging(pair: KindPair, lone_in_base: list[Steps]) -> float:
    """The share by which a step grew by taking in the kernels of a kind that only the base has."""
    tables = [table for steps in lone_in_base for table in steps.tables if table.phase == pair.phase]
    if not tables:
        return 0
    base, new = Profile(pair.base.tables), Profile(pair.new.tables)
    apart = Profile(tables, steps=sum(table.steps for table in pair.base.tables))
    old, now, spare = base.calls(), new.calls(), apart.calls()
    moved_us = sum(
        time_us * min(max(now.get(kernel, 0) - old.get(kernel, 0), 0), spare[kernel])
        for kernel, time_us in apart.time_a_call().items()
    )
    return moved_us / (base.time_us or 1)


def _size_ratio(pair: KindPair) -> float:
    if pair.base.scaled_to and pair.base.tokens and pair.new.tokens:
        return pair.new.tokens / pair.base.tokens
    return 1


def _fixed_share(steps: Steps) -> float:
    return min(FIXED_COST_TOKENS / (steps.tokens or 1), 1)


def added_by_size(pair: KindPair, topic: Topic) -> float:
    """How much more a token may cost by size alone: attention outgrows tokens, and weights cost the same."""
    if not pair.base.scaled_to and pair.base.tokens and pair.new.tokens:
        # The sides count their tokens in ways that may not agree, so nothing was scaled.
        return max(pair.new.tokens / pair.base.tokens - 1, 0)
    ratio = _size_ratio(pair)
    if ratio <= 1:
        return (1 / ratio - 1) * _fixed_share(pair.base)
    times = [(row.category, row.total_us) for table in pair.base.tables for _, row in table.rows()]
    attention = sum(us for category, us in times if category == "attention") / (
        sum(us for _, us in times) or 1
    )
    return (ratio - 1) * (1 if topic is Topic.ROWS else attention)


def hidden_by_size(pair: KindPair) -> float:
    return max(1 - 1 / _size_ratio(pair), 0) * _fixed_share(pair.base)


def added_by_position(pair: KindPair, aligned: Aligned) -> float:
    """How much longer the base's last steps are than its first. A prefill shows where a run begins."""
    positions = pair.base.positions
    if not positions or (pair.phase == "decode" and "prefill" in aligned.phases):
        return 0
    growths = []
    for _, series in pair.base.series:
        values, kept = series.values(COMPUTE), max(positions * series.kept // series.steps, 1)
        growths.append(median(values[-kept:]) / (median(values[:kept]) or 1) - 1)
    return max(median(growths), 0)


def added_by_cut(pair: KindPair, aligned: Aligned) -> float:
    """With no marks, nothing shows that a step before or after the loop is whole, or only a piece."""
    if (
        aligned.base.marked_by not in INFERRED_SOURCES
        or pair.base.count > pair.base.runs
        or aligned.by_wholes
    ):
        return 0
    base, new = Profile(pair.base.tables), Profile(pair.new.tables)
    added = new.kernels - base.kernels
    if added <= 0 or not base.time_us:
        return 0
    # The lost kernels may have been longer than the others, but the others must take the same time.
    old, now = base.time_a_call(), new.time_a_call()
    slower = sum(now[name] > SAME_AMOUNT * old[name] for name in old.keys() & now.keys())
    return 0 if 2 * slower > len(old) else max(new.time_us / base.time_us - 1, 0)
