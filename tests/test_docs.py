"""The manual builds, its snippets run, and its reference is complete."""

import doctest
import inspect
import re
import subprocess
import sys

import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

import fleetmeans
from fleetmeans import plot
from tests.samples import ROOT

PUBLIC = {name: getattr(fleetmeans, name) for name in fleetmeans.__all__} | {
    f"plot.{name}": getattr(plot, name) for name in plot.__all__
}
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
#: The blocks of Python code of each page that has some.
SNIPPETS = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for page in PAGES
    if "```python" in page.read_text("utf-8")
}
#: The reference describes these once, for all methods.
COMMON = {"self", "X", "y", "sample_weight"}


@pytest.mark.slow
def test_the_site_builds_without_a_warning(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "-d", tmp_path], cwd=ROOT, check=True)
    reference = (tmp_path / "reference/index.html").read_text("utf-8")
    assert [name for name in PUBLIC if f'id="fleetmeans.{name}"' not in reference] == []


@pytest.mark.parametrize("page", SNIPPETS)
def test_a_pages_snippets_run_in_their_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(SNIPPETS[page]), {})


def test_the_polars_recipe_gives_the_matrix_of_scikit_learns_vectorizer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = {}
    exec("\n".join(SNIPPETS["text.md"]), page)
    texts = ["", *page["texts"], "Ça va, ça VA bien", "ça", "the of"]
    X, names = page["tfidf"](texts)
    vectorizer = TfidfVectorizer(stop_words="english", min_df=2)
    assert abs(X - vectorizer.fit_transform(texts)).max() < 1e-12
    assert names == vectorizer.get_feature_names_out().tolist()


@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in PUBLIC[name].__doc__])
def test_a_docstrings_example_holds(name):
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, dict(PUBLIC), name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0


def described(thing):
    """The names in a docstring's entries that have a description below them."""
    entries = re.findall(
        r"^([\w*][\w*, ]*?)(?: : .*)?\n {4}\S", inspect.getdoc(thing), re.MULTILINE
    )
    return {name.strip("* ") for entry in entries for name in entry.split(",")}


@pytest.mark.parametrize("name", PUBLIC)
def test_every_parameter_is_described(name):
    thing = PUBLIC[name]
    wanted = {one for one in inspect.signature(thing).parameters if not one.startswith("_")}
    missing = wanted - described(thing)
    for title, method in inspect.getmembers(thing, callable):
        if not title.startswith("_") and method.__module__.startswith("fleetmeans"):
            others = inspect.signature(method).parameters.keys() - COMMON - described(method)
            missing |= {f"{title}({one})" for one in others if f"`{one}`" not in method.__doc__}
    assert not missing
