"""Install wheels outside the checkout, and test them on other Pythons, processors and systems."""

import os
import shutil
import subprocess
import sys
import time
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from build_utils import (
    BUILD_DIRECTORY,
    ROOT,
    build_sdist,
    capture_output,
    create_empty_directory,
    fetch_conda_python,
    parse_selected_names,
    run_command,
    run_module,
    unpack_sdist,
)
from build_wheels import build_wheel

PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider"]
ALL_TESTS = [PYTEST]
DEMO = [["examples/demo.py"]]
KERNEL_TESTS = [[*PYTEST, "tests/kernels"]]
BRIEF_KERNEL_TESTS = [[*PYTEST, "tests/kernels", "--hypothesis-profile=brief"]]
SEARCH_TESTS = [[*PYTEST, "tests/em/test_search.py"]]
THREAD_TESTS = [[*PYTEST, "tests/core/test_threads.py"], *SEARCH_TESTS]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
DEPENDENCIES = PROJECT["project"]["dependencies"]
# The oldest matplotlib and Dask set no upper bound on these, but warn or fail with later versions.
VERSION_CAPS = ["pyparsing<3.3", "pandas<3"]


@dataclass(frozen=True)
class Python:
    """The command and the environment variables that start an interpreter."""

    command: Sequence[str | Path]
    environment: dict[str, str] = field(default_factory=dict)


def run_pip(python: Path, *arguments: str | Path, **environment: str) -> None:
    run_module("pip", "--python", python, *arguments, **environment)


def prepare_native_python(package: str, group: str) -> Path:
    """Return a native Python with the dependency group `group` installed."""
    python = fetch_conda_python("linux-64", package) / "bin" / "python"
    run_pip(python, "install", "--group", group, *DEPENDENCIES)
    return python


def install_foreign_dependencies(site_packages: Path, *platforms: str) -> None:
    if not (site_packages / "pytest").exists():
        run_module(
            *("pip", "install", "--only-binary=:all:", "--python-version=3.11"),
            *(f"--platform={platform}" for platform in platforms),
            *("--target", site_packages, "--group", "test-kernels", *DEPENDENCIES),
            # pip chooses conditional dependencies by the host, and pytest needs this on Windows.
            "colorama",
            # Later versions have an extension module that needs a library which Wine 8 lacks.
            "hypothesis<6.150",
        )


def build_wheel_from_sdist(python: Path, *options: str, **environment: str) -> Path:
    """Build the sdist with the system's compiler, as pip does where there is no wheel."""
    directory = create_empty_directory(BUILD_DIRECTORY / "from-sdist")
    arguments = "--no-deps", "--no-cache-dir", "--wheel-dir", directory, *options, build_sdist()
    run_pip(python, "wheel", *arguments, **environment)
    return next(directory.iterdir())


def create_assertion_steps(condition: str) -> list[list[str]]:
    """Return a step that fails unless gaussx is the installed wheel and `condition` holds."""
    script = f"""
import sys, gaussx
from gaussx._core.simd import INSTRUCTION_SET, kernels
print(sys.version.split()[0], sys.platform, INSTRUCTION_SET, kernels.VECTOR_LANES, 'lanes')
assert 'installed-wheel' in gaussx.__file__, gaussx.__file__
assert {condition}
"""
    return [["-c", script]]


def run_wheel_steps(wheel: Path, python: Python, steps: list[list[str]]) -> None:
    """Run the interpreter once for each list of arguments, with no compiler on the path."""
    with TemporaryDirectory() as directory:
        source, site_directory = unpack_sdist(Path(directory)), Path(directory, "installed-wheel")
        python_tag, abi, platforms = wheel.stem.split("-")[2:]
        run_module(
            *("pip", "install", "--no-deps", "--no-compile", "--target", site_directory, wheel),
            f"--python-version={python_tag.removeprefix('cp')}",
            f"--abi={abi}",
            f"--platform={platforms.partition('.')[0]}",
        )
        # joblib, which scikit-learn uses, warns if it cannot count the cores with this.
        Path(directory, "lscpu").symlink_to(find_program("lscpu"))
        environment = {
            "HOME": directory,
            "PATH": directory,
            "PYTHONPATH": str(site_directory),
        } | python.environment
        for arguments in steps:
            output = capture_output([*python.command, *arguments], source, environment)
            print(*output.splitlines()[-1:], flush=True)


def find_program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise FileNotFoundError(f"{name} is not installed; docs/installation.md lists what is needed.")


def check_python(version: str) -> None:
    python = Python([prepare_native_python(f"python={version}", "test")])
    steps = create_assertion_steps("kernels.VECTOR_LANES > 1") + DEMO + ALL_TESTS
    run_wheel_steps(build_wheel("manylinux-x86_64"), python, steps)


