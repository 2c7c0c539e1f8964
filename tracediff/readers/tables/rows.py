"""Finds a table's header in delimited text or a workbook, and yields the rows under it."""

import codecs
import csv
import io
import itertools
import warnings
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from tracediff.base.errors import NotATraceError
from tracediff.base.workers import in_threads
from tracediff.readers.foreign import UNKNOWN
from tracediff.readers.source import ZIP_MAGIC, Source, TruncatedError
from tracediff.readers.tables.layouts import Layout, diagnose
from tracediff.readers.tables.stored import Batch, Part

Row = tuple[int, list[str]]  # a line number and its cells
Rows = Generator[Row | Batch, None, None]

_DELIMITERS = ",;\t|"
# Redirected `nsys stats` output holds several reports, and the kernels are not the first.
_MAX_LINES_ABOVE = 20_000
_MAX_HEADER_CHARACTERS = 20_000
_MAX_CELL_CHARACTERS = 1 << 24
_WORKBOOK_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, SyntaxError, LookupError, TypeError, ValueError)
_END = "\x03end of file"


class Cutter(Protocol):
    """Makes columns of a whole chunk of lines, which then need not be read one by one."""

    def cut(self, text: str) -> list[Part] | None:
        """None for a chunk that it cannot vouch for. It runs ahead, in other threads."""

    def takes_batches(self) -> bool: ...


class Found(NamedTuple):
    layout: Layout
    line: int
    header: list[str]
    delimiter: str  # empty for a workbook
    rows: Callable[[Cutter], Rows]


class _Search:
    """Tries rows as headers, and remembers the first that explains a failure."""

    def __init__(self, source: Source, layouts: Sequence[Layout]) -> None:
        self.source, self.layouts = source, layouts
        self.diagnosis: tuple[str, str] | None = None

    def layout_of(self, cells: Sequence[str]) -> Layout | None:
        if any(cell.strip().isdigit() for cell in cells[:3]) and sum(map(str.isdigit, cells)) > 1:
            return None
        for layout in self.layouts:
            if not layout.lacks(layout.columns(cells)):
                return layout
        self.diagnosis = self.diagnosis or diagnose(cells, self.layouts)
        return None


def find_header(source: Source, layouts: Sequence[Layout]) -> Found:
    search = _Search(source, layouts)
    found = _in_workbook(search) if source.head.startswith(ZIP_MAGIC) else _in_text(search)
    if found is None:
        raise NotATraceError(source.label, *(search.diagnosis or UNKNOWN))
    return found


def _chunks(source: Source) -> Iterator[str]:
    """Whole lines, each ending in a newline. Only the last chunk may lack one, and none is empty."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(source.head)
        encoding = "utf-8"
    except UnicodeDecodeError:
        encoding = "cp1252"
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("replace"), True)
    rest = ""
    for block in source.text_blocks(large=True):  # each chunk has its own copy of the distinct texts
        text = rest + decoder.decode(block)
        end = text.rfind("\n") + 1
        rest = text[end:]
        if end:
            yield text[:end]
        if len(rest) > _MAX_CELL_CHARACTERS:
            break
    if rest := rest + decoder.decode(b"", True):
        yield rest


class _Text:
    """Delimited text, read a line at a time or, from the end of a chunk on, a chunk at a time."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.chunks = _chunks(source)
        self.unread: deque[str] = deque()  # the rest of the chunk
        self.number, self.last = 0, "\n"  # of the line that was read last

    def lines(self, chunks: Iterator[str]) -> Iterator[str]:
        while self.unread or self._open(next(chunks, "")):
            self.number += 1
            self.last = self.unread.popleft()
            yield self.last

    def _open(self, chunk: str) -> bool:
        self.unread.extend(io.StringIO(chunk, newline="\n"))
        return bool(chunk)

    def rows(self, delimiter: str, width: int, cutter: Cutter) -> Rows:
        self.last = "\n"
        with closing(in_threads(lambda text: (text, cutter.cut(text)), self.chunks, self.source.jobs)) as cut:
            # A row whose quoted cell runs on past its chunk takes the next chunk line by line.
            for row in self._single_rows(self.lines(text for text, _ in cut), delimiter, width):
                yield row
                while not self.unread and (chunk := next(cut, None)):
                    text, parts = chunk
                    if parts and cutter.takes_batches():
                        lines = self.number + 1 + np.arange(len(parts[0].ids))
                        self.number += len(lines)
                        yield Batch(lines, parts)
                    else:
                        self._open(text)

    def _single_rows(self, lines: Iterator[str], delimiter: str, width: int) -> Iterator[Row]:
        def watched() -> Iterator[str]:
            for text in lines:
                if "\0" in text:
                    raise csv.Error("NUL bytes")
                yield text
            # A quote that is still open swallows this line.
            yield _END

        label, line = self.source.label, self.number + 1
        try:
            for cells in csv.reader(watched(), delimiter=delimiter, skipinitialspace=True):
                if cells == [_END]:
                    return
                if cells and cells[-1].endswith(_END):
                    raise TruncatedError(label, f"line {line}: the file ends inside a quoted cell")
                # A lone cell of several words is a note under the table.
                is_note = len(cells) == 1 and (" " in cells[0] or not any(map(str.isalnum, cells[0])))
                if not self.last.endswith("\n") and 0 < len(cells) < width and not is_note:
                    cause = f"line {line}: the file ends after {len(cells)} of the row's {width} cells"
                    raise TruncatedError(label, cause)
                yield line, cells
                line = self.number + 1
        except csv.Error as error:
            raise TruncatedError(label, f"line {line} is damaged ({error})") from error


