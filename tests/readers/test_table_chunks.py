"""A table gives the same result whether its lines are cut as arrays or read one by one."""

import gzip
import random

import pytest

from tests.readers.built import write
from tracediff.base.errors import FileError
from tracediff.readers import source
from tracediff.readers.ascend.tables import KERNELS
from tracediff.readers.tables import grid
from tracediff.readers.tables.cells import scaled, scaled_alike
from tracediff.readers.tables.reading import read_table

HEADER = "Note,Name,Type,Start Time(us),Duration(us),Input Shapes"
ODD_LINES = [
    *("", ",,,,,", " , , , , , ", ",,,,7.5,", "# a,b,c,1,2,3", '"# a",b,c,1,2,3', " # a,b,c,1,2,3", HEADER),
    *("a,b,c,1", "a,b,c,1,2,3,4", "a,b,c,1,2,3,,", "a,b\nc,1,2,3,4,5,6,7,8,9", "Processing [x] with [y]"),
    *('a,"two\nlines",c,1,2,3', 'a, "b,c",d,1,2,3', 'a,b"c,d",1,2,3', 'a,"b"c,d,1,2,3', 'a,"open,c,1,2,3'),
    *('a,"",c,1,N/A,""""', "a,\N{FULLWIDTH DIGIT FOUR}\xe9 ,c,1,2,3", "a,b\0,c,1,2,3", "a,b,c,1,soon,3"),
]


def line(number):
    return f'n,kernel{number % 7},Add,{1000 + number}.250\t,{number % 5}.5,"""{number % 3},4;8"""'


def outcome(path, **options):
    try:
        table = read_table(source.Source(path, "table", **options), [KERNELS])
        texts = {name: list(table.text(name)) for name in table.columns}
        return texts, table.lines.tolist(), table.times("duration").tolist(), table.notices, table.salvaged
    except FileError as error:
        return str(error)


@pytest.fixture
def cuts(monkeypatch):
    """Whether each chunk was cut as arrays. Chunks are of a few lines."""
    results, cut = [], grid.cut

    def recorded(*arguments):
        parts = cut(*arguments)
        results.append(parts is not None)
        return parts

    monkeypatch.setattr(source, "BLOCK_BYTES", 100)  # a table takes them twice as large
    monkeypatch.setattr(grid, "cut", recorded)
    return results


@pytest.mark.parametrize("jobs", [1, 3])
def test_regular_lines_are_cut_as_arrays(tmp_path, cuts, jobs):
    path = write(tmp_path / "table.csv", "\r\n".join([HEADER, *map(line, range(60)), ""]))
    texts, lines, durations, notices, _ = outcome(path, jobs=jobs)
    assert len(cuts) > 10
    assert all(cuts)
    assert texts["name"] == [f"kernel{number % 7}" for number in range(60)]
    assert texts["start"] == [f"{1000 + number}.250" for number in range(60)]
    assert texts["shapes"] == [f'"{number % 3},4;8"' for number in range(60)]
    assert (lines, durations, notices) == (list(range(2, 62)), [500, 1500, 2500, 3500, 4500] * 12, [])


@pytest.mark.parametrize("odd", ODD_LINES)
def test_an_odd_line_reads_as_in_a_small_file(tmp_path, monkeypatch, odd):
    chance = random.Random(odd)
    for _ in range(4):
        lines = [HEADER, *map(line, range(40))]
        lines.insert(chance.randint(1, len(lines)), odd)
        lines.insert(chance.randint(1, len(lines)), chance.choice([line(0), line(0), *ODD_LINES]))
        path = write(tmp_path / "table.csv", "\n".join(lines) + chance.choice(["\n", "", "\na,b"]))
        salvage = chance.random() < 0.5
        monkeypatch.setattr(source, "BLOCK_BYTES", 1 << 20)
        whole = outcome(path, salvage=salvage)
        monkeypatch.setattr(source, "BLOCK_BYTES", chance.choice([7, 60, 200]))
        assert outcome(path, salvage=salvage, jobs=chance.choice([1, 2])) == whole


def test_the_rows_before_a_cut_in_a_gzip_stream_are_salvaged_for_any_jobs(tmp_path, cuts):
    data = gzip.compress("\n".join([HEADER, *map(line, range(400)), ""]).encode())
    path = write(tmp_path / "table.csv", data[: len(data) // 2])
    alone = outcome(path, salvage=True)
    assert 100 < len(alone[1]) < 300
    assert outcome(path, salvage=True, jobs=4) == alone


def test_texts_that_share_a_hash_stay_apart(tmp_path, cuts, monkeypatch):
    monkeypatch.setattr(grid, "_HASH_BASE", grid._HASH_BASE * 0)
    texts, *_ = outcome(write(tmp_path / "table.csv", "\n".join([HEADER, *map(line, range(30)), ""])))
    assert texts["name"] == [f"kernel{number % 7}" for number in range(30)]


@pytest.mark.parametrize(
    ("cells", "mark", "power", "alike"),
    [
        (["1764246877073569.640", "0.001"], ".", 3, True),
        (["12,5", "007,0"], ",", 3, True),
        (["4611686018427387903"], ".", 0, True),
        (["4611686018427387904"], ".", 0, False),
        (["9999999999999999.999"], ".", 3, False),
        (["1.5", "1.25"], ".", 3, False),
        (["1.5"], ".", 0, False),
        (["1;2"], ".", 0, False),
        (["1", ""], ".", 0, False),
    ],
)
def test_numbers_read_at_once_are_those_read_singly(cells, mark, power, alike):
    values = scaled_alike(cells, mark, power)
    assert (values is not None) == alike
    assert values is None or values.tolist() == [scaled(cell, mark, power) for cell in cells]
