"""The manual's examples work, and its links lead somewhere."""

import doctest
import importlib
import json
import re
import shlex
from pathlib import Path

import click
import msgspec
import pytest

from stream_nb import Classifier
from stream_nb.cli.main import cli
from stream_nb.messages.prediction import Prediction
from stream_nb.settings import Settings, load_settings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(language, pages=PAGES):
    found = [(page, re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)) for page in pages]
    return [pytest.param(block, id=f"{page.stem}-{n}") for page, blocks in found for n, block in enumerate(blocks)]


def loaded(toml, tmp_path):
    (tmp_path / "settings.toml").write_text(toml)
    return load_settings(tmp_path / "settings.toml", {})


@pytest.mark.parametrize("code", examples("python"))
def test_python_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "assert " in code
    exec(code, {})


@pytest.mark.parametrize("toml", examples("toml"))
def test_settings_load(toml, tmp_path):
    is_the_list_of_defaults = "late_wait" in toml
    assert (loaded(toml, tmp_path) == Settings()) == is_the_list_of_defaults


@pytest.mark.parametrize("text", examples("json", [ROOT / "README.md", ROOT / "docs" / "messages.md"]))
def test_messages_are_valid(text):
    for message in map(json.loads, text.splitlines()):
        if "status" in message:
            assert msgspec.convert(message, Prediction).label in message["probabilities"]
        else:
            assert Classifier().learn({"label": "any", "text": "", **message}) == [message["id"]]


@pytest.mark.parametrize("script", [example for example in examples("sh") if "stream-nb " in example.values[0]])
def test_commands_exist_with_their_options(script):
    for line in re.findall(r"^(?:deploy/run )?stream-nb (.*)", script, re.M):
        name, *arguments = shlex.split(line, comments=True)
        command = cli.commands[name]
        _, unused, _ = command.make_parser(click.Context(command)).parse_args(arguments)
        assert not unused


def test_the_commands_for_labels_and_recovery_run(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    site = site()
    site.start_worker()
    site.learn([{"id": "c1", "text": "a", "label": "x"}, {"text": "b", "label": "y"}])
    site.learn([{"text": "c", "label": "y", "source": "mallory"}, {"text": "d", "label": "y", "author": "u7"}])
    for example in examples("sh", [ROOT / "docs" / "labels.md", ROOT / "docs" / "recovery.md"]):
        for line in example.values[0].splitlines():
            site.run(*shlex.split(line)[1:])
    assert site.documents() == Classifier.load("model.snb").documents == {"y": 1}


@pytest.mark.parametrize(
    "source", [p for p in sorted(ROOT.glob("stream_nb/**/*.py")) if "    >>> " in p.read_text()], ids=lambda p: p.stem
)
def test_docstring_examples(source):
    results = doctest.testmod(importlib.import_module(".".join(source.relative_to(ROOT).with_suffix("").parts)))
    assert results.attempted
    assert not results.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
