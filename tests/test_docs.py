"""The documentation stays true: examples run, public names are described, and links lead somewhere."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import wgtensor as wg
import wgtensor.nn.functional as F
from scripts.reference import MODULES as PUBLIC_MODULES
from wgtensor import nn, optim

ROOT = Path(__file__).parents[1]
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "wgtensor").rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


class Finder(doctest.DocTestFinder):
    def _from_module(self, module, target):
        """Public names give their public module as their home, so this goes by where their text is."""
        if inspect.isclass(target):
            return bool(re.search(rf"class {target.__name__}\b", inspect.getsource(module)))
        if inspect.isfunction(function := inspect.unwrap(target)):
            return function.__globals__ is vars(module)
        return super()._from_module(module, target)


@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_docstring_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {"wg": wg, "np": np, "nn": nn, "F": F, "optim": optim}
    module, runner, report = importlib.import_module(name), doctest.DocTestRunner(verbose=False), []
    tests = Finder().find(module, globs=scope)
    for test in tests:
        runner.run(test, out=report.append)
    assert not report, "".join(report)
    assert sum(len(test.examples) for test in tests) == inspect.getsource(module).count(">>> "), "some were not found"


def test_the_quickstart_lists_every_example():
    listed = re.findall(r"\(\.\./examples/(.+?)\)", (ROOT / "docs" / "quickstart.md").read_text("utf-8"))
    assert sorted(listed) == sorted(path.name for path in (ROOT / "examples").glob("*.py"))


@pytest.mark.parametrize("name", PUBLIC_MODULES)
def test_public_names_have_docstrings(name):
    module = importlib.import_module(name)
    public = {each: getattr(module, each) for each in module.__all__}
    assert not [each for each, target in public.items() if callable(target) and not (target.__doc__ or "").strip()]


def test_members_of_tensor_have_docstrings():
    members = inspect.getmembers(wg.Tensor, lambda each: callable(each) or isinstance(each, property))
    assert not [name for name, member in members if not name.startswith("_") and not member.__doc__]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    assert not [link for link in links if not re.match(r"\w+:", link) and not resolves(link, page)]
