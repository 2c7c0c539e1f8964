"""What `tracediff compare` does once its arguments are checked."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from tracediff import api
from tracediff.cli.limits import tell_bare_limits
from tracediff.cli.output import Reading, tell
from tracediff.cli.publish import Publisher
from tracediff.gate.model import Comparison
from tracediff.gate.rules import Gate
from tracediff.kernels.categories import rule_tables
from tracediff.kernels.peaks import known_devices
from tracediff.loading.ahead import Ahead
from tracediff.loading.options import ReadOptions
from tracediff.project.policy import Policy
from tracediff.snapshot.core import Core
from tracediff.snapshot.records import build_validators


class Sides(NamedTuple):
    paths: list[Path]
    names: list[str]
    options: ReadOptions
    ahead: Ahead

    def load(self) -> list[Core]:
        if self.ahead.is_reading:
            _prepare()
        return [api.read(path, self.options, Reading(), self.ahead) for path in self.paths]


def _prepare() -> None:
    """What a comparison would otherwise set up on first use."""
    import_module("tracediff.project.comparing")
    import_module("tracediff.reports.compare.brief")
    build_validators(import_module("tracediff.diff.model"))
    known_devices()
    rule_tables()


def compare_two(
    sides: Sides, policy: Policy, outputs: list[Path] | None, top: int | None, *, brief: bool
) -> int:
    publisher = Publisher(Comparison, outputs, sides.paths)
    if policy.path:
        gates = policy.gate.has_rules or any(each.gate.has_rules for each in policy.scoped)
        tell(f"using the policy in {policy.path}{'' if gates else ', which gates nothing'}")
    tell_bare_limits(policy.gate)
    (base, new), names, detail = sides.load(), (sides.names[0], sides.names[1]), sides.options.detail
    comparison = api.compare(
        base, new, policy=policy, names=names, modules=detail.types, instance=detail.instance
    )
    publisher.publish(comparison, top, brief=brief)
    return comparison.exit_code


def compare_several(
    sides: Sides, policy: Policy, outputs: list[Path] | None, top: int | None, *, brief: bool
) -> int:
    from tracediff.diff.several import Several, side_by_side

    publisher = Publisher(Several, outputs, sides.paths)
    first, *others = sides.load()
    ungated = replace(policy, gate=Gate(), scoped=())
    comparisons = [
        api.compare(first, other, policy=ungated, names=(sides.names[0], name))
        for other, name in zip(others, sides.names[1:], strict=True)
    ]
    publisher.publish(side_by_side(comparisons), top, brief=brief)
    return 0
