"""Run the code in the README, the manual, the examples and the docstrings."""

import doctest
import importlib
import re
import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

matplotlib.use("Agg")

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def text(path):
    return path.read_text(encoding="utf-8")


def name(path):
    return path.name


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", [p for p in PAGES if CODE.search(text(p))], ids=name)
def test_the_code_on_a_page_runs(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(CODE.findall(text(page))), encoding="utf-8")
    runpy.run_path("page.py", run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_links_on_a_page_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#\s]+)", text(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=name)
def test_an_example_gives_the_result_that_it_asserts(example):
    assert re.search(r"^\s*assert ", text(example), re.MULTILINE)
    if "__main__" in text(example):  # it starts processes that import it
        subprocess.run([sys.executable, example], check=True)
    else:
        runpy.run_path(str(example), run_name="__main__")


@pytest.mark.parametrize(
    "module",
    [
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for path in sorted(ROOT.glob("skhpo/**/*.py"))
        if ">>>" in text(path)
    ],
)
def test_the_examples_in_docstrings_hold(module):
    failed, tried = doctest.testmod(importlib.import_module(module))
    assert failed == 0 < tried


def test_the_api_reference_matches_the_docstrings():
    script = runpy.run_path(str(ROOT / "docs" / "make_api.py"))
    assert text(script["PAGE"]) == script["render"](), "run python docs/make_api.py"
