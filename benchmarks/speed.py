"""Times whole commands side by side in one run, and gives ratios.

python -m benchmarks.speed large TRACE... [--mb 1000]     snapshot against json.load and inflating
python -m benchmarks.speed scale TRACE [--mb 1000]        the same size and ten times it
python -m benchmarks.speed nsight EXPORT [--times 100]    snapshot against fetching the kernels and calls
python -m benchmarks.speed ascend TABLE [--times 400]     snapshot against a bare pass of csv.reader
python -m benchmarks.speed ranks TRACE [--ranks 64]       one rank, a few, and many
python -m benchmarks.speed small BASE NEW                 snapshot and compare, on small traces
"""

import argparse
import compileall
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from tabulate import tabulate

from benchmarks.repeat import repeat
from benchmarks.repeat_tables import CALLS, KERNELS, repeat_export, repeat_kernel_table

TRACEDIFF = [sys.executable, "-m", "tracediff"]
JSON_LOAD = "import gzip, json, os, sys; json.load(gzip.open(sys.argv[1])); os._exit(0)"
INFLATE = "import sys; from isal import igzip; f = igzip.open(sys.argv[1])\nwhile f.read(1 << 20): pass"
CSV_PASS = "import csv, sys\nfor row in csv.reader(open(sys.argv[1], newline='')): pass"
FETCH_ALL = f"""import os, sqlite3, sys
database = sqlite3.connect(sys.argv[1])
kernels = database.execute(
    "SELECT start, end, deviceId, streamId, correlationId, globalPid, demangledName, gridX, gridY, gridZ "
    "FROM {KERNELS}"
).fetchall()
calls = database.execute(
    "SELECT start, end, globalTid, correlationId, nameId, returnValue FROM {CALLS}"
).fetchall()
os._exit(0)"""


class Run(NamedTuple):
    seconds: float
    peak_mb: float


def start(command: list, folder: Path) -> psutil.Popen:
    arguments = list(map(str, command))
    return psutil.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def finish(process: psutil.Popen) -> None:
    message = process.communicate()[1]
    if process.returncode:
        sys.exit(f"{process.args} failed: {message}")


def seconds_of(command: list, folder: Path) -> float:
    started = time.perf_counter()
    finish(start(command, folder))
    return time.perf_counter() - started


def peak_mb_of(command: list, folder: Path) -> float:
    """Resident memory of all processes together; shared pages count once for each.

    Watching takes part of a core, so this is a run of its own that is not timed.
    """
    process, peak = start(command, folder), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.005)
    finish(process)
    return peak / 1e6


def fastest(commands: Sequence[list], folder: Path, repeats: int) -> list[float]:
    """The commands take turns, so that a slow minute of the machine meets them all."""
    rounds = [[seconds_of(command, folder) for command in commands] for _ in range(repeats)]
    return list(map(min, zip(*rounds, strict=True)))


def measured(commands: Sequence[list], folder: Path, repeats: int) -> list[Run]:
    peaks_mb = [peak_mb_of(command, folder) for command in commands]
    return list(map(Run, fastest(commands, folder, repeats), peaks_mb))


def snapshot(source: Path, *options: str) -> list:
    return [*TRACEDIFF, "snapshot", source, "-o", "out.json", *options]


def large(arguments: argparse.Namespace, folder: Path) -> list[dict]:
    rows = []
    for trace in arguments.traces:
        size, events = repeat(trace, path := folder / "large.json.gz", arguments.mb * 10**6)
        plain = [[sys.executable, "-c", code, path] for code in (JSON_LOAD, INFLATE)]
        ours, load, floor = measured([snapshot(path), *plain], folder, arguments.repeats)
        rows.append(
            {
                "trace": trace.name,
                "M events": events / 1e6,
                "snapshot s": ours.seconds,
                "json.load s": load.seconds,
                "times as fast": load.seconds / ours.seconds,
                "times inflating": ours.seconds / floor.seconds,
                "MB per GB": ours.peak_mb / (size / 1e9),
                "json.load MB per GB": load.peak_mb / (size / 1e9),
            }
        )
    return rows


def scale(arguments: argparse.Namespace, folder: Path) -> list[dict]:
    rows = []
    for trace in arguments.traces:
        costs = []
        for factor in (1, 10):
            _, events = repeat(trace, path := folder / "large.json.gz", factor * arguments.mb * 10**6)
            (ours,) = measured([snapshot(path)], folder, arguments.repeats)
            costs.append([figure / events for figure in ours])
        time_ratio, memory_ratio = (ten / one for one, ten in zip(*costs, strict=True))
        size_kb = (folder / "out.json").stat().st_size / 1e3
        rows.append(
            {
                "trace": trace.name,
                "time per event": time_ratio,
                "memory per event": memory_ratio,
                "snapshot KB": size_kb,
            }
        )
    return rows


