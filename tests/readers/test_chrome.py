"""Seeded checks that cutting a file into blocks never shows in the result."""

import json
import random

import msgspec
import pytest

import tracediff
from tests.builder import transformer
from tests.readers.built import write
from tracediff.base.errors import FileError
from tracediff.readers import source
from tracediff.readers.chrome import events as decoding
from tracediff.readers.chrome import scanner, schedule
from tracediff.readers.chrome.shapes import Event
from tracediff.snapshot.store import to_text

BITS = ["},{", '}, {"ph":', '"traceEvents":[', "]}", "}],", '"', "\\", "\n", "é", "😀", "inf,", "x" * 40, " "]
DAMAGE = [b'"', b"\\", b"\n", b"\xff", b"\0" * 30, b"{", b"}", b"[", b"]", b",", b"inf", b"", b'},{"ph":']


def some_text(chance):
    return "".join(chance.choices(BITS, k=chance.randrange(4)))


def some_value(chance, depth=3):
    kind = chance.randrange(5 if depth else 3)
    if kind < 3:
        return (some_text(chance), chance.choice([None, True, 2**70]), chance.uniform(-9, 9))[kind]
    values = [some_value(chance, depth - 1) for _ in range(chance.randrange(4))]
    keys = chance.sample(["ph", "name", "cat", "traceEvents", some_text(chance)], len(values))
    return values if kind == 3 else dict(zip(keys, values, strict=True))


def some_event(chance):
    event = {"ph": "X", "cat": "kernel", "name": some_text(chance), "pid": 1, "tid": some_text(chance)}
    event.update(ts=chance.uniform(0, 1e6), dur=3, id=4, args=some_value(chance), more=some_value(chance))
    return dict(chance.sample(sorted(event.items()), chance.randrange(len(event) + 1)))


def shuffled(chance, mapping):
    return dict(chance.sample(list(mapping.items()), len(mapping)))


def laid_out(chance, document):
    comma = chance.choice([",", ", ", " ,", "\r\n,\t"])
    layout = {"indent": chance.choice([None, None, 0, 2]), "separators": (comma, chance.choice([":", " : "]))}
    return json.dumps(document, ensure_ascii=chance.random() < 0.5, **layout).encode()


def as_dicts(events):
    raw = ("ts", "dur", "args")
    return [
        {
            key: msgspec.json.encode(getattr(e, key)) if key in raw else getattr(e, key)
            for key in e.__struct_fields__
        }
        for e in events
    ]


@pytest.fixture
def cut_anyhow(monkeypatch):
    """Picks a block size, and returns a number of jobs."""

    def pick(chance):
        monkeypatch.setattr(source, "BLOCK_BYTES", chance.choice([5, 17, 64, 300, 2000, 1 << 20]))
        monkeypatch.setattr(schedule, "SERIAL_BLOCKS", 1)
        monkeypatch.setattr(schedule, "BLOCKS_A_TASK", chance.choice([1, 1, 2, 10]))
        return chance.choice([1, 1, 1, 2, 3])

    return pick


def scanned(path, jobs, salvage=False):
    result = scanner.scan(source.Source(path, "t", jobs, salvage), as_dicts)
    return [event for part in result.parts for event in part], result.metadata, result.notices


@pytest.mark.parametrize("seed", range(60))
def test_the_scan_agrees_with_json_loads(tmp_path, cut_anyhow, seed):
    chance = random.Random(seed)
    listed = [some_event(chance) for _ in range(chance.randrange(60))]
    metadata = {key: some_value(chance) for key in "abcd"}
    text = laid_out(
        chance, listed if seed % 5 == 0 else shuffled(chance, {"traceEvents": listed, **metadata})
    )
    events, found, notices = scanned(write(tmp_path / "t.json", text), cut_anyhow(chance))

    blank = {**dict.fromkeys(Event.__struct_fields__), "name": "", "args": {}}
    expected = [{key: event.get(key, default) for key, default in blank.items()} for event in listed]
    assert [
        {k: json.loads(v) if isinstance(v, bytes) else v for k, v in e.items()} for e in events
    ] == expected
    assert (found, notices) == ({} if seed % 5 == 0 else {**json.loads(text), "traceEvents": []}, [])


