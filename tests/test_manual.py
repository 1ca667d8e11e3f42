"""Run every code snippet in the documentation and the docstrings."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import gaussx

ROOT = Path(__file__).parents[1]
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = {
    path.name: snippets
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (snippets := SNIPPET.findall(path.read_text(encoding="utf-8")))
}


@pytest.mark.parametrize("page", PAGES)
def test_page_snippets_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    namespace = {}
    with plt.rc_context():
        for index, snippet in enumerate(PAGES[page]):
            exec(compile(snippet, f"{page}, snippet {index}", "exec"), namespace)
    plt.close("all")
    assert namespace["gx"] is gaussx
    if page == "recipes.md":
        linked_images = re.findall(
            r"\(images/(.*?)\)", (ROOT / "docs" / page).read_text(encoding="utf-8")
        )
        assert sorted(linked_images) == sorted(path.name for path in tmp_path.iterdir())


def test_docstring_examples_pass():
    names = [module.name for module in pkgutil.walk_packages(gaussx.__path__, "gaussx.")]
    modules = [importlib.import_module(name) for name in names if "_kernels" not in name]
    results = [doctest.testmod(module, extraglobs={"gx": gaussx}) for module in modules]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
