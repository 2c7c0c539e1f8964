"""The finding that a module runs more or less often: other layers, or other passes."""

from collections.abc import Iterator

from tracediff.base.module_paths import is_within
from tracediff.base.terms import OPTIMIZER
from tracediff.diff.entries import Entry, op_calls
from tracediff.diff.matching import MATRIX_CATEGORIES, Unit
from tracediff.findings.calls import calls_of, recounted
from tracediff.findings.said import Said
from tracediff.findings.step import (
    StepDiff,
    counts_differ,
    in_module,
    in_places,
    is_backward,
    joined,
    name_of,
    only,
    split,
)
from tracediff.findings.words import (
    counted_change,
    counts_words,
    forward_source,
    names_of,
    place_words,
    short_path,
)

MIN_REPEATED_OPS = 4  # a layer has a product, a norm, an activation and an addition; fewer are one edit


def _updates_weights(entry: Entry) -> bool:
    return entry.path == OPTIMIZER or "AccumulateGrad" in entry.row.stack


def _repeated(work: Unit, *, more: bool) -> list[Unit]:
    """Each op that both sides run, and that the new side runs more often, or less often."""
    ops = [op for op in split(recounted(work), name_of) if op.base and op.new]
    return [op for op in ops if (op_calls(op.new) > op_calls(op.base)) == more]


def _of_module(step: StepDiff, place: str) -> Said | None:
    base, new = step.module_calls[place]
    inside = in_module(step.work, place)
    # Its calls may have been another module's, and then the step's work is the same.
    old, now = calls_of(in_module(recounted(step.working(step.work)), place))
    if not (inside.base and inside.new and counts_differ(old, now)) or (now > old) != (new > base):
        return None
    source = forward_source(in_places(inside, {place}).new)
    statement = f"{short_path(place)}{place_words('', source)} runs {'more' if new > base else 'less'} often"
    statement += f" ({counts_words(base, new, 'calls')})"
    work = joined([inside, recounted(only(step.work, _updates_weights))])
    if not any(other != place and is_within(place, other) for other in step.module_calls):
        # Another pass of the whole model also repeats the loop around it.
        work = joined([work, *_repeated(step.work, more=new > base)])
    code = "work_added" if new > base else "work_removed"
    return counted_change(step, code, statement, work, source, heavier=new > base)


def on_module_calls(step: StepDiff) -> Iterator[Said]:
    """Only the outermost such module is told. The work in it goes with it, as do the weights' updates."""
    if not step.counts_moved:
        return
    changed = [place for place, calls in sorted(step.module_calls.items()) if counts_differ(*calls)]
    for place in changed:
        is_outermost = not any(other != place and is_within(place, other) for other in changed)
        said = _of_module(step, place) if is_outermost else None
        if said and said.explains:
            yield said
            step = step.without(said.explains)


def on_repeated_work(step: StepDiff) -> Iterator[Said]:
    """Where no modules were recorded, more layers show as more calls of the same ops, with none new."""
    if step.module_calls or not (step.counts_moved and step.knows_ops and step.is_same_model):
        return
    forward = only(step.working(step.work), lambda entry: not (is_backward(entry) or _updates_weights(entry)))
    products = only(forward, lambda entry: entry.category in MATRIX_CATEGORIES)
    base, new = calls_of(products)
    if not (base and new and counts_differ(base, new)):
        return
    more = new > base
    repeated = _repeated(forward, more=more)
    if len(repeated) < max(MIN_REPEATED_OPS, len(split(recounted(forward), name_of))):
        return
    named = sorted(_repeated(products, more=more), key=lambda op: -abs(op_calls(op.new) - op_calls(op.base)))
    often, cause = ("more", "more") if more else ("less", "fewer")
    statement = f"The same ops run {often} often, as with {cause} layers or passes: "
    statement += f"{names_of(named)} ({counts_words(base, new, 'matrix ops')} in the forward pass)"
    work = joined(_repeated(step.work, more=more))
    yield counted_change(step, "work_added" if more else "work_removed", statement, work, None, heavier=more)
