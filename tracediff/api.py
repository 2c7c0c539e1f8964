"""The Python API, which the CLI uses too. Import these names from `tracediff` itself."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tracediff.base.errors import UsageError, system_errors
from tracediff.base.files import write_atomically
from tracediff.kernels.categories import Rules
from tracediff.loading.ahead import Ahead
from tracediff.loading.gather import Listener, gather
from tracediff.loading.options import ReadOptions
from tracediff.loading.reduce import collector_paused
from tracediff.project.policy import Policy, find_policy, load_policy
from tracediff.query.detail import check_detail
from tracediff.query.views import with_views
from tracediff.snapshot.core import Core
from tracediff.snapshot.edit import recategorized
from tracediff.snapshot.model import Snapshot
from tracediff.snapshot.records import Result
from tracediff.snapshot.tables import Detail

# What only some functions need is imported in them, since start-up is most of a small job's time.
if TYPE_CHECKING:
    from tracediff.gate.model import Comparison
    from tracediff.studies.analysis.model import Analysis
    from tracediff.studies.history_model import Histories, History
    from tracediff.studies.noise import Noise

PathLike = str | os.PathLike[str]


def _paths(inputs: PathLike | Iterable[PathLike]) -> list[Path]:
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else [Path(each) for each in inputs]
    if not paths:
        raise UsageError("no input was given; name a trace, a snapshot or a folder")
    return paths


def _optional(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def _rules(fail_on: str | Iterable[str]) -> list[str]:
    return [fail_on] if isinstance(fail_on, str) else list(fail_on)


@system_errors()
def read(
    inputs: PathLike | Iterable[PathLike],
    options: ReadOptions,
    listener: Listener | None = None,
    ahead: Ahead | None = None,
) -> Core:
    """As `load`, without deriving the views. `analyze` and `compare` take the result too."""
    paths = _paths(inputs)
    if options.model_config:
        from tracediff.loading.model_config.fit import with_model
        from tracediff.loading.model_config.settings import read_settings

        model = read_settings(Path(options.model_config))  # before a long read
    core = recategorized(gather(paths, options, listener, ahead=ahead), Rules())
    if options.model_config:
        core = with_model(core, model, options.tp)
    core.labels = dict(sorted(core.labels.items()))
    return core


def load(
    inputs: PathLike | Iterable[PathLike],
    options: ReadOptions | None = None,
    *,
    labels: Mapping[str, str] | None = None,
    listener: Listener | None = None,
) -> Snapshot:
    """One snapshot of traces in any supported format, snapshots, or folders of them."""
    core = read(inputs, options or ReadOptions(), listener)
    snapshot = core if isinstance(core, Snapshot) else with_views(core)
    snapshot.labels = dict(sorted({**snapshot.labels, **(labels or {})}.items()))
    return snapshot


def save(snapshot: Result, path: PathLike) -> None:
    """Write a snapshot, or any other result as the report that the name's ending chooses, as `-o` does.

    Afterwards the file is whole, or as it was.
    """
    from tracediff.reports import formats

    write_atomically(Path(path), formats.file_content(snapshot, Path(path).name))


def _policy(given: Policy | PathLike | None) -> Policy:
    if isinstance(given, Policy):
        return given
    return Policy() if given is None else load_policy(Path(given))


def _project_policy(given: Policy | PathLike | None) -> Policy:
    return find_policy(Path()) if given is None else _policy(given)


def compare(
    base: Core | PathLike,
    new: Core | PathLike,
    *,
    fail_on: str | Iterable[str] = (),
    strict: bool = False,
    require_same_device: bool = False,
    policy: Policy | PathLike | None = None,
    names: tuple[str, str] = ("base", "new"),
    modules: str | Iterable[str] = (),
    instance: int | Iterable[int] | None = None,
) -> "Comparison":
    """Explain the difference, and gate it if there are rules. No policy file is looked for unless named.

    `modules` and `instance` choose the calls that are given kernel by kernel.
    """
    from tracediff.project.comparing import compare_snapshots

    detail = Detail.of(modules, instance)
    policy = _policy(policy)
    policy = policy.overridden(
        fail_on=_rules(fail_on), strict=strict, require_same_device=require_same_device
    )
    options = ReadOptions(detail=detail)
    old, now = (side if isinstance(side, Core) else read(side, options) for side in (base, new))
    check_detail([old, now], detail)
    return compare_snapshots(old, now, policy, names, detail)


def check(
    name: str,
    inputs: Snapshot | PathLike | Iterable[PathLike],
    options: ReadOptions | None = None,
    *,
    fail_on: str | Iterable[str] = (),
    strict: bool = False,
    ref: str | None = None,
    baselines: PathLike | None = None,
    policy: Policy | PathLike | None = None,
    categories: PathLike | None = None,
    listener: Listener | None = None,
) -> "Comparison":
    """Gate the inputs against the baseline `name` for their device, under the project's policy.

    With `ref`, baseline and policy are read as of that commit. Raises `NoBaselineError` if there is none.
    """
    from tracediff.project.baselines import checked_name, default_folder
    from tracediff.project.checking import Checker, update_command
    from tracediff.project.git import Repository

    name, options = checked_name(name), options or ReadOptions()
    revision = None if ref is None else Repository.around(Path()).at(ref)
    if isinstance(policy, Policy):
        checker = Checker(policy, revision)
    else:
        checker = Checker.of_project(Path(), _optional(policy), revision)
    checker.policy = checker.policy.overridden(
        fail_on=_rules(fail_on), strict=strict, categories=_optional(categories)
    )
    if listener:
        used = [f"using the policy in {checker.policy.path}"] if checker.policy.path else []
        for message in used + checker.policy.gate.bare_limits():
            listener.note(message)
    if isinstance(inputs, Snapshot):
        paths, new = [Path("INPUT")], inputs
    else:
        paths = _paths(inputs)
        new = load(paths, options, listener=listener)
    folder = _optional(baselines)
    how_to_make = update_command(name, paths, options, folder)
    return checker.check(folder or default_folder(Path()), name, new, how_to_make)


def noise(
    runs: PathLike | Iterable[PathLike],
    options: ReadOptions | None = None,
    *,
    fail_on: str | Iterable[str] = (),
    baseline: str | None = None,
    policy: Policy | PathLike | None = None,
    listener: Listener | None = None,
) -> "Noise":
    """How much runs of unchanged code differ, and limits above that for the policy's rules and `fail_on`."""
    from tracediff.project.baselines import checked_name
    from tracediff.project.noise import noise_of

    policy = _project_policy(policy).overridden(fail_on=_rules(fail_on))
    name = None if baseline is None else checked_name(baseline)
    return noise_of(_paths(runs), options or ReadOptions(), policy, name, listener)


