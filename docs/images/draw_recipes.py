"""Redraw the figures of recipes.md, in this directory, by running the page's snippets."""

import contextlib
import re
from pathlib import Path

IMAGE_DIRECTORY = Path(__file__).resolve().parent
page = (IMAGE_DIRECTORY.parent / "recipes.md").read_text(encoding="utf-8")

with contextlib.chdir(IMAGE_DIRECTORY):
    exec("".join(re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)), {})
