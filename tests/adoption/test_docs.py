"""What can be checked of the docs with no cluster."""

import re
import runpy
import shlex
from urllib.parse import unquote

import pytest
import typer
from adoption.pages import PAGES, blocks, prose
from adoption.shell import ROOT

from kube_rehearsal.cli.commands import app
from kube_rehearsal.model.outcomes import EFFECT_MEANINGS, KINDS
from kube_rehearsal.model.result import Effect
from kube_rehearsal.run.settings_file import read_settings

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
_CODE = re.compile(r"`([^`]+)`")
_COMMAND = re.compile(r"(?:^|[|;&] |dev\.py )rehearse (.*)|^docker run .* kube-rehearsal (.*)", re.MULTILINE)
_TABLES = re.compile(r"^\[+(upgrade|workload|accept)\b|^format = ", re.MULTILINE)


def arguments_in(text):
    for found in _COMMAND.finditer(text.replace("\\\n", " ")):
        words = shlex.split(found[1] or found[2], comments=True)
        yield words[
            : next((index for index, word in enumerate(words) if word in ["|", ">", "&&", ";"]), None)
        ]


def fault_in(arguments, *, whole):
    """A command that is only named in a sentence need not be whole, nor its values real."""
    command, rest = typer.main.get_command(app), list(arguments)
    while hasattr(command, "commands") and rest and not rest[0].startswith("-"):
        if (command := command.commands.get(rest.pop(0))) is None:
            return "no such command"
    options = {flag: each for each in command.params for flag in each.opts}
    for flag, value in zip(rest, [*rest[1:], "NAME"], strict=False):
        if re.match(r"--?[a-z]", flag) and flag != "--help" and flag.partition("=")[0] not in options:
            return f"no flag {flag}"
        names = flag in ("--provider", "--strategy", "--engine", "--ci") and not value.isupper()
        if names and value not in [
            each.value for each in options[flag].shell_complete(typer.Context(command), "")
        ]:
            return f"{flag} takes no {value}"
    if whole and not hasattr(command, "commands") and "--help" not in rest:
        try:
            command.make_context("rehearse", rest)
        except Exception as error:  # Typer exports no base of its usage errors.
            return repr(error)
    return None


@each_page
def test_its_commands_parse(page):
    shown = [each for block in blocks(page) if block.language == "sh" for each in arguments_in(block.text)]
    named = [each for code in _CODE.findall(prose(page)) for each in arguments_in(" ".join(code.split()))]
    faults = [(each, fault_in(each, whole=each in shown)) for each in shown + named]
    assert [each for each in faults if each[1]] == []


@pytest.mark.parametrize(
    "line",
    [
        "rehearse upgrad a.yaml",
        "kubectl get nodes | rehearse upgrade - --too 1.31",
        "python3 dev.py rehearse upgrade a.yaml --provider ekz",
        "rehearse upgrade a.yaml --orders many",
        "rehearse image build  # no version",
    ],
)
def test_a_wrong_command_would_be_found(line):
    [arguments] = arguments_in(line)
    assert fault_in(arguments, whole=True)


def test_every_rehearsal_toml_is_read(tmp_path):
    texts = [each.text for page in PAGES for each in blocks(page) if each.language == "toml"]
    texts = list(filter(_TABLES.search, texts))
    assert len(texts) >= 3
    for text in texts:
        (tmp_path / "rehearsal.toml").write_text(text)
        read_settings(tmp_path / "rehearsal.toml")


def anchors(page):
    """As GitHub makes them."""
    found = []
    for heading in re.findall(r"^#+ (.+)", prose(page), re.MULTILINE):
        anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        found.append(anchor if anchor not in found else f"{anchor}-1")
    return found


@each_page
def test_its_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)\)", _CODE.sub("code", prose(page))):
        name, _, anchor = unquote(link).partition("#")
        target = page.parent / name if name else page
        if "://" not in link and (not target.exists() or (anchor and anchor not in anchors(target))):
            broken.append(link)
    assert broken == []


def test_the_generated_tables_are_current():
    tool = runpy.run_path(str(ROOT / "tools/reference.py"))
    texts = {page.name: page.read_text() for page in PAGES}
    assert sorted(tool["BLOCK"].findall("\n".join(texts.values()))) == sorted(tool["TABLES"])
    stale = [name for name, text in texts.items() if tool["with_current_tables"](text) != text]
    assert stale == [], "run tools/reference.py"


def test_every_effect_has_a_meaning():
    assert [each for each in Effect if each not in EFFECT_MEANINGS and not KINDS.get(each)] == []


def test_the_readme_links_to_every_page():
    readme, *pages = PAGES
    assert [each for each in pages if f"({each.relative_to(ROOT)})" not in readme.read_text()] == []
