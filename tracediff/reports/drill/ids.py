"""The ids of places. They stand in links that people keep, so they come from names and not from order."""

from collections.abc import Sequence
from zlib import crc32

from tracediff.base.terms import Job
from tracediff.diff.terms import WHOLE_STEP
from tracediff.reports.document import Fact, Place, Tile

ALL_KERNELS = "kernels"  # the place that holds all work


def module_id(path: str) -> str:
    return ALL_KERNELS if path in ("", WHOLE_STEP) else f"module:{path}"


def role_id(phase: str, job: Job) -> str:
    return f"role:{phase}/{job}"


def part_id(phase: str, part: str) -> str:
    return f"part:{phase}/{part}"


def category_id(name: str) -> str:
    return f"category:{name}"


def reason_id(reason: str) -> str:
    return f"reason:{reason}"


def digest_id(kind: str, *names: object) -> str:
    """For what has too long a name to stand in a link."""
    return f"{kind}:{crc32(repr(names).encode()):08x}"


def kernel_id(name: str) -> str:
    return digest_id("kernel", name)


def op_id(name: str) -> str:
    return f"op:{name}"


def module_place(path: str, tiles: list[Tile], facts: Sequence[Fact] = ()) -> Place:
    above, _, name = path.rpartition("/")
    return Place(module_id(path), "Module", name, [module_id(above)], tiles, facts)