def nsight(arguments: argparse.Namespace, folder: Path) -> list[dict]:
    rows = []
    for trace in arguments.traces:
        count = repeat_export(trace, path := folder / "large.sqlite", arguments.times or 100)
        rows.append({"trace": trace.name, **_against(FETCH_ALL, "fetchall", path, count, arguments.repeats)})
    return rows


def ascend(arguments: argparse.Namespace, folder: Path) -> list[dict]:
    rows = []
    for trace in arguments.traces:
        count = repeat_kernel_table(trace, path := folder / "kernel_details.csv", arguments.times or 400)
        rows.append({"trace": trace.name, **_against(CSV_PASS, "csv.reader", path, count, arguments.repeats)})
    return rows


def _against(code: str, name: str, path: Path, rows: int, repeats: int) -> dict:
    ours, plain = measured([snapshot(path), [sys.executable, "-c", code, path]], path.parent, repeats)
    size_mb = path.stat().st_size / 1e6
    return {
        "file MB": size_mb,
        "M rows": rows / 1e6,
        "snapshot s": ours.seconds,
        f"{name} s": plain.seconds,
        f"times {name}": ours.seconds / plain.seconds,
        "MB": ours.peak_mb,
        "times the file": ours.peak_mb / size_mb,
        f"{name} MB": plain.peak_mb,
    }


def ranks(arguments: argparse.Namespace, folder: Path) -> list[dict]:
    rows, first = [], None
    for count in (8, arguments.ranks):
        (job := folder / f"job{count}").mkdir()
        for rank in range(count):
            repeat(arguments.traces[0], job / f"rank{rank}.json.gz", 1, (rank, count))
        (ours,) = measured([snapshot(job)], folder, arguments.repeats)
        first = first or (ours.seconds / count, ours.peak_mb)
        rows.append(
            {
                "ranks": count,
                "s": ours.seconds,
                "MB": ours.peak_mb,
                "time per rank": ours.seconds / count / first[0],
                "memory": ours.peak_mb / first[1],
                "snapshot KB": (folder / "out.json").stat().st_size / 1e3,
            }
        )
    return rows


def small(arguments: argparse.Namespace, folder: Path) -> list[dict]:
    base, new = (trace.resolve() for trace in arguments.traces)
    for trace, name in ((base, "base.json"), (new, "new.json")):
        finish(start([*TRACEDIFF, "snapshot", trace, "-o", name], folder))
    compare = [*TRACEDIFF, "compare", "base.json", "new.json"]
    reports = [
        word for kind in ("json", "md", "xlsx", "html", "xml", "csv") for word in ("-o", f"diff.{kind}")
    ]
    commands = {
        "python, importing typer and pydantic": [
            sys.executable,
            "-c",
            "import typer; from pydantic import BaseModel",
        ],
        f"snapshot {base.name}": snapshot(base),
        "compare on traces, terminal": [*TRACEDIFF, "compare", base, new],
        "compare, terminal": compare,
        "compare, every report": compare + reports,
    }
    if arguments.against:
        commands["compare on traces, by the other program"] = [arguments.against, "compare", base, new]
    seconds = fastest(list(commands.values()), folder, 3 * arguments.repeats)
    return [
        {"command": name, "s": s, "times the first": s / seconds[0]}
        for name, s in zip(commands, seconds, strict=True)
    ]


if __name__ == "__main__":
    benchmarks = {function.__name__: function for function in (large, scale, nsight, ascend, ranks, small)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--mb", type=int, default=1000, help="of JSON")
    parser.add_argument("--times", type=int, help="that an export or a table is repeated")
    parser.add_argument("--ranks", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=3, help="the fastest counts")
    parser.add_argument("--against", type=Path, help="for `small`: the tracediff program of another version")
    parsed = parser.parse_args()
    # As an installed package is. Under PYTHONDONTWRITEBYTECODE a checkout would be compiled at every start.
    compileall.compile_dir(Path(__file__).parent.parent / "tracediff", quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        print(tabulate(benchmarks[parsed.benchmark](parsed, Path(scratch)), "keys", "github", floatfmt=".2f"))
