"""Matches a counter's places across two sides, so that a rename, a wrapper or a moved line is no change."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from tracediff.base.module_paths import type_of
from tracediff.diff.model import PlaceChange
from tracediff.query.counters import Place
from tracediff.query.groups import group_by
from tracediff.snapshot.places import without_lines

MAX_PLACES = 20  # of one counter in one phase
_DIGITS = 3


class _Amount(NamedTuple):
    place: Place
    amount: float


def _same_place(each: _Amount) -> Hashable:
    return each.place._replace(source=without_lines(each.place.source))


# From the surest likeness to the loosest. Each pairs what those before it left over.
_LIKENESSES: tuple[Callable[[_Amount], Hashable], ...] = (
    _same_place,
    lambda each: (each.place.path, each.place.ops, each.place.kernel),
    lambda each: (type_of(each.place.path), each.place.op, each.place.kernel, round(each.amount, _DIGITS)),
    lambda each: (each.place.op, each.place.kernel, round(each.amount, _DIGITS)),
    lambda each: (type_of(each.place.path), each.place.op, without_lines(each.place.source)),
)


def place_changes(base: dict[Place, float], new: dict[Place, float]) -> list[PlaceChange]:
    """The largest first, in the direction of the whole change."""
    olds, nows = ([_Amount(*each) for each in sorted(side.items()) if each[1]] for side in (base, new))
    matched: list[tuple[Place, float, float]] = []
    for likeness in _LIKENESSES:
        before, after = group_by(olds, likeness), group_by(nows, likeness)
        for key in before.keys() & after.keys():
            old, now = before.pop(key), after.pop(key)
            place = max(now, key=lambda each: each.amount).place
            matched.append((place, sum(each.amount for each in old), sum(each.amount for each in now)))
        olds, nows = ([each for group in side.values() for each in group] for side in (before, after))
    matched += [(each.place, each.amount, 0.0) for each in olds]
    matched += [(each.place, 0.0, each.amount) for each in nows]
    sign = 1 if sum(new.values()) >= sum(base.values()) else -1
    changed = [each for each in matched if round(each[2] - each[1], _DIGITS)]
    changed.sort(key=lambda each: (-abs(each[2] - each[1]), each[0]))
    kept = sorted(changed[:MAX_PLACES], key=lambda each: sign * (each[1] - each[2]))
    return [_change(*each) for each in kept]


def _change(place: Place, base: float, new: float) -> PlaceChange:
    return PlaceChange(
        path=place.path,
        op=place.op,
        stack=list(place.ops),
        kernel=place.kernel,
        source=place.source or None,
        place=str(place),
        base=round(base, _DIGITS),
        new=round(new, _DIGITS),
    )