def check_processor(model: str, instruction_set: str) -> None:
    emulator = [find_program("qemu-x86_64"), "-cpu", f"{model},check=off"]
    python = Python([*emulator, prepare_native_python("python=3.11", "test-kernels")])
    steps = create_assertion_steps(f"INSTRUCTION_SET == {instruction_set!r}") + BRIEF_KERNEL_TESTS
    run_wheel_steps(build_wheel("manylinux-x86_64"), python, steps)


def check_aarch64() -> None:
    prefix = fetch_conda_python("linux-aarch64")
    platforms = [f"manylinux_2_{glibc}_aarch64" for glibc in range(17, 29)]
    install_foreign_dependencies(prefix / "lib/python3.11/site-packages", *platforms)
    emulator = [find_program("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu"]
    python = Python([*emulator, prefix / "bin" / "python3.11"])
    steps = create_assertion_steps("kernels.VECTOR_LANES == 2") + BRIEF_KERNEL_TESTS + SEARCH_TESTS
    run_wheel_steps(build_wheel("manylinux-aarch64"), python, steps)


def check_windows() -> None:
    prefix = fetch_conda_python("win-64")
    install_foreign_dependencies(prefix / "Lib" / "site-packages", "win_amd64")
    environment = {
        "PATH": os.environ["PATH"],  # wine is a shell script.
        "WINEPREFIX": str(BUILD_DIRECTORY / "wine"),
        "WINEDEBUG": "-all",
        "WINEPATH": str(prefix / "Library" / "bin"),
        # Wine's own C runtime lacks functions that NumPy calls.
        "WINEDLLOVERRIDES": "ucrtbase=n,b",
    }
    run_command(find_program("wine"), "winecfg", "-v", "win10", **environment)
    python = Python([find_program("wine"), prefix / "python.exe"], environment)
    steps = create_assertion_steps("kernels.VECTOR_LANES > 1") + KERNEL_TESTS + SEARCH_TESTS
    run_wheel_steps(build_wheel("windows-amd64"), python, steps)


def check_lane_count(lanes: int, instruction_set: str) -> None:
    python = prepare_native_python("python=3.11", "test-kernels")
    wheel = build_wheel_from_sdist(python, GAUSSX_BUILD=instruction_set, CFLAGS=f"-DLANES={lanes}")
    run_wheel_steps(
        wheel,
        Python([python]),
        create_assertion_steps(f"kernels.VECTOR_LANES == {lanes}") + KERNEL_TESTS,
    )


def check_free_threading() -> None:
    python = prepare_native_python("python-freethreading=3.14", "test-kernels")
    steps = create_assertion_steps("not sys._is_gil_enabled()") + KERNEL_TESTS + THREAD_TESTS
    run_wheel_steps(build_wheel_from_sdist(python), Python([python]), steps)


def pin_oldest_versions() -> list[str]:
    """Pin each requirement of pyproject.toml that has a lower bound to that bound."""
    requirements = [
        *PROJECT["build-system"]["requires"],
        *DEPENDENCIES,
        *chain.from_iterable(PROJECT["project"]["optional-dependencies"].values()),
        *PROJECT["dependency-groups"]["test"],
    ]
    return [item.replace(">=", "==") for item in map(str, requirements) if ">=" in item]


def check_oldest() -> None:
    """Build and test with the oldest versions allowed, which have wheels for Python 3.11."""
    python = BUILD_DIRECTORY / "oldest" / "bin" / "python"
    run_module("venv", "--without-pip", python.parent.parent)
    print(*pin_oldest_versions(), flush=True)
    run_pip(python, "install", "--group", "test", *pin_oldest_versions(), *VERSION_CAPS)
    wheel = build_wheel_from_sdist(python, "--no-build-isolation")
    run_wheel_steps(
        wheel, Python([python]), create_assertion_steps("kernels.VECTOR_LANES > 1") + ALL_TESTS
    )


CHECKS: dict[str, Callable[[], None]] = {
    "python3.11": partial(check_python, "3.11"),
    "python3.12": partial(check_python, "3.12"),
    "python3.13": partial(check_python, "3.13"),
    "nehalem": partial(check_processor, "Nehalem", "baseline"),
    "haswell": partial(check_processor, "Haswell", "avx2"),
    "aarch64": check_aarch64,
    "windows": check_windows,
    "one-lane": partial(check_lane_count, 1, "baseline"),
    "eight-lanes": partial(check_lane_count, 8, "avx2"),
    "free-threading": check_free_threading,
    "oldest": check_oldest,
}


def run_check(name: str) -> bool:
    print(f"== {name}", flush=True)
    start, status = time.monotonic(), "passed"
    try:
        CHECKS[name]()
    except (subprocess.CalledProcessError, FileNotFoundError) as error:
        print(error)
        status = "FAILED"
    print(f"== {name} {status} in {time.monotonic() - start:.0f} s", flush=True)
    return status == "passed"


if __name__ == "__main__":
    if failed := [name for name in parse_selected_names(CHECKS, __doc__) if not run_check(name)]:
        sys.exit(f"Failed: {' '.join(failed)}")