def history(
    sources: PathLike | Iterable[PathLike] = (),
    *,
    last: int | None = None,
    baselines: PathLike | None = None,
    policy: Policy | PathLike | None = None,
) -> "History | Histories":
    """The trend of a baseline in git, or of snapshots that are given oldest first.

    With no source, or a name that has several devices, the result has a history for each baseline.
    """
    from tracediff.project import histories
    from tracediff.project.baselines import Baselines, default_folder

    if last is not None and last < 2:
        raise UsageError(f"last is {last}, and a history takes two or more versions")
    given = [sources] if isinstance(sources, str | os.PathLike) else sources
    folder = Baselines(_optional(baselines) or default_folder(Path()))
    files, are_baselines = histories.chosen_files([Path(each) for each in given], folder)
    policy = _project_policy(policy)
    last = last or (histories.LAST_OF_SEVERAL if are_baselines else histories.LAST)
    if are_baselines:
        return histories.of_baselines(files, policy, last)
    if len(files) == 1:
        return histories.of_baseline(files[0], policy, last)
    return histories.of_files(files[-last:], policy, load)


def analyze(
    source: Core | PathLike,
    *,
    modules: str | Iterable[str] = (),
    instance: int | Iterable[int] | None = None,
    max_details: int | None = None,
    policy: Policy | PathLike | None = None,
    name: str = "snapshot",
) -> "Analysis":
    """Every table that `show` draws. `modules` and `instance` choose the calls given kernel by kernel."""
    from tracediff.studies.analysis import build as analysis

    policy = _policy(policy)
    detail = Detail.of(modules, instance)
    if not isinstance(source, Core):
        source = read(source, ReadOptions(detail=detail))
    with collector_paused():
        return analysis.analyze(
            with_views(recategorized(source, policy.rules), policy.devices),
            name,
            devices=policy.devices,
            modules=detail.types,
            instance=detail.instance,
            max_details=analysis.MAX_DETAILS if max_details is None else max_details,
        )
