"""Stable names for the user's annotations, which often hold a counter or the id of a request."""

import re
from collections import Counter
from collections.abc import Callable

from tracediff.trace.arrays import distinct
from tracediff.trace.columns import RangeKind, Trace

# No model has so many layers, so this many names that differ only in numbered words are counting something.
MANY_NAMES = 200
_MAX_LENGTH = 400

_START, _END = r"(?<![A-Za-z0-9])", r"(?![A-Za-z0-9])"
_INSTANCES = (
    r"[\[(].*[\])]$",  # arguments
    r"\b0x[0-9a-f]+\b",
    rf"{_START}[0-9a-fA-F]{{8}}(?:-[0-9a-fA-F]{{4}}){{3}}-[0-9a-fA-F]{{12}}{_END}",  # a UUID
    rf"{_START}[0-9a-f]{{16,}}{_END}",  # a hash
    rf"{_START}\d+{_END}",
)
_INSTANCE = re.compile("|".join(_INSTANCES), re.S)
_NUMBERED_WORD = re.compile(rf"{_START}(?:([A-Za-z]+)\d+|[A-Za-z]*\d[A-Za-z0-9]*){_END}")


def _tidied(name: str, text: str) -> str:
    name = re.sub(r"([ ._:=,-])[ ._:=,-]+", r"\1", name).strip(" ._:=,-#")
    return (name or text[:80].strip("()")).replace("/", ":") or "?"


def _without_instances(text: str) -> str:
    """`layer.3[bs=8]` is `layer`."""
    return _tidied(_INSTANCE.sub("", text[:_MAX_LENGTH]), text)


def _family(name: str) -> str:
    """`req17` is `req`, and `serve 9Xk2b` is `serve`."""
    return _tidied(_NUMBERED_WORD.sub(lambda word: word[1] or "", name), "id")


def annotation_namer(trace: Trace) -> Callable[[str], str]:
    """Names lose their arguments and counters. Where the trace still has very many alike, those are one."""
    used = distinct(trace.ranges.name[trace.ranges.kind == RangeKind.ANNOTATION])
    names = {_without_instances(trace.names[number]) for number in used.tolist()}
    sizes = Counter(map(_family, names))

    def stable_name(text: str) -> str:
        name = _without_instances(text)
        family = _family(name)
        return family if sizes[family] > MANY_NAMES else name

    return stable_name
