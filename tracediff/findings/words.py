"""The parts of a sentence that findings share: what, where, and at what cost."""

from collections.abc import Callable
from typing import NamedTuple

from tracediff.base.terms import OPTIMIZER, is_made_up
from tracediff.base.units import format_count, format_time, listed
from tracediff.diff.causes import STANDS_OUT, delta_of, main_text
from tracediff.diff.entries import Entry, kernel_calls, time_of
from tracediff.diff.matching import Unit
from tracediff.diff.model import CounterChange, PlaceChange
from tracediff.diff.terms import WHOLE_STEP
from tracediff.findings.said import Said
from tracediff.findings.step import StepDiff, is_backward, only, split
from tracediff.kernels.names import base_name
from tracediff.snapshot.places import without_lines

_LONGEST_NAME = 60  # characters; a Tensile kernel's name runs to hundreds
_PATH_LEVELS = 3
_TIE_BREAK = 1e-6  # where no amount changed, the largest part is the place
_BEYOND_ANY_NOISE = 4  # times; a busy CPU does not slow a median step so much more on one side
_NEGLIGIBLE_SHARE = 0.001  # of the step


class Place(NamedTuple):
    text: str  # such as ` in Block/MLP at app/net.py:7 forward`, or empty
    source: str | None

    @property
    def after_comma(self) -> str:
        return f",{self.text}" if self.text else ""


def short_name(name: str) -> str:
    name = base_name(name)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."


def main_kernel(entries: list[Entry]) -> str:
    return main_text(entries, lambda entry: entry.row.kernel) or ""


def short_path(path: str) -> str:
    """The innermost modules, without the owners that tracediff made up."""
    if path == OPTIMIZER:
        return "the optimizer"
    return "/".join([name for name in path.split("/") if name and not is_made_up(name)][-_PATH_LEVELS:])


def place_words(path: str, source: str | None) -> str:
    module = short_path(path)
    return (f" in {module}" if module else "") + (f" at {source}" if source else "")


def common_path(paths: list[str]) -> str:
    common = []
    for names in zip(*(path.split("/") for path in paths), strict=False):
        if len(set(names)) > 1:
            break
        common.append(names[0])
    return "/".join(common)


def model_words(entries: list[Entry], preposition: str) -> str:
    """The module that holds them all, for a change that has no narrower place."""
    module = short_path(common_path([entry.path for entry in entries if not is_made_up(entry.path)]))
    return f" {preposition} {module}" if module else ""


def place_of(step: StepDiff, work: Unit) -> Place:
    """Where the work changed most: by time, or by calls where time is noise."""
    amount: Callable[[list[Entry]], float] = kernel_calls if step.is_noisy else time_of

    def change(part: Unit) -> float:
        return abs(amount(part.new) - amount(part.base)) + _TIE_BREAK * amount(part.new)

    parts = split(work, lambda entry: entry.place)
    if any(entry.place == WHOLE_STEP for side in work.sides for entry in side):
        # The sides' modules are not aligned, so only the side that has more of it can say where.
        parts = split(Unit([], max(work.sides[::-1], key=amount), "added"), lambda entry: entry.path)
    if not parts:
        return Place("", None)
    main = max(parts, key=change)
    forward = only(main, lambda entry: entry.row.source and not is_backward(entry))
    functions = split(forward if any(forward.sides) else main, lambda entry: without_lines(entry.row.source))
    functions = [function for function in functions if function.new] or functions
    function = max(functions, key=lambda each: (bool((each.new or each.base)[0].row.source), change(each)))
    source = main_text(function.new or function.base, lambda entry: entry.row.source)
    text = place_words(main_text(main.new or main.base, lambda entry: entry.path) or "", source)
    if text and change(main) < STANDS_OUT * sum(map(change, parts)):
        text = f" in {len(parts)} places (most of all{text})"
    if not text and all(is_backward(entry) for side in work.sides for entry in side):
        text = " in the backward pass"
    return Place(text, source)


def forward_source(entries: list[Entry]) -> str | None:
    """Of a module's own entries, the line of its `forward`. A helper's line would misname the module."""
    return min((entry.row.source for entry in entries if entry.row.source.endswith(" forward")), default=None)


def names_of(parts: list[Unit], most: int = 2) -> str:
    """The ops, or else the kernels, of parts that are in order."""
    names = []
    for part in parts:
        entries = part.new or part.base
        names.append(short_name(main_text(entries, lambda entry: entry.row.op) or main_kernel(entries)))
    names = list(dict.fromkeys(names))
    return " and ".join(names) if len(names) <= most else listed(names, most)


def counts_words(base: float, new: float, noun: str) -> str:
    return f"{format_count(base)} -> {format_count(new)} {noun} a step"


def counter_words(counter: CounterChange, noun: str) -> str:
    return counts_words(counter.base or 0, counter.new or 0, noun)


def counter_place(site: PlaceChange) -> Place:
    return Place(place_words(site.path, site.source), site.source)


def more_or_less(delta_us: float) -> str:
    return f"{format_time(abs(delta_us))} {'more' if delta_us > 0 else 'less'} a step"


def cost_words(step: StepDiff, work: Unit, heavier: bool | None) -> str:
    """Nothing where the figure would be noise."""
    delta_us = delta_of(work)
    if abs(delta_us) <= _NEGLIGIBLE_SHARE * step.step_us:
        return ""
    if step.is_noisy:
        less_us, more_us = sorted((time_of(work.base), time_of(work.new)))
        is_clear = step.is_steady or more_us > _BEYOND_ANY_NOISE * less_us
        if not (is_clear and step.has_medians) or heavier == (delta_us < 0):
            return ""
    return f", which {'costs' if delta_us > 0 else 'saves'} {format_time(abs(delta_us))} a step"


def counted_change(
    step: StepDiff, code: str, statement: str, work: Unit, source: str | None, *, heavier: bool | None
) -> Said:
    """A finding that counts bear out. Its cost is that of the work that it explains."""
    message = f"{statement}{cost_words(step, work, heavier)}."
    return Said(code, message, delta_of(work), source, proven=True, heavier=heavier, explains=work)
