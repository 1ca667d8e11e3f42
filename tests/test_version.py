import re
import subprocess
import sys
from pathlib import Path

import pytest

import gaussx as gx

ROOT = Path(__file__).parent.parent


def run_tag_check(tag):
    command = [sys.executable, ROOT / "tools" / "check_release_tag.py", tag]
    return subprocess.run(command, capture_output=True, text=True)


def test_version_matches_latest_changelog_section():
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    assert re.search(r"^## (\S+)", changelog, re.MULTILINE)[1] == gx.__version__


def test_show_config_prints_version(capsys):
    gx.show_config()
    assert capsys.readouterr().out.startswith(f"gaussx {gx.__version__} on ")


def test_tag_check_accepts_matching_tag():
    result = run_tag_check(f"v{gx.__version__}")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("template", ["v0.0.1", "{}", "v{}.1", "v{}rc1"])
def test_tag_check_rejects_different_tag(template):
    tag = template.format(gx.__version__)
    result = run_tag_check(tag)
    assert result.returncode == 1
    assert f"must be 'v{gx.__version__}'" in result.stderr
    assert f"got '{tag}'" in result.stderr
