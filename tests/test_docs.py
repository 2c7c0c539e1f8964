"""The manual's links lead somewhere, its flags exist, and its examples print what it shows."""

import doctest
import re
import shlex
import subprocess
import sys

import pytest
import typer

from tests.command import ROOT, cli
from tests.readme import command_blocks
from tests.test_surface import command_lines
from tracediff.cli.application import application

PAGES = [ROOT / "README.md", ROOT / "baselines/README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")
COLUMNS = "110"  # the width at which the examples were printed
# Other programs' flags that the manual names outside a command line.
FOREIGN_FLAGS = {
    "--cuda-graph-trace",  # nsys
    "--hip-runtime-trace",  # rocprofv3
    "--enable-profile-cuda-graph",  # SGLang
    "--disable-cuda-graph",
    "--disable-decode-cuda-graph",
    "--disable-prefill-cuda-graph",
    "--profiler-config",  # vLLM
    "--enforce-eager",
    "--xla_gpu_enable_command_buffer",
}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def read(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return CODE_BLOCK.sub("", read(page))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_every_relative_link_resolves(page):
    assert [link for link in relative_links(page) if not resolves(link, page)] == []


def test_the_readme_lists_every_page():
    pages = {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")}
    assert pages - set(relative_links(ROOT / "README.md")) == set()


def test_every_page_that_a_message_names_exists():
    named = {
        name for path in ROOT.glob("tracediff/**/*.py") for name in re.findall(r"docs/\S+\.md", read(path))
    }
    assert named and all((ROOT / name).is_file() for name in named)


@pytest.fixture(scope="module")
def flags():
    """By command, such as `tracediff baseline update`."""
    by_command = {}
    for line in command_lines(typer.main.get_command(application())):
        command = re.split(r" -| argument", line)[0]
        by_command.setdefault(command, {"--help"}).update(FLAG.findall(line))
    return by_command


@pytest.fixture(scope="module")
def flags_of_scripts():
    paths = [
        path
        for folder in ("benchmarks", "examples", "fuzz", "scripts")
        for path in ROOT.glob(f"{folder}/*.py")
    ]
    paths.append(ROOT / "tracediff/integrations/pytest_plugin.py")
    return {flag for path in paths for flag in re.findall(r'"(--[\w-]+)"', read(path))}


def code_spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


@each_page
def test_every_flag_in_the_text_exists(page, flags, flags_of_scripts):
    spans = [span for span in code_spans(page) if not span.startswith("nsys ")]
    named = {flag for span in spans for flag in FLAG.findall(span)}
    assert named - FOREIGN_FLAGS - flags_of_scripts - set().union(*flags.values()) == set()


@each_page
def test_every_command_takes_the_flags_that_it_is_shown_with(page, flags):
    blocks = [text.replace("\\\n", " ") for _, text in CODE_BLOCK.findall(read(page))]
    for line in [*code_spans(page), *"\n".join(blocks).splitlines()]:
        if call := re.match(r"[\s$-]*(?:\w+=\S+ )?(tracediff (?:baseline )?\w+)(.*)", line):
            own_words = re.sub(r"'[^']*'", "", call[2]).partition(" -- ")[0]
            assert set(FLAG.findall(own_words)) <= flags[call[1]], line


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """What the examples read in a clone, after `make demo`."""
    folder = tmp_path_factory.mktemp("clone")
    (folder / "baselines").symlink_to(ROOT / "baselines")
    make_traces = [sys.executable, ROOT / "examples/make_traces.py", folder / "build/demo"]
    subprocess.run(make_traces, check=True, capture_output=True)
    return folder


def assert_shows(output, shown):
    """`...` stands for what the page leaves out. Line breaks and the widths of columns may differ."""
    rest = " ".join(output.split())
    for part in shown.split("..."):
        words = " ".join(part.split())
        assert words in rest, output
        rest = rest[rest.index(words) + len(words) :]


def examples():
    """Those whose inputs are in a clone."""
    example = re.compile(r"(?:\$ cd (\S+)\n)?\$ tracediff (.*)\n((?s:.*))")
    for page in PAGES:
        for language, text in CODE_BLOCK.findall(read(page)):
            if language == "console" and (match := example.fullmatch(text)):
                folder, arguments, shown = match.groups("")
                if folder or "build/demo/" in arguments or "baselines/" in arguments:
                    yield pytest.param(folder, arguments, shown, id=page.stem)


@pytest.mark.parametrize(("folder", "arguments", "shown"), list(examples()))
def test_an_example_prints_what_the_page_shows(clone, folder, arguments, shown):
    done = cli(*shlex.split(arguments), cwd=clone / folder, env={"COLUMNS": COLUMNS})
    assert_shows(done.stdout, shown)


def test_the_readme_opens_with_a_real_finding(clone):
    readme = read(ROOT / "README.md")
    _, *arguments = shlex.split(command_blocks(readme)[0][-1], comments=True)
    shown = next(text for language, text in CODE_BLOCK.findall(readme) if language == "text")
    assert "finding" in shown
    assert_shows(cli(*arguments, cwd=clone, env={"COLUMNS": COLUMNS}).stdout, shown)


def test_the_python_example_gives_what_the_page_shows(clone, monkeypatch):
    monkeypatch.chdir(clone)
    result = doctest.testfile(str(ROOT / "docs/python.md"), module_relative=False, encoding="utf-8")
    assert result.attempted and not result.failed
