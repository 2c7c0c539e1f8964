"""A file as a stream of plain bytes, whatever it was compressed or encoded with."""

import codecs
import io
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tracediff.base.errors import FileError
from tracediff.base.files import text_encoding, unreadable

BLOCK_BYTES = 1 << 20
HEAD_BYTES = 1 << 16
# Real traces are up to 10 GB and inflate 10 to 30 times; a gzip bomb inflates 1,000 times.
MAX_BYTES = 500 << 30
MAX_INFLATION = 200
INFLATION_CHECKED_FROM = 32 << 20
USUAL_INFLATION = 16  # so that one read makes about one block, with no small block left over

SQLITE_MAGIC = b"SQLite format 3\0"
ZIP_MAGIC = b"PK\x03\x04"
_GZIP = b"\x1f\x8b"
_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")  # pzstd starts with a skippable frame


class TruncatedError(FileError):
    def __init__(self, path: str, cause: str, remedy: str = "") -> None:
        super().__init__(path, cause, remedy or "record it again, or pass --salvage to read what is whole")


@dataclass
class OtherFormat(Exception):
    """Raised by a reader that finds, past the head of a file, that another module must read it."""

    module: str


@dataclass
class Source:
    """One input file. It can be read any number of times."""

    path: Path
    label: str  # what messages call it
    jobs: int = 1
    salvage: bool = False
    model: str | None = None  # the performance model to take from a simulator's trace
    on_progress: Callable[[int], None] | None = None  # called with each count of file bytes read

    def error(self, cause: str, remedy: str) -> FileError:
        return FileError(self.label, cause, remedy)

    @contextmanager
    def nesting_checked(self) -> Iterator[None]:
        """The JSON decoders recurse, and stop at Python's own limit."""
        try:
            yield
        except RecursionError as error:
            cause = "its brackets nest hundreds deep, which no profiler's output does"
            raise self.error(cause, "pass the profiler's own file") from error

    @cached_property
    def head(self) -> bytes:
        """The start of the content, decompressed, and in UTF-8 without a BOM if it is Unicode text."""
        head = b""
        try:
            with closing(self._utf8(self._plain(HEAD_BYTES, None))) as blocks:
                for block in blocks:
                    head += block
                    if len(head) >= HEAD_BYTES:
                        break
        except TruncatedError as error:
            if not head.strip():
                raise self.error(error.cause, "record or copy it again") from error
        return head

    def raw_blocks(self, *, large: bool = False) -> Iterator[bytes]:
        """The decompressed content. Raises TruncatedError after the last block that is whole."""
        return self._plain(BLOCK_BYTES * (2 if large else 1), self.on_progress)

    def text_blocks(self, *, large: bool = False) -> Iterator[bytes]:
        """As `raw_blocks`, with UTF-16 turned into UTF-8 and no BOM."""
        return self._utf8(self.raw_blocks(large=large))

    def _plain(self, size: int, on_progress: Callable[[int], None] | None) -> Iterator[bytes]:
        try:
            with self.path.open("rb") as file:
                produced = consumed = 0
                for block in self._inflate(file, size):
                    produced += len(block)
                    if on_progress:
                        on_progress(file.tell() - consumed)
                    consumed = file.tell()
                    self._check_size(produced, consumed)
                    yield block
        except OSError as error:
            raise unreadable(self.label, error) from error

    def _check_size(self, produced: int, consumed: int) -> None:
        if produced > MAX_BYTES:
            raise self.error(f"holds over {MAX_BYTES >> 30} GB", "record fewer steps")
        if produced > max(INFLATION_CHECKED_FROM, MAX_INFLATION * consumed):
            raise self.error(
                f"inflates to over {MAX_INFLATION} times its size, which no profiler's output does",
                "if it is a real trace, decompress it first",
            )

    def _inflate(self, file: io.BufferedReader, size: int) -> Iterator[bytes]:
        magic = file.peek(4)[:4]
        if magic.startswith(_GZIP):
            return self._gunzip(file, size)
        if magic in _ZSTD:
            return self._unzstd(file, size)
        return iter(lambda: file.read(size), b"")

    def _gunzip(self, file: io.BufferedReader, size: int) -> Iterator[bytes]:
        from isal import igzip_lib

        data = b""
        # Members may follow one another, and tape-style zero padding may follow the last.
        while data := (data or file.read(HEAD_BYTES)):
            if not (data := data.lstrip(b"\0")):
                continue
            member = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)
            while not member.eof:
                at_end = member.needs_input and not (data := data or file.read(size // USUAL_INFLATION + 1))
                try:
                    block = member.decompress(data, size)
                except igzip_lib.error as error:  # type: ignore[misc]
                    raise TruncatedError(self.label, f"the gzip stream is damaged ({error})") from error
                data = b""
                if block:  # older versions of isal ask for input while they still hold output
                    yield block
                elif at_end and not member.eof:
                    raise TruncatedError(self.label, "the gzip stream is truncated")
            data = member.unused_data

    def _unzstd(self, file: io.BufferedReader, size: int) -> Iterator[bytes]:
        import zstandard

        # This decoder cannot cap its output, so it is fed little: 1 KB inflates to 32 MB at most.
        frame, pending, inside = zstandard.ZstdDecompressor().decompressobj(), bytearray(), False
        data = b""
        while data := (data or file.read(1024)):
            try:
                pending += frame.decompress(data)
            except zstandard.ZstdError as error:
                yield bytes(pending)
                raise TruncatedError(self.label, f"the zstd stream is damaged ({error})") from error
            data, inside = b"", not frame.eof
            if frame.eof:
                data, frame = frame.unused_data, zstandard.ZstdDecompressor().decompressobj()
            if len(pending) >= size:
                yield from (bytes(pending[at : at + size]) for at in range(0, len(pending), size))
                pending.clear()
        yield bytes(pending)
        if inside:
            raise TruncatedError(self.label, "the zstd stream is truncated")

    @staticmethod
    def _utf8(blocks: Iterator[bytes]) -> Generator[bytes, None, None]:
        first = b""
        while len(first) < 4 and (block := next(blocks, None)) is not None:
            first += block
        encoding = text_encoding(first)
        if encoding == "utf-8-sig":
            yield first.removeprefix(codecs.BOM_UTF8)
            yield from blocks
            return
        decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
        yield decoder.decode(first).encode()
        for block in blocks:
            yield decoder.decode(block).encode()
