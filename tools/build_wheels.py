"""Cross-build and audit the wheels of every platform on x86-64 Linux, with zig as the compiler."""

import shutil
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from audit_wheels import audit_wheel
from build_utils import (
    BUILD_DIRECTORY,
    WHEELHOUSE,
    build_sdist,
    create_empty_directory,
    fetch_conda_python,
    parse_selected_names,
    run_command,
    run_module,
    unpack_sdist,
)


@dataclass(frozen=True)
class Target:
    """One platform, as zig, conda and the wheel's tag name it."""

    zig: str
    conda: str
    tag: str


TARGETS = {
    "manylinux-x86_64": Target("x86_64-linux-gnu.2.17", "linux-64", "manylinux_2_17-x86_64"),
    "manylinux-aarch64": Target(
        "aarch64-linux-gnu.2.17", "linux-aarch64", "manylinux_2_17-aarch64"
    ),
    "musllinux-x86_64": Target("x86_64-linux-musl", "linux-64", "musllinux_1_2-x86_64"),
    "musllinux-aarch64": Target("aarch64-linux-musl", "linux-aarch64", "musllinux_1_2-aarch64"),
    "windows-amd64": Target("x86_64-windows-gnu", "win-64", "win-amd64"),
    "macos-arm64": Target("aarch64-macos.11.0", "osx-arm64", "macosx-11.0-arm64"),
    "macos-x86_64": Target("x86_64-macos.11.0", "osx-64", "macosx-11.0-x86_64"),
}


@cache
def get_shared_source() -> Path:
    """Unpack the sdist once, so that all targets share one translation to C."""
    return unpack_sdist(create_empty_directory(BUILD_DIRECTORY / "source"))


def compile_wheel(target: Target, directory: Path) -> Path:
    python = fetch_conda_python(target.conda)
    headers = next(python.glob("include/**/Python.h")).parent
    compiler = f"{sys.executable} -m ziglang cc -target {target.zig}"
    linker = f"{compiler} -shared -s"
    if "windows" in target.zig:
        # By default, zig writes an import library into the package.
        linker += f" {python / 'libs' / 'python3.lib'} -Wl,--out-implib,{directory / 'unused.lib'}"
    elif "macos" in target.zig:
        linker += " -undefined dynamic_lookup"
    run_module(
        *("build", "--wheel", "--no-isolation", "--outdir", directory, get_shared_source()),
        CC=compiler,
        CFLAGS=f"-DNDEBUG -I{headers}",
        LDSHARED=linker,
        GAUSSX_BUILD="",
        _PYTHON_HOST_PLATFORM=target.tag,
    )
    return next(directory.glob("*.whl"))


def patch_modules(wheel: Path, target: Target) -> None:
    """Fix the module suffix for Windows and the libc name for musl, after a build on glibc."""
    run_module("wheel", "unpack", "--dest", wheel.parent / "unpacked", wheel)
    [unpacked_directory] = (wheel.parent / "unpacked").iterdir()
    for module in unpacked_directory.rglob("*.abi3.so"):
        if "windows" in target.zig:
            module.rename(module.with_name(module.name.replace(".abi3.so", ".pyd")))
        elif "musl" in target.zig:
            libc = f"libc.musl-{target.zig.partition('-')[0]}.so.1"
            patchelf = Path(sys.executable).with_name("patchelf")
            run_command(patchelf, "--replace-needed", "libc.so", libc, module)
    run_module("wheel", "pack", "--dest-dir", wheel.parent, unpacked_directory)


@cache
def build_wheel(name: str) -> Path:
    """Build and audit the wheel of one target."""
    target, directory = TARGETS[name], create_empty_directory(BUILD_DIRECTORY / name)
    wheel = compile_wheel(target, directory)
    patch_modules(wheel, target)
    if "linux" in target.zig:
        run_module("auditwheel", "repair", "--plat", "auto", "-w", directory / "repaired", wheel)
        [wheel] = (directory / "repaired").iterdir()
    run_module("abi3audit", "--strict", wheel)
    audit_wheel(wheel)
    return wheel


def main() -> None:
    names = parse_selected_names(TARGETS, __doc__)
    shutil.copy(build_sdist(), create_empty_directory(WHEELHOUSE))
    for name in names:
        wheel = build_wheel(name)
        # A macOS wheel cannot be tested on Linux, so it is built only to check that it links.
        if not name.startswith("macos"):
            shutil.copy(wheel, WHEELHOUSE)


if __name__ == "__main__":
    main()
