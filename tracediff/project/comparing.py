"""Two snapshots under a policy: aligned, judged and explained."""

import re

from tracediff.diff.aligned import Aligned
from tracediff.diff.build import build_diff
from tracediff.findings.choose import with_findings
from tracediff.gate.model import Check, Comparison, Finding
from tracediff.gate.verdict import judge
from tracediff.loading.reduce import collector_paused
from tracediff.project.policy import Policy
from tracediff.snapshot.core import Core, Warning
from tracediff.snapshot.edit import recategorized
from tracediff.snapshot.tables import Detail

_A_STEP = re.compile(r" a step\b")


def compare_snapshots(
    base: Core, new: Core, policy: Policy, names: tuple[str, str], detail: Detail | None = None
) -> Comparison:
    has_scoped_rules = any(each.gate.has_rules for each in policy.scoped)
    policy = policy.narrowed(new.device.name)
    with collector_paused():
        aligned = Aligned(recategorized(base, policy.rules), recategorized(new, policy.rules), policy.aliases)
        diff = build_diff(aligned, names, policy.devices, policy.gate.ignores, detail or Detail())
        result = with_findings(aligned, judge(aligned, diff, policy.gate), policy.gate.ignores)
    if has_scoped_rules and not policy.gate.has_rules:
        message = (
            f"Nothing was gated: each rule of the policy is for a named baseline, or for another device than "
            f"{new.device.name}. Add a general rule, or pass --fail-on."
        )
        result.notices.insert(0, Warning(code="no_rule_applies", message=message))
    if result.basis == "steps" and result.extent != "a step":
        _word_as_totals(result)
    return result


def _word_as_totals(result: Comparison) -> None:
    """Two tables of totals are judged as one step a side, but their times are of the whole run."""
    result.headline = _A_STEP.sub(" in all", result.headline)
    sayings: list[Check | Finding] = [*result.checks, *result.findings]
    for told in sayings:
        told.message = _A_STEP.sub(" in all", told.message)