def _in_text(search: _Search) -> Found | None:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * _MAX_CELL_CHARACTERS))
    text = _Text(search.source)
    for line in itertools.islice(text.lines(text.chunks), _MAX_LINES_ABOVE):
        if len(line) > _MAX_HEADER_CHARACTERS or "\0" in line or not line.strip():
            continue
        for delimiter in [mark for mark in _DELIMITERS if mark in line] or [","]:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if layout := search.layout_of(cells):
                return Found(layout, text.number, cells, delimiter, partial(text.rows, delimiter, len(cells)))
    return None


def _rows_of_sheet(rows: Iterator[Row], _: Cutter) -> Rows:
    yield from rows


def _in_workbook(search: _Search) -> Found | None:
    source = search.source
    tables: dict[str, Found] = {}
    for title, sheet in _sheets(source).items():
        rows = iter(enumerate(sheet, 1))
        for number, cells in itertools.islice(rows, _MAX_LINES_ABOVE):
            if any(cells) and (layout := search.layout_of(cells)):
                tables[title] = Found(layout, number, cells, "", partial(_rows_of_sheet, rows))
                break
    if len(tables) > 1:
        listed = ", ".join(map(repr, tables))
        raise source.error(f"has a table of kernels on each of the sheets {listed}", "save one sheet a file")
    return next(iter(tables.values()), None)


def _sheets(source: Source) -> dict[str, list[list[str]]]:
    import openpyxl

    content = io.BytesIO(b"".join(source.raw_blocks()))
    try:
        if "xl/workbook.xml" not in zipfile.ZipFile(content).namelist():
            remedy = "unpack it, or save the table as .csv or .xlsx"
            raise NotATraceError(source.label, "is a zip archive but no Excel workbook", remedy)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # openpyxl warns of styles and extensions that it passes over
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
            return {sheet.title: _sheet_rows(sheet) for sheet in book.worksheets}
    except _WORKBOOK_ERRORS as error:
        raise source.error(f"is a damaged workbook or zip archive ({error})", "save it again") from error


def _sheet_rows(sheet: Any) -> list[list[str]]:
    sheet.reset_dimensions()  # some writers state a smaller size than the sheet has
    rows = [[_cell_text(value) for value in row] for row in sheet.iter_rows(values_only=True)]
    width = max(map(len, rows), default=0)
    return [row + [""] * (width - len(row)) for row in rows]


def _cell_text(value: object) -> str:
    text = "" if value is None else str(value)
    # A number cell is never ambiguous: a fourth decimal keeps 1.234 from passing for a thousand.
    return text + "0" if isinstance(value, float) and text[-4:-3] == "." and "e" not in text else text
