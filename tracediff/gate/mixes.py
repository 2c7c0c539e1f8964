"""What a change in the mix of a kind's steps does to its median.

Marks without sizes put steps of several sizes into one kind, as a server's batch buckets. Its median is then
the time of the most common size, and jumps when another size becomes the most common.
"""

from itertools import pairwise
from statistics import median

from tracediff.diff.likeness import Profile
from tracediff.diff.samples import MIN_SAMPLES, KindPair, Steps
from tracediff.snapshot.metrics import COMPUTE

SIZES_APART = 1.2  # the ratio of two steps' compute times with none between them; noise leaves no such gap
_JUMP = 1.1  # of a median that moved to another size, or halfway there


class _Sizes:
    """Of the rank whose steps are longest."""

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
