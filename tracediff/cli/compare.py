"""`tracediff compare`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from tracediff.base.errors import UsageError
from tracediff.cli.options import (
    Everything,
    FailOn,
    Instances,
    Modules,
    Reports,
    SameDevice,
    Strict,
    Top,
    with_read_options,
    with_settings,
)
from tracediff.loading.ahead import Ahead
from tracediff.loading.inputs import stem
from tracediff.loading.options import ReadOptions
from tracediff.project.policy import Policy
from tracediff.snapshot.tables import Detail


@with_read_options
@with_settings
def command(
    context: Context,
    base: Annotated[
        Path, Argument(metavar="BASE", help="A trace, a snapshot, or a folder of ranks or runs.")
    ],
    new: Annotated[
        list[Path], Argument(metavar="NEW...", help="The same. With several, one table is drawn.")
    ],
    read: ReadOptions,
    settings: Policy,
    fail_on: FailOn = None,
    output: Reports = None,
    strict: Strict = False,
    require_same_device: SameDevice = False,
    names: Annotated[str | None, Option(metavar="A,B", help="What reports call the sides.")] = None,
    top: Top = None,
    everything: Everything = False,
    module: Modules = None,
    instance: Instances = None,
) -> int:
    """Explain how NEW differs from BASE, and fail on a regression.

    Exit codes: 0 pass, inconclusive or no gate; 1 regression; 2 bad input; 3 not comparable.
    """
    paths = [base, *new]
    policy = settings.overridden(
        fail_on=fail_on or (), strict=strict, require_same_device=require_same_device
    )
    labels = _side_names(paths, names)
    if len(new) > 1 and (fail_on or strict or require_same_device):
        raise UsageError(
            f"a gate takes two sides, and {len(paths)} were given; put the runs of one side in a folder"
        )
    if len(new) > 1 and (module or instance):
        raise UsageError(f"--module and --instance take two sides, and {len(paths)} were given")
    read = replace(read, detail=Detail.of(module or (), instance))
    ahead: Ahead = context.obj
    ahead.start(paths, read)
    from tracediff.cli.sides import Sides, compare_several, compare_two  # while the traces are read

    compare = compare_two if len(new) == 1 else compare_several
    return compare(Sides(paths, labels, read, ahead), policy, output, top, brief=not everything)


def _side_names(paths: list[Path], given: str | None) -> list[str]:
    if given is not None:
        names = [name.strip() for name in given.split(",")]
        if len(set(names)) != len(names) or len(names) != len(paths) or not all(names):
            raise UsageError(f"--names {given}: give {len(paths)} different names, with commas between them")
        return names
    for names in ([stem(path) for path in paths], [path.resolve().parent.name for path in paths]):
        if len(set(names)) == len(paths) and all(names):
            return names
    if len(paths) == 2:
        return ["base", "new"]
    return [f"{stem(path)} ({at})" for at, path in enumerate(paths, 1)]
