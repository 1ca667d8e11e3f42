"""Exit with an error unless the tag is "v" followed by gaussx.__version__."""

import argparse
import ast
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def read_version() -> str:
    """Return the literal that pyproject.toml names as the version. gaussx need not be built."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    *module_parts, name = project["tool"]["setuptools"]["dynamic"]["version"]["attr"].split(".")
    path = ROOT.joinpath("src", *module_parts).with_suffix(".py")
    for node in ast.parse(path.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            return ast.literal_eval(node.value)
    raise ValueError(f"{path} does not assign {name}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tag", help="the git tag, such as v1.2.3")
    tag, expected_tag = parser.parse_args().tag, f"v{read_version()}"
    if tag != expected_tag:
        sys.exit(f"tag must be {expected_tag!r} to match gaussx.__version__, got {tag!r}.")


if __name__ == "__main__":
    main()
