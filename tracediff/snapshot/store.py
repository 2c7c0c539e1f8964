"""Snapshot files: a row a line, with each long name written once."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from tracediff.base.errors import FileError
from tracediff.base.terms import REASONS
from tracediff.snapshot.core import SCHEMA_VERSION
from tracediff.snapshot.metrics import TIMES
from tracediff.snapshot.model import Snapshot
from tracediff.snapshot.packing import packed, unpack
from tracediff.snapshot.records import Model
from tracediff.snapshot.versions import MIGRATIONS

_FIRST = (
    "schema_version",
    "device",
    "clock",
    "format",
    "labels",
    "versions",
    "options",
    "totals",
    "warnings",
)
_LAST = ("lanes", "structures", "tables", "names")
_LEADING = ("name", "phase", "path", "type", "variant", "module", "op", "inputs", "kernel")
_CONTAINERS = frozenset(
    {"series", "nodes", "rows", "blocks", "sequences", "kernels", "idle", "held", "counts"}
)
_TEXTS = (
    "path",
    "variants",
    "module",
    "kernel",
    "op",
    "inputs",
    "stack",
    "formula",
    "source",
    "after",
    "code",
)
_LONG = 30
_ALWAYS_NAMED = ("stack", "formula")  # they repeat in many rows, and nobody reads them in a diff
_WORD_LENGTH = 10


def _entries(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Each lane, and every object inside the tables."""
    yield from document["lanes"]
    waiting = [document["tables"]]
    while waiting:
        for entry in waiting.pop():
            yield entry
            waiting += [value for key, value in entry.items() if key in _CONTAINERS]


def _key_of(text: str, field: str, taken: dict[str, str]) -> str:
    """The text's most telling word and a digest, so that it reads well and never renumbers."""
    word = ""
    if field in ("kernel", "path"):
        word = re.split(r"/|::| > ", text.partition("<")[0])[-1][:_WORD_LENGTH]
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()
    short = f"{word}#{digest[:6]}"
    return f"{word}#{digest}" if short in taken else short


def _abbreviate(document: dict[str, Any]) -> dict[str, str]:
    names: dict[str, str] = {}
    keys: dict[str, str] = {}
    for entry in _entries(document):
        for field in _TEXTS:
            text = entry.get(field, "")
            if len(text) > _LONG or "#" in text or (text and field in _ALWAYS_NAMED):
                if text not in keys:
                    keys[text] = _key_of(text, field, names)
                    names[keys[text]] = text
                entry[field] = keys[text]
    return dict(sorted(names.items()))


_compact = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def _entry_text(entry: dict[str, Any]) -> str:
    """An object's own fields on one line, then each object of its lists on a line of its own."""
    own = {key: entry[key] for key in _LEADING if key in entry}
    nested = {key: value for key, value in entry.items() if key in _CONTAINERS and isinstance(value, list)}
    own.update((key, value) for key, value in entry.items() if key not in nested)
    lists = "".join(f',"{key}":{_list_text(value)}' for key, value in nested.items())
    return f"{_compact(own)[:-1]}{lists}}}"


def _list_text(entries: list[dict[str, Any]]) -> str:
    return "[\n" + ",\n".join(map(_entry_text, entries)) + "\n]" if entries else "[]"


def to_text(snapshot: Snapshot) -> str:
    document = snapshot.model_dump(exclude_defaults=True)
    for entry, view in zip(document["ops"], snapshot.ops, strict=True):
        entry["tflops_per_s"] = view.tflops_per_s
    for entry, table in zip(document["tables"], snapshot.tables, strict=True):
        entry.update(packed(table))
    document["names"] = _abbreviate(document)
    order = [*_FIRST, *(key for key in document if key not in _FIRST + _LAST), *_LAST]
    lines = []
    for key in filter(document.__contains__, order):
        value = document[key]
        if key in ("names", "structures") and value:
            text = (
                "{\n"
                + ",\n".join(f"{_compact(name)}:{_compact(item)}" for name, item in value.items())
                + "\n}"
            )
        else:
            has_objects = isinstance(value, list) and any(isinstance(entry, dict) for entry in value)
            text = _list_text(value) if has_objects else _compact(value)
        lines.append(f'"{key}":{text}')
    return "{\n" + ",\n".join(lines) + "\n}\n"


