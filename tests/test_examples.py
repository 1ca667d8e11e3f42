import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
SCRIPTS = sorted(path.name for path in EXAMPLES.glob("*.py") if path.name != "figure_output.py")


@pytest.fixture(autouse=True)
def headless_temporary_directory(tmp_path, monkeypatch):
    plt.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    yield
    plt.close("all")


def run_example(script):
    runpy.run_path(str(EXAMPLES / script), run_name="__main__")


@pytest.mark.parametrize("script", SCRIPTS)
def test_example_saves_one_figure(script):
    run_example(script)
    [image_path] = Path("build").iterdir()
    assert (plt.imread(image_path) < 0.9).any()
    assert all(ax.has_data() for ax in plt.gcf().axes)


def test_demo_prints_expected_log_likelihood(capsys):
    run_example("demo.py")
    assert "log-likelihood -1130.264" in capsys.readouterr().out
    assert Path("build/faithful.png").exists()


def test_readme_lists_every_example():
    table = (EXAMPLES / "README.md").read_text(encoding="utf-8")
    assert [script for script in SCRIPTS if f"]({script})" not in table] == []
