"""What matching and the comparison's model share. It is apart, since the model is slow to import."""

from typing import Literal, TypedDict

from tracediff.base.units import percent

WHOLE_STEP = "(whole step)"
OUTSIDE_LAYERS = "(outside layers)"

# How a row of the base was paired with one of the new side.
Match = Literal["name", "alias", "unwrapped", "renamed", "inferred", "category", "added", "removed"]


class ChangeFields(TypedDict):
    base_us: float | None
    new_us: float | None
    delta_us: float | None
    delta_pct: float | None


def change(base_us: float | None, new_us: float | None, *, comparable: bool = True) -> ChangeFields:
    base, new = (None if value is None else round(value, 3) + 0.0 for value in (base_us, new_us))
    if base is None or new is None or not comparable:
        return ChangeFields(base_us=base, new_us=new, delta_us=None, delta_pct=None)
    delta = round(new - base, 3) + 0.0
    return ChangeFields(base_us=base, new_us=new, delta_us=delta, delta_pct=percent(delta, base))
