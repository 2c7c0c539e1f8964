"""Tells a snapshot file from any other, without the models that take long to import."""

import re

_AS_WRITTEN = re.compile(rb'\s*\{\s*"schema_version"\s*:\s*\d+\s*,\s*"device"')
_OTHER_DOCUMENT = re.compile(rb'"(traceEvents|ph|verdict|document|rocprofiler-sdk-tool)"\s*:')
_RECOGNISED = re.compile(
    rb'\s*\{.*?"(schema_version|flops_per_call|module_types|squares_ns2|rated_us)"\s*:', re.S
)


def is_snapshot(head: bytes) -> bool:
    """From a file's first bytes, in any order of keys. Traces and comparisons are none."""
    return bool(_AS_WRITTEN.match(head) or (_RECOGNISED.match(head) and not _OTHER_DOCUMENT.search(head)))
