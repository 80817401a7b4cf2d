"""The help and the manual name only commands, options, files and headings that exist."""

import re

import click
import pytest

from tests.harness import ROOT
from tests.manual import COMMANDS, PAGES, blocks, parse, reference

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_that_parses(name):
    text = COMMANDS[name].get_help(click.Context(COMMANDS[name], info_name=name))
    examples = re.findall(
        rf"^ .*?\b({name}\b[^<>|\n]*)", re.split("Examples?:", text)[1].split("\n\n")[0], re.MULTILINE
    )
    assert examples
    for example in examples:
        parse(example)


def test_the_reference_is_current():
    assert (ROOT / "docs/reference.md").read_text() == "\n".join(reference()), "run `make reference`"


def test_examples_that_cannot_be_run_here_parse():
    lines = [re.sub(r" #.*", "", text) for page in PAGES for text in blocks(page, "shell")]
    examples = re.findall(r"(?<![\w/.=-])dibs [a-z][^<>|&;\n]*", "".join(lines))
    assert len(examples) > 10
    for example in examples:
        parse(example)


def test_commands_in_running_text_have_their_options():
    mentions = [text for page in PAGES for text in re.findall(r"`(?:sudo )?(dibs [a-z][^`|]*)`", page.read_text())]
    assert len(mentions) > 100
    for text in mentions:
        words = text.partition(" -- ")[0].split()
        command = COMMANDS.get(" ".join(words[:3])) or COMMANDS[" ".join(words[:2])]
        known = {name for param in command.params for name in (*param.opts, *param.secondary_opts)}
        assert command.ignore_unknown_options or {*re.findall(r"--[a-z-]+", " ".join(words))} <= known, text


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], path


def test_the_readme_leads_to_every_page():
    linked = re.findall(r"\(docs/(\w+\.md)\)", (ROOT / "README.md").read_text())
    assert {*linked} == {page.name for page in ROOT.glob("docs/*.md")}