@pytest.mark.parametrize("seed", range(20))
def test_only_flows_of_unused_categories_are_left_out(tmp_path, cut_anyhow, seed):
    chance = random.Random(seed)
    odd = [{"ph": "s", "cat": "used"}, {"ph": "i", "cat": "unused"}, {"ph": "f"}, {"cat": "unused"}]
    odd += [{"ph": "X", "cat": "used", "implied ph": "B"}]
    usual = [{"ph": phase, "cat": "unused"} for phase in "sfX"]
    kinds = [chance.choice(odd if chance.random() < 0.01 else usual) for _ in range(400)]
    listed = [shuffled(chance, {**kind, "name": str(at), "ts": at}) for at, kind in enumerate(kinds)]
    path = write(tmp_path / "t.json", laid_out(chance, listed))
    file = source.Source(path, "t", cut_anyhow(chance))

    parts = scanner.scan(file, as_dicts, unused_flows=frozenset({"unused"})).parts
    found = [(event["ph"], event["cat"], event["name"]) for part in parts for event in part]
    expected = [(event.get("ph"), event.get("cat"), event["name"]) for event in listed]
    flows = {each for each in expected if each[:2] in (("s", "unused"), ("f", "unused"))}
    assert [each for each in found if each not in flows] == [each for each in expected if each not in flows]


def test_events_with_an_unusual_first_key_are_still_decoded_in_runs(tmp_path, monkeypatch):
    listed = [{"tts": at, "ph": "X", "args": {"size": at}, "name": "k" * 200} for at in range(2000)]
    alone, read_event = [], decoding._read_event
    monkeypatch.setattr(decoding, "_LONGEST_RUN_BYTES", 8192)
    monkeypatch.setattr(decoding, "_read_event", lambda *given: alone.append(1) or read_event(*given))
    events, _, _ = scanned(write(tmp_path / "t.json", json.dumps(listed)), 1)
    assert len(events) == len(listed)
    assert len(alone) < 20


def damaged(chance, text):
    for _ in range(chance.randrange(1, 6)):
        at = chance.randrange(len(text))
        text = text[:at] + chance.choice(DAMAGE) + text[at + chance.choice([0, 0, 1, 50]) :]
    return text


@pytest.mark.parametrize("seed", range(60))
def test_damage_is_treated_alike_for_any_cut(tmp_path, cut_anyhow, seed):
    chance = random.Random(seed)
    listed = transformer(1, 1).events if seed % 2 else [some_event(chance) for _ in range(30)]
    path = write(tmp_path / "t.json", damaged(chance, laid_out(chance, {"traceEvents": listed, "z": 1})))

    def outcome(jobs):
        try:
            return scanned(path, jobs, salvage=True)
        except FileError as error:
            return str(error)

    whole = outcome(1)
    assert outcome(cut_anyhow(chance)) == whole


@pytest.mark.parametrize("seed", range(4))
def test_runs_that_are_decoded_in_shared_memory_leave_it_as_it_was(tmp_path, monkeypatch, seed):
    """Lists of objects among the arguments make wrong cuts, after which a worker's text is read again."""
    chance = random.Random(seed)
    nested = [{"name": f"{number} µs", "ph": "X"} for number in range(40)]
    listed = [{"ph": "X", "name": str(at), "args": nested[: chance.choice([0, 0, 40])]} for at in range(1500)]
    path = write(tmp_path / "t.json", laid_out(chance, {"traceEvents": listed}))
    whole = scanned(path, 1)
    monkeypatch.setattr(source, "BLOCK_BYTES", 8000)
    monkeypatch.setattr(decoding, "_LONGEST_RUN_BYTES", 2048)
    assert len(whole[0]) == len(listed)
    assert scanned(path, 2) == whole


@pytest.mark.parametrize("seed", range(12))
def test_snapshots_are_the_same_bytes_for_any_layout_and_cut(tmp_path, cut_anyhow, seed):
    chance, trace = random.Random(seed), transformer(2, 2)
    with trace.step(), trace.module("Head"), trace.op("aten::mm", [[8, 32], [32, 4]], sequence=1) as forward:
        trace.copy(5)
        trace.replay([("a", 3), ("b", 3, 8), ("c", 3, 9)] * 3)
        with trace.backward("MmBackward0", forward=forward):
            trace.kernel("toy_gemm", 7)
    expected = to_text(tracediff.load(trace.write(tmp_path / "t.json")))
    trace.events = [shuffled(chance, event) for event in trace.events]
    path = write(tmp_path / "t.json", laid_out(chance, shuffled(chance, trace.document())))
    assert to_text(tracediff.load(path, tracediff.ReadOptions(jobs=cut_anyhow(chance)))) == expected