def result_json(result: Model) -> str:
    """A result object as strict JSON, every key present."""
    return json.dumps(result.model_dump(mode="json"), indent=1, allow_nan=False) + "\n"


def parse_json(text: str, label: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        if re.search(r"^(<{7}|>{7}) ", text, re.M):
            raise FileError(
                label, "it holds git conflict markers", "take one side whole, or make it again"
            ) from error
        cause = f"it is not valid JSON, or is truncated ({error})"
        raise FileError(label, cause, "restore it, or make it again from its trace") from error


def current(document: Any, label: str) -> dict[str, Any]:
    """The document in today's version of the format."""
    version = document.get("schema_version") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise FileError(
            label, "it has no valid schema_version", "make the snapshot again with `tracediff snapshot`"
        )
    if version > SCHEMA_VERSION:
        cause = f"its schema_version is {version}, and this tracediff reads up to {SCHEMA_VERSION}"
        raise FileError(label, cause, "upgrade tracediff")
    for older in range(version, SCHEMA_VERSION):
        document = MIGRATIONS[older](document)
    return dict(document)


def from_text(text: str, label: str) -> Snapshot:
    remedy = "restore it, or make it again from its trace"
    try:
        snapshot = Snapshot.model_validate(current(parse_json(text, label), label))
    except ValidationError as error:
        first = error.errors()[0]
        raise FileError(
            label, f"invalid snapshot: {field_path(first['loc'])}: {first['msg']}", remedy
        ) from error
    if problem := _expand(snapshot) or _inconsistency(snapshot):
        raise FileError(label, f"invalid snapshot: {problem}", remedy)
    return snapshot


def field_path(parts: Any) -> str:
    return (
        "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts).lstrip(".")
        or "(top level)"
    )


def _expand(snapshot: Snapshot) -> str | None:
    names, snapshot.names = snapshot.names, {}
    entries: list[Model] = [*snapshot.lanes]
    for table in snapshot.tables:
        entries += [
            *table.nodes,
            *(row for _, row in table.rows()),
            *table.blocks,
            *table.idle,
            *table.held,
            *table.counts,
        ]
        entries += [
            item for block in table.blocks for sequence in block.sequences for item in sequence.kernels
        ]
    for fields in map(vars, entries):
        for field in _TEXTS:
            if "#" in fields.get(field, ""):
                if fields[field] not in names:
                    return f"names lacks {fields[field]!r}"
                fields[field] = names[fields[field]]
    for table in snapshot.tables:
        unpack(table)
    return None


def _inconsistency(snapshot: Snapshot) -> str | None:
    """What the schema cannot say. It also catches figures that were edited in one place only."""
    lanes = {lane.key(): lane for lane in snapshot.lanes}
    if len(lanes) < len(snapshot.lanes):
        return "lanes: two have the same run, rank and device"
    for series in (each for lane in snapshot.lanes for each in lane.series):
        sizes = {len(series.values(metric)) for metric in TIMES}
        if sizes != {series.kept} or not 0 < series.kept <= series.steps < 1 << 26:
            return f"lanes: the lists of the series {series.label()} differ in length"
    for number, table in enumerate(snapshot.tables):
        if any(step[:3] not in lanes for step in table.sampled) or table.steps < len(table.sampled):
            return f"tables[{number}].sampled names a step that is not there"
        if any(len(row.samples_us) != len(table.sampled) for _, row in table.rows()):
            return f"tables[{number}]: a row's samples_us does not match sampled"
        others = [row.hidden_us for _, row in table.rows() if row.hidden_us]
        others += [row.overlap_samples_us for _, row in table.rows() if row.overlap_samples_us]
        others += [row.samples for row in (*table.idle, *table.held, *table.counts)]
        if any(len(samples) != len(table.sampled) for samples in others):
            return f"tables[{number}]: a row's samples do not match sampled"
        if any(row.name not in REASONS for row in table.idle):
            return f"tables[{number}].idle has an unknown reason"
        if any(not len(b.index_us) == len(b.index_calls) == len(b.index_variants) for b in table.blocks):
            return f"tables[{number}]: a block's lists differ in length"
    stated = snapshot.totals.cpu_us or 0 if snapshot.clock == "cpu" else snapshot.totals.device_us
    summed = sum(table.total_us() for table in snapshot.tables)
    if abs(summed - stated) > 1 + 1e-9 * stated:
        return f"totals: the rows add up to {summed:.3f} us, not {stated:.3f}"
    return None
