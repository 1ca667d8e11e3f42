"""Check the size and contents of the wheels named on the command line. Needs GNU binutils."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

MAX_WHEEL_BYTES = 3_000_000
BUILD_FILE_SUFFIXES = {".c", ".h", ".pyx", ".pxd", ".pxi", ".o", ".obj", ".lib", ".pdb"}
# Wider registers indicate -march=native; narrower ones indicate missing compiler flags.
WIDEST_REGISTERS = {"_kernels_baseline": "%xmm", "_kernels_avx2": "%ymm", "_kernels_avx512": "%zmm"}
NATIVE_MODULES = [path.stem for path in Path(__file__).parents[1].glob("src/gaussx/_native/*.pyx")]


def run_objdump(option: str, module: Path) -> str:
    return subprocess.check_output(["objdump", option, module], text=True)


def find_widest_registers(module: Path) -> str:
    code = run_objdump("--disassemble", module)
    return next((name for name in ("%zmm", "%ymm") if name in code), "%xmm")


def find_problems(wheel: Path, unpacked_directory: Path) -> Iterator[str]:
    is_x86, is_macos = wheel.stem.endswith(("x86_64", "amd64")), "macosx" in wheel.name
    if wheel.stat().st_size > MAX_WHEEL_BYTES:
        yield f"is larger than {MAX_WHEEL_BYTES} bytes"
    yield from (
        f"contains {file.name}"
        for file in unpacked_directory.rglob("*")
        if file.suffix in BUILD_FILE_SUFFIXES
    )
    modules = {
        file.name.partition(".")[0]: file
        for file in unpacked_directory.rglob("*")
        if file.suffix in {".so", ".pyd"}
    }
    n_builds = (2 if is_macos else 3) if is_x86 else 1
    if set(modules) != (expected := {*NATIVE_MODULES, *list(WIDEST_REGISTERS)[:n_builds]}):
        yield f"contains the modules {sorted(modules)} instead of {sorted(expected)}"
    if is_macos:  # objdump cannot read Mach-O.
        return
    for name, module in modules.items():
        if {"RPATH", "RUNPATH"} & set(run_objdump("--private-headers", module).split()):
            yield f"has a library search path in {name}"
        if is_x86 and (widest := find_widest_registers(module)) != WIDEST_REGISTERS.get(
            name, "%xmm"
        ):
            yield f"has {widest} as the widest registers of {name}"


def audit_wheel(wheel: Path) -> None:
    """Raise ValueError if `wheel` fails any release check."""
    with TemporaryDirectory() as unpacked_directory, ZipFile(wheel) as archive:
        archive.extractall(unpacked_directory)
        if problems := list(find_problems(wheel, Path(unpacked_directory))):
            raise ValueError(f"{wheel.name} {'; '.join(problems)}.")
    print(f"{wheel.name}: {wheel.stat().st_size / 1e6:.2f} MB, audited", flush=True)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        audit_wheel(Path(argument))
