"""Utilities for building and checking wheels: commands, interpreters and the sdist."""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD_DIRECTORY = ROOT / "build" / "wheels"
WHEELHOUSE = ROOT / "wheelhouse"


def capture_output(command: Sequence[str | Path], cwd: Path, environment: dict[str, str]) -> str:
    """Run a command and return its output. On failure, print the output and raise."""
    # Always a pipe: Python under Wine cannot start with a file as its output.
    streams = {"input": "", "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    result = subprocess.run(command, cwd=cwd, env=environment, errors="replace", **streams)
    if result.returncode:
        print(result.stdout, flush=True)
    result.check_returncode()
    return result.stdout


def run_command(*command: str | Path, **environment: str) -> None:
    """Run a command quietly in the checkout, with extra environment variables."""
    capture_output(command, ROOT, os.environ | environment)


def run_module(module: str, *arguments: str | Path, **environment: str) -> None:
    """Run a tool of this virtual environment, with its other tools on the path."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    run_command(sys.executable, "-m", module, *arguments, PATH=path, **environment)


def create_empty_directory(directory: Path) -> Path:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    return directory


def fetch_conda_python(platform: str, package: str = "python=3.11") -> Path:
    """Fetch a Python for any platform once, and return its prefix directory."""
    prefix = BUILD_DIRECTORY / "pythons" / f"{platform}-{package.replace('=', '-')}"
    if not prefix.exists():
        source = ["--override-channels", "--channel", "conda-forge", "--platform", platform]
        run_command("micromamba", "create", "--yes", "--prefix", prefix, *source, package)
    return prefix


@cache
def build_sdist() -> Path:
    """Build the sdist. Every wheel is built from it, which checks that it is complete."""
    directory = create_empty_directory(BUILD_DIRECTORY / "sdist")
    run_module("build", "--sdist", "--no-isolation", "--outdir", directory)
    return next(directory.iterdir())


def unpack_sdist(directory: Path) -> Path:
    with tarfile.open(build_sdist()) as archive:
        archive.extractall(directory, filter="data")
    return next(directory.glob("gaussx-*"))


def parse_selected_names(names: Collection[str], description: str | None) -> list[str]:
    """Return the names that the command line lists, or all of them if it lists none."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"any of: {' '.join(names)}")
    selected = parser.parse_args().names
    if unknown := [name for name in selected if name not in names]:
        parser.error(f"names must be among {' '.join(names)}, got {' '.join(unknown)}")
    return selected or list(names)
