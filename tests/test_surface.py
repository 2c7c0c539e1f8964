"""All that a release offered to programs is still there. `frozen/surface-*.json` list it."""

import inspect
import json
from pathlib import Path

import pytest
import typer
import yaml

import tracediff
from tests.command import ROOT
from tests.golden.scenes import SCENES, play, write_inputs
from tracediff.cli.application import application
from tracediff.integrations import pytest_plugin
from tracediff.integrations.pytest_gate import TraceGate

RELEASES = sorted((Path(__file__).parent / "frozen").glob("surface-*.json"))


def command_lines(command, prefix="tracediff"):
    yield prefix
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for position, argument in enumerate(arguments):
        yield f"{prefix} argument {position}{'...' if argument.nargs < 0 else ''}"
    for option in command.params:
        if option.param_type_name == "option":
            takes = "" if option.is_flag else " VALUE..." if option.multiple else " VALUE"
            yield from (f"{prefix} {flag}{takes}" for flag in option.opts)
            if option.multiple:  # it can still be given once
                yield from (f"{prefix} {flag} VALUE" for flag in option.opts)
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from command_lines(subcommand, f"{prefix} {name}")


def schema_keys(schema, definitions, path):
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    yield from (f"{path} = {value}" for value in schema.get("enum", ()))
    for key, inner in schema.get("properties", {}).items():
        yield f"{path}.{key}"
        yield from schema_keys(inner, definitions, f"{path}.{key}")
    for inner in schema.get("anyOf", ()):
        yield from schema_keys(inner, definitions, path)
    if "items" in schema:
        yield from schema_keys(schema["items"], definitions, f"{path}[]")


def document_keys(value, path):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from document_keys(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from document_keys(inner, f"{path}[]")


def json_keys(folder):
    """From the schema where a document has one, else from a written sample."""
    for name in ("snapshot", "comparison", "policy"):
        schema = json.loads((ROOT / f"schemas/{name}.schema.json").read_text())
        yield from schema_keys(schema, schema["$defs"], name)
    write_inputs(folder)
    for name, (_, kinds) in SCENES.items():
        if "json" in kinds and not name.startswith(("snapshot", "compare")):
            yield from document_keys(json.loads(play(name, folder)[1]["json"].read_text()), name)


def parameters(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "" if parameter.kind == parameter.KEYWORD_ONLY else f" at {position}"
        yield f"{name}({parameter.name}{place})"  # an optional one can still be given
        if parameter.default is not parameter.empty:
            yield f"{name}({parameter.name}{place}, optional)"


def python_names():
    for name in tracediff.__all__:
        value = getattr(tracediff, name)
        yield name
        if inspect.isfunction(value) or value is tracediff.ReadOptions:
            yield from parameters(name, value)
    yield from parameters("trace_gate", TraceGate.__call__)
    parser = pytest.Parser(_ispytest=True)
    pytest_plugin.pytest_addoption(parser)
    yield from (f"pytest {option.names()[0]}" for option in parser.getgroup("tracediff").options)


def action_names():
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    for name, spec in action["inputs"].items():
        yield f"input {name}: required"  # a workflow that had to give it still can
        if not spec.get("required"):
            yield f"input {name}: {spec.get('default')}"
    yield from (f"output {name}" for name in action["outputs"])


def surface(folder):
    return {
        "commands": sorted(command_lines(typer.main.get_command(application()))),
        "json": sorted(set(json_keys(folder))),
        "python": sorted(python_names()),
        "action": sorted(action_names()),
    }


def test_nothing_that_was_released_is_gone(tmp_path):
    today = surface(tmp_path)
    assert RELEASES
    for release in RELEASES:
        for part, names in json.loads(release.read_text()).items():
            assert [name for name in names if name not in today[part]] == [], (release.name, part)
